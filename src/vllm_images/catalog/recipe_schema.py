"""These are a recipe's keys. Their descriptions reach editors through `vllm-images schema`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from vllm_images.accelerators import CHIPS
from vllm_images.catalog.mounts import checked_mount
from vllm_images.catalog.packages import checked_package
from vllm_images.catalog.validation import (
    NAME,
    NAME_RULE,
    Line,
    Lines,
    Prose,
    Strict,
    matching,
    or_single,
    parsed_by,
)
from vllm_images.errors import BadInput, suggestion
from vllm_images.oci.reference import TAG, normal_base, normal_platform

SHORT_FORMS = {"install": "packages", "ci": "runner", "evidence": "source"}  # and their main keys
Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")]
Variables = Annotated[list[Variable], or_single()]
Device = Annotated[Line, matching(r"/[^:]+", "a device's absolute path")]
Mount = Annotated[Line, parsed_by(checked_mount)]
Size = Annotated[str, matching(r"[1-9][0-9]*[mMgG]", "a size such as 16g or 512m")]
Ulimit = Annotated[str, matching(r"-?[0-9]+(:-?[0-9]+)?", "a limit such as -1 or 1024:4096")]
Package = Annotated[Line, parsed_by(checked_package)]
DebianPackage = Annotated[
    str,
    matching(
        r"[a-z0-9]([a-z0-9+.-]*[a-z0-9+])(:[a-z0-9]+)?(=[\w.+~:*-]+)?",
        "a system package: NAME or NAME=VERSION",
    ),
]
PackageName = Annotated[
    str, matching(r"[A-Za-z0-9][\w.-]*", "a package's bare name; leave out the version")
]
Index = Annotated[Line, matching(r"https?://\S+", "an index's URL")]
Links = Annotated[Line, matching(r"https?://\S+|[^:]+", "a page's URL or a folder's path")]
Reason = Annotated[Prose, matching(r"(?s).*\w.*", "a reason")]
_ACCEPT = "Errors to build despite: each one's subject as `check` prints it, and your reason."

_VERIFY = {"type": ["boolean", "string", "null"], "enum": [True, False, "dry", None]}

_OWN_LABELS = {
    "org.opencontainers.image.title": "it is the target's name",
    "org.opencontainers.image.description": "set the recipe's `description`",
    "org.opencontainers.image.source": "set `source` in vllm-images.yaml",
    "org.opencontainers.image.base.name": "it names the base",
    "org.opencontainers.image.base.digest": "it names the base",
}


def is_own_label(key: str) -> bool:
    return key in _OWN_LABELS or key.lower().startswith("vllm-images.")


def _free_label(key: str) -> str:
    if is_own_label(key):
        advice = _OWN_LABELS.get(key, "choose another prefix")
        raise ValueError(f"this label is reserved, as vllm-images writes it itself; {advice}")
    return key


Label = Annotated[
    str,
    matching(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,254}", "a label's key: letters, digits and . _ - /"),
    AfterValidator(_free_label),
]


def memory_bytes(text: str) -> int:
    """Makers of accelerators write GB for GiB, so either means that."""
    if not (match := re.fullmatch(r"(?i)([0-9]{1,7}(?:\.[0-9]+)?) ?([MGT])(i?B?)", text.strip())):
        raise ValueError(f"expected a size such as 32GiB, not {text}")
    return int(float(match[1]) * 1024 ** ("mgt".index(match[2].lower()) + 2))


def _checked_memory(text: str) -> str:
    if not memory_bytes(text):
        raise ValueError("the size must be more than zero")
    return text


def typed_chip(text: str) -> str:
    if (name := text.strip().lower()) not in CHIPS:
        advice = suggestion(name, CHIPS) or f"; there are {', '.join(CHIPS)}"
        raise BadInput(f"there is no chip {text}{advice}")
    return name


ChipName = Annotated[str, parsed_by(typed_chip), Field(json_schema_extra={"enum": [*CHIPS]})]


def _shorthand(key: str, written: object) -> BeforeValidator:
    """Let a mapping be written as the value of its main key."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value},
        json_schema_input_type=written,
    )


class _Served(Strict):
    model: Annotated[Line, matching(r"[^-\s].*", "a model")] | None = Field(
        None, description="The model's name or path."
    )
    architecture: Annotated[str, matching(r"\w+", "a class's name")] | None = Field(
        None, description="The model's architecture, for when its config.json is not available."
    )
    model_type: Annotated[str, matching(r"[\w.-]+", "a model type")] | None = Field(
        None, description="The model's model_type, for when its config.json is not available."
    )
    args: dict[str, Any] = Field({}, description="Flags of `vllm serve`, as in its --config file.")
    speculative: dict[str, Any] = Field({}, description="The keys of --speculative-config.")


class Serve(_Served):
    source: Lines = Field([], description="Shell scripts to source first; globs are allowed.")


class Install(Strict):
    packages: Annotated[list[Package], or_single()] = Field(
        [],
        description="Requirements, wheels' paths or URLs, NAME @ git+URL@COMMIT, or ./FOLDER.",
    )
    remove: Annotated[list[PackageName], or_single()] = Field(
        [], description="Packages of the base to uninstall first."
    )
    index: Line | None = Field(None, description="The package index, if not pip's own.")
    extra_indexes: Annotated[list[Index], or_single()] = Field(
        [], description="Indexes to ask first. A package comes only from the first that has it."
    )
    find_links: Annotated[list[Links], or_single()] = Field(
        [], description="Pages or folders of wheels, which come before every index."
    )
    deps: bool = Field(True, description="Whether to install their dependencies too.")
    replace: Lines = Field(
        [], description="Packages that may change, though they are protected or required."
    )


class Run(Strict):
    chip: ChipName | None = Field(
        None, description="The GPU or NPU model that the recipe is checked for."
    )
    memory: Annotated[str, parsed_by(_checked_memory)] | None = Field(
        None, description="One accelerator's memory, such as 32GiB, if it is not the chip's."
    )
    accelerators: int | None = Field(None, ge=0, le=1024, description="Accelerators on each node.")
    nodes: int = Field(1, ge=1, le=1024, description="Nodes that serve one model together.")
    resource: Line | None = Field(None, description="The accelerator's Kubernetes resource.")
    rdma_resource: Line | None = Field(
        None, description="The Kubernetes resource that gives a pod /dev/infiniband."
    )
    gpus: bool = Field(False, description="Whether to pass all NVIDIA GPUs.")
    devices: Annotated[list[Device], or_single()] = Field(
        [], description="Device files; {n} counts from 0 for each accelerator."
    )
    groups: Lines = Field([], description="Groups to join.")
    mounts: Annotated[list[Mount], or_single()] = Field(
        [],
        description="Each is /PATH, /HOST:/PATH, ~/HOST:/PATH or VOLUME:/PATH, with :ro if wanted.",
    )
    network: Line | None = Field(None, description="The Docker network, such as host.")
    ipc: Annotated[str, matching("host|private", "host or private")] = Field(
        "private", description="host shares the host's /dev/shm."
    )
    shm_size: Size = Field("16g", description="The size of a private /dev/shm.")
    security_opt: Lines = Field([], description="Docker security options.")
    cap_add: Lines = Field([], description="Capabilities to add.")
    ulimits: dict[Variable, Ulimit] = Field({}, description="Limits by name.")
    secrets: Variables = Field(["HF_TOKEN", "VLLM_API_KEY"], description="Secrets passed by name.")
    host_env: Variables = Field([], description="Variables that each host sets for itself.")
    pull_secrets: Lines = Field([], description="Kubernetes Secrets that hold a registry's login.")


class Profile(_Served):
    description: Prose = Field("", description="What this way of serving is for.")
    env: dict[Variable, Line] = Field({}, description="Variables to add or change.")
    run: Run = Field(default_factory=Run, description="The keys of `run` that differ.")
    accept: dict[Line, Reason] = Field({}, description=_ACCEPT)


class File(Strict):
    source: Line = Field(alias="from", description="A file or folder, relative to this recipe.")
    overwrite: bool = Field(False, description="Whether it may replace a file of the base.")


class Ci(Strict):
    runner: Line | None = Field(None, description="The label of the runner that builds it.")
    verify: Annotated[bool | Literal["dry"], WithJsonSchema(_VERIFY)] = Field(
        False,
        description="What must pass before the tag moves: `verify --serve` on a runner with the "
        "hardware, or with dry, the dry start.",
    )
    follow: Annotated[str, matching(TAG, "a tag such as latest")] | None = Field(
        None, description="A tag of the base's repository, for `bump` and the weekly workflow."
    )


class Evidence(Strict):
    source: Prose = Field("", description="Where these settings come from.")
    note: Prose = Field("", description="What else a user should know of them.")
    ran_on_hardware: bool = Field(False, description="Whether this image has run on its hardware.")


class RecipeFile(Strict):
    description: Prose = Field("", description="One sentence; it becomes a label.")
    hardware: Prose = Field("", description="A free label, for `list`.")
    extends: Lines = Field([], description="Recipes or fragments to start from; later wins.")
    base: Annotated[str, parsed_by(normal_base)] = Field(description="An image, or oci:PATH.")
    platform: Annotated[str, parsed_by(normal_platform)] = Field(
        "linux/amd64", description="linux/amd64 or linux/arm64."
    )
    apt: Annotated[list[DebianPackage], or_single()] = Field(
        [], description="System packages to add first. They need the Docker builder."
    )
    install: Annotated[Install, _shorthand("packages", Install | list[str] | str)] | None = Field(
        None, description="Python packages to add before patching."
    )
    patches: Lines = Field([], description="Patches to apply in order, after the inherited ones.")
    files: dict[Line, Annotated[File, _shorthand("from", File | str)]] = Field(
        {}, description="Files and folders to add, by their paths in the image."
    )
    env: dict[Variable, Line] = Field({}, description="Variables; values are the text as typed.")
    labels: dict[Label, Line] = Field({}, description="Labels; values are the text as typed.")
    serve: Serve = Field(default_factory=Serve, description="The server's command.")
    profiles: dict[Annotated[str, matching(NAME, f"a profile's name: {NAME_RULE}")], Profile] = (
        Field({}, description="Other ways to serve the same image, chosen at start.")
    )
    command: list[Line] = Field(
        [], description="A program in place of `vllm serve`, with no port or health check."
    )
    run: Run = Field(default_factory=Run, description="What the container needs from its host.")
    accept: dict[Line, Reason] = Field({}, description=_ACCEPT)
    ci: Annotated[Ci, _shorthand("runner", Ci | str)] = Field(
        default_factory=Ci, description="How the workflows treat it."
    )
    evidence: Annotated[Evidence, _shorthand("source", Evidence | str)] = Field(
        default_factory=Evidence, description="How far to trust these settings."
    )
    template: Line = Field("Dockerfile.j2", description="A Jinja template in templates/.")

    @model_validator(mode="after")
    def _starts_one_thing(self) -> Self:
        if not (self.command or self.serve.model) and (self.serve.args or self.serve.speculative):
            raise ValueError(
                "serve.args and serve.speculative need serve.model. For an image whose model is "
                "given at the start, leave out all three"
            )
        if self.command and (self.serve.model or self.serve.args or self.serve.speculative):
            raise ValueError(
                "command takes the place of serve.model, args and speculative; set "
                "them to null, or leave command out"
            )
        return self
