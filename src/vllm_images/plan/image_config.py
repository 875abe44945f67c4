"""Hold a planned image's settings, which the Dockerfile and the embedded builder both write."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllm_images.errors import BadInput
from vllm_images.oci.image import parse_env
from vllm_images.runtime import IMAGE_DIR, LOADING_SECONDS
from vllm_images.runtime.locating.interpreter import DEFAULT_PATH, SEARCH_VARIABLES
from vllm_images.runtime.serving.caches import IMAGE_ID
from vllm_images.runtime.serving.profiles import BAKED
from vllm_images.version import __version__

PLAN_LABEL = "vllm-images.plan"
RECIPE_LABEL = "vllm-images.recipe"
PROFILES_LABEL = "vllm-images.profiles"  # their names; earlier releases wrote none
TARGET_LABEL = "vllm-images.target"
COMMAND_LABEL = "vllm-images.command"
BASE_NAME_LABEL = "org.opencontainers.image.base.name"
BASE_DIGEST_LABEL = "org.opencontainers.image.base.digest"
SOURCE_LABEL = "org.opencontainers.image.source"
REVISION_LABEL = "org.opencontainers.image.revision"
CREATED_LABEL = "org.opencontainers.image.created"
VLLM_LABEL = "vllm-images.vllm"
VERSION_LABEL = "vllm-images.version"
_STAMP_LABELS = (SOURCE_LABEL, REVISION_LABEL, CREATED_LABEL, VLLM_LABEL, VERSION_LABEL)
# The base's values would be taken for ours. A Dockerfile can empty a label, but not remove it.
_DISOWNED = {
    f"org.opencontainers.image.{name}": ""
    for name in (
        "authors",
        "created",
        "documentation",
        "ref.name",
        "revision",
        "url",
        "vendor",
        "version",
    )
}
_ARGUMENT_LABELS = {PLAN_LABEL: "PLAN_HASH", BASE_DIGEST_LABEL: "BASE_DIGEST"}

ENTRYPOINT = [f"{IMAGE_DIR}/serve"]
HEALTH_COMMAND = [f"{IMAGE_DIR}/health"]
HEALTH_SECONDS = {"interval": 30, "timeout": 10, "start": LOADING_SECONDS}
HEALTH_RETRIES = 3
_HEALTH_KEYS = {"interval": "Interval", "timeout": "Timeout", "start": "StartPeriod"}


class Stamp(NamedTuple):
    """A plan cannot know these, so they are passed to the build, and are in no file."""

    source: str = ""  # the repository's address
    revision: str = ""
    created: str = ""  # the commit's date, so that building it again gives the same image
    vllm: str = ""  # its version, which follows from the base's digest and the packages
    version: str = __version__  # of vllm-images

    def arguments(self) -> dict[str, str]:
        return {f"VLLM_IMAGES_{name.upper()}": value for name, value in self._asdict().items()}


def newer_release(name: str, labels: Mapping[str, str]) -> BadInput:
    """Return the error for an image whose files have a newer format."""
    builder = (
        f"vllm-images {labels[VERSION_LABEL]}" if labels.get(VERSION_LABEL) else "a newer release"
    )
    return BadInput(
        f"{name} was built by {builder}, in a format that {__version__} cannot read; "
        "upgrade vllm-images"
    )


def stamped(labels: Mapping[str, str]) -> dict[str, str | None]:
    """Return an image's stamp under the names that our JSON gives it."""
    keys = {"vllm": VLLM_LABEL, "commit": REVISION_LABEL, "date": CREATED_LABEL}
    return {name: labels.get(key) or None for name, key in keys.items()}


@dataclass(frozen=True)
class ImageConfig:
    env: dict[str, str]
    labels: dict[str, str]
    port: int | None  # a program has neither a port nor a health check
    # A profile sets these, and the launcher must tell the base's value from one given at start.
    watched: tuple[str, ...] = ()

    def template_values(self) -> dict[str, object]:
        return {
            "search_env": {k: v for k, v in self.env.items() if k in SEARCH_VARIABLES},
            "env": {k: v for k, v in self.env.items() if k not in SEARCH_VARIABLES},
            "base_values": {BAKED + name: name for name in self.watched},
            "labels": self.labels,
            "argument_labels": _ARGUMENT_LABELS,
            "image_id": {IMAGE_ID: "PLAN_HASH/$BASE_DIGEST"},
            "port": self.port,
            "entrypoint": ENTRYPOINT,
            "health": {"command": HEALTH_COMMAND, "retries": HEALTH_RETRIES} | HEALTH_SECONDS,
        }

    def all_labels(self) -> dict[str, object]:
        """Return the template's labels in full, as the recipe's hash must not see them all."""
        stamped = self._stamped(Stamp().arguments())
        return {
            "labels": {k: v for k, v in (_DISOWNED | self.labels).items() if k not in stamped},
            "argument_labels": _ARGUMENT_LABELS | stamped,
        }

    def _stamped(self, values: Iterable[str]) -> dict[str, str]:
        """A recipe's own revision or date stands."""
        pairs = zip(_STAMP_LABELS, values, strict=True)
        return {label: value for label, value in pairs if label not in self.labels}

    def over(
        self, base: Mapping[str, Any], plan_hash: str, base_digest: str, stamp: Stamp
    ) -> dict[str, Any]:
        """Return the base's settings as the Dockerfile would leave them."""
        settings = {key: value for key, value in base.items() if key not in ("Cmd", "Image")}
        env = parse_env(base) | self.env
        env |= {BAKED + name: env.get(name, "") for name in self.watched}
        env[IMAGE_ID] = f"{plan_hash}/{base_digest}"
        env = env if "PATH" in env else {"PATH": DEFAULT_PATH} | env
        passed = {PLAN_LABEL: plan_hash, BASE_DIGEST_LABEL: base_digest} | self._stamped(stamp)
        settings["Env"] = [f"{name}={value}" for name, value in env.items()]
        settings["Labels"] = (base.get("Labels") or {}) | _DISOWNED | self.labels | passed
        settings["Entrypoint"] = ENTRYPOINT
        settings["Healthcheck"] = {"Test": ["NONE"]}
        if self.port:
            settings["ExposedPorts"] = (base.get("ExposedPorts") or {}) | {f"{self.port}/tcp": {}}
            settings["Healthcheck"] = {"Test": ["CMD", *HEALTH_COMMAND], "Retries": HEALTH_RETRIES}
            for name, key in _HEALTH_KEYS.items():
                settings["Healthcheck"][key] = HEALTH_SECONDS[name] * 10**9
        return settings
