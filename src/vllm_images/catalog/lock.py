"""Read and write vllm-images.lock, which pins bases, packages and models."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import yaml
from pydantic import BeforeValidator, Field, Json, model_validator

from vllm_images.catalog import document, text
from vllm_images.catalog.packages import WHEEL_NAME
from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.validation import Strict, matching, parsed_by, validate
from vllm_images.oci.reference import DIGEST, Reference
from vllm_images.version import __version__

FILE_NAME = "vllm-images.lock"
FORMAT = 2  # which adds `targets`, `commits` and `files`; a lock without them is format 1
_HEADER = f"# Written by `vllm-images lock`, version {__version__}. Commit it.\n"
_MAX_BYTES = 256 << 20  # a quantised model's config may list each of its tensors
_LINE: dict[type, int] = {
    dict: 100,
    list: 4096,
}  # a list with an entry for each layer stays on one line


class Pin(Strict):
    digest: Annotated[str, matching(DIGEST, "a sha256: digest")]
    mirror: Annotated[str, parsed_by(lambda text: str(Reference.parse(text)))] | None = None
    index: Json[dict[str, Any]] | None = None  # see sources/base_index.py


class PinKey(NamedTuple):
    base: str
    platform: str
    target: str | None = None  # none for the pin of every target that has none of its own


Pins = dict[PinKey, Pin]


def pin_of(pins: Pins, base: str, platform: str, target: str | None = None) -> Pin | None:
    return pins.get(PinKey(base, platform, target)) or pins.get(PinKey(base, platform))


def shared_pins(own: Mapping[PinKey, Pin | None], before: Pins) -> Pins:
    """Return each target's pin, with one entry for the targets that are on the same image.

    The shared entry stays on its digest for as long as a target does, so the diff is small.
    """
    pins: Pins = {}
    for key in {PinKey(base, platform) for base, platform, _ in own}:
        users = {each: own[each] for each in sorted(own) if each[:2] == key[:2]}
        locked = {each: pin for each, pin in users.items() if pin}
        if len(locked) == len(users):
            stayed = (
                p for p in locked.values() if key in before and p.digest == before[key].digest
            )
            pins[key] = next(stayed, next(iter(locked.values())))
        pins |= {each: pin for each, pin in locked.items() if pin != pins.get(key)}
    return pins


class ModelKey(NamedTuple):
    name: str
    revision: str | None = None
    subfolder: str | None = None


_Bytes = Annotated[int, Field(ge=0, lt=1 << 60)]


class CheckpointFiles(Strict):
    """These facts come from a checkpoint's other files. None means unknown."""

    weight_bytes: _Bytes | None = None
    f32_bytes: _Bytes | None = None  # the part of them in 32-bit tensors
    has_mtp_layers: bool | None = None
    has_quantisation_file: bool | None = None  # such as hf_quant_config.json
    json_files: list[str] | None = None


class LockedModel(Strict):
    name: str
    revision: str | None = None
    subfolder: str | None = None
    files: CheckpointFiles = CheckpointFiles()
    # Python's own reader, which takes all that it took from the model's file.
    config: Annotated[dict[str, Any], BeforeValidator(lambda text: json.loads(str(text)))]
    left_out: list[str] = []

    @model_validator(mode="after")
    def _migrated(self) -> Self:
        """Format 1 kept the files' facts inside the config."""
        if (files := self.config.pop("_vllm_images", None)) is None:
            return self
        return self.model_copy(update={"files": CheckpointFiles.model_validate(files)})


Models = dict[ModelKey, LockedModel]
Commit = Annotated[str, matching(r"[0-9a-f]{40}", "a commit of 40 hexadecimal digits")]
# By repository. `code_revision` is that of the other repository which holds its remote code.
Commits = dict[str, dict[Annotated[str, matching("(code_)?revision", "revision")], Commit]]


Sha256 = Annotated[str, matching(r"[0-9a-f]{64}", "a SHA-256 hash")]


class LockedWheel(Strict):
    name: Annotated[str, matching(r"[a-z0-9][a-z0-9-]*", "a package's name")]
    version: Annotated[str, matching(r"[\w.+!]+", "a version")]
    file: Annotated[str, matching(WHEEL_NAME, "a wheel's file name")]
    sha256: Sha256


class Resolution(Strict):
    """These are the wheels that one target's `install` adds to one base."""

    base: Annotated[str, matching(DIGEST, "a sha256: digest")]
    install: Sha256  # of what was asked for; see plan/install.py
    needs_docker: str = ""  # why only a container can install them
    packages: list[LockedWheel]
    reads: list[str] = []  # the files of the base that installing them reads


Resolutions = dict[str, Resolution]  # by target


class Lock(NamedTuple):
    pins: Pins
    models: Models
    installs: Resolutions
    commits: dict[str, Commits]  # by target


_Bases = dict[str, dict[str, Pin]]  # by name and platform


class _LockFile(Strict):
    format: int
    bases: _Bases = {}
    targets: dict[str, _Bases] = {}
    installs: Resolutions = {}
    commits: dict[str, Commits] = {}
    models: list[LockedModel] = []


def load_lock(project: ProjectFiles) -> Lock:
    path = project.root / FILE_NAME
    if not path.exists():
        return Lock({}, {}, {}, {})
    node = document.load(path, limit=_MAX_BYTES)
    written = node.mapping.get("format")
    if written and written.value not in [str(n) for n in range(1, FORMAT + 1)]:
        writer = re.match(r"#.*, version (\S+)\. ", text.read_text(path, _MAX_BYTES))
        cause = f"this is format {written.plain()}{f', from version {writer[1]}' if writer else ''}"
        cause += f", and version {__version__} reads up to {FORMAT}"
        raise written.where.error(f"{cause}; upgrade vllm-images")
    file = validate(_LockFile, node)
    return Lock(
        {
            PinKey(base, platform, target): pin
            for target, bases in [(None, file.bases), *file.targets.items()]
            for base, pins in bases.items()
            for platform, pin in pins.items()
        },
        {ModelKey(each.name, each.revision, each.subfolder): each for each in file.models},
        file.installs,
        file.commits,
    )


def dump_lock(lock: Lock) -> bytes:
    pins: dict[str, Any] = {"bases": {}}
    for (base, platform, target), pin in lock.pins.items():
        bases = pins.setdefault("targets", {}).setdefault(target, {}) if target else pins["bases"]
        entry = pin.model_dump(exclude_none=True)
        if pin.index:
            entry["index"] = _one_line(pin.index)
        bases.setdefault(base, {})[platform] = entry
    body = yaml.safe_dump(pins, sort_keys=True, width=1 << 20)
    installs = {k: v.model_dump(exclude_defaults=True) for k, v in sorted(lock.installs.items())}
    if installs:
        body += yaml.safe_dump({"installs": installs}, sort_keys=False, width=1 << 20)
    if lock.commits:
        body += yaml.dump({"commits": lock.commits}, Dumper=_InBlocks, width=1 << 20)
    models = [
        each.model_dump(exclude_defaults=True) | {"config": _readable(each.config)}
        for _, each in sorted(lock.models.items(), key=lambda item: [p or "" for p in item[0]])
    ]
    if models:
        body += yaml.dump({"models": models}, Dumper=_InBlocks, sort_keys=False, width=1 << 20)
    is_new = "targets" in pins or lock.commits or any("files" in each for each in models)
    return f"{_HEADER}format: {FORMAT if is_new else 1}\n{body}".encode()


class _InBlocks(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _readable(value: Any, indent: str = "") -> str:
    """Return JSON in which a changed value changes one line."""
    line, inner = _one_line(value), f"{indent}  "
    if len(line) <= _LINE.get(type(value), len(line)):
        return line
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_readable(value[key], inner)}" for key in sorted(value)]
    else:
        items = [_readable(each, inner) for each in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{line[-1]}"


def _one_line(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
