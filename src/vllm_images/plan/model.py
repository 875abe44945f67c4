"""A plan describes one image, and its tags follow from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vllm_images.catalog.files import AddedFile
from vllm_images.catalog.lock import Pin
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import BadInput
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.image_config import ImageConfig
from vllm_images.plan.install import PlannedInstall
from vllm_images.runtime.patching.judge import packages_needed
from vllm_images.runtime.patching.model import Addition, Patch

LAYOUT_IMAGE = "vllm-images-layout"  # what FROM calls an oci:PATH base


class ContextFile(NamedTuple):
    content: bytes
    destination: str | None  # its path in the image
    mode: int = 0o644


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    base: str
    platform: str
    pin: Pin | None
    patches: list[Patch]
    notes: list[str]
    config: ImageConfig
    files: dict[str, ContextFile]  # the build context, which is also images/NAME
    hash: str  # of the files, as they are with no pin
    recipe_hash: str  # of what the recipe puts into them, whichever release builds it
    template_values: dict[str, object]  # with no pin, and no recipe's hash among the labels
    needs_docker: list[str]  # what only a container can do
    also_reads: frozenset[str] = frozenset()  # packages to find in its base, though no patch asks
    added: dict[str, AddedFile] = field(default_factory=dict)  # the recipe's `files`, by path
    install: PlannedInstall | None = None  # none if the recipe adds no package

    @property
    def variants(self) -> list["Plan"]:
        """Return the plan as its image serves with no profile, and then with each."""
        return [self, *map(self.with_profile, self.recipe.profiles)]

    def with_profile(self, name: str | None) -> "Plan":
        """Return the plan of the same image, with that profile's command, variables and `run`."""
        if name is None:
            return self
        recipe = self.recipe.with_profile(name)
        config = replace(self.config, env=dict(sorted(recipe.values.env.items())))
        return replace(self, recipe=recipe, config=config)

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def command(self) -> list[str]:
        return self.recipe.process.argv

    @property
    def env(self) -> dict[str, str]:
        return self.config.env

    @property
    def follows(self) -> str | None:
        return self.recipe.values.ci.follow

    @property
    def packages(self) -> set[str]:
        return packages_needed(self.patches) | self.also_reads

    @property
    def source(self) -> str:
        """Return the name to read the base by: pinned, and in its mirror if it has one."""
        return pinned_source(self.base, self.pin)

    @property
    def may_be_local(self) -> bool:
        """Tell whether the base's name could mean an image that only an engine has."""
        return self.pin is None and not self.base.startswith(LAYOUT_PREFIX)

    def require_locked(self) -> None:
        """Fail if only the lock can say which packages the image has, and it does not."""
        if self.install and self.install.lack:
            raise BadInput(self.install.lack)

    def tags(self, repository: str, base_digest: str | None) -> list[str]:
        """Return the immutable tag, where the base's digest is known, then the moving one."""
        self.require_locked()
        moving = f"{repository}:{self.name}"
        if base_digest is None:
            return [moving]
        content = hashlib.sha256(f"{self.hash} {base_digest}".encode()).hexdigest()
        return [f"{moving}-{content[:12]}", moving]

    def locked_tags(self, repository: str) -> list[str]:
        """Return the tags that can be known with no registry."""
        return self.tags(repository, self.base_digest)

    @property
    def base_digest(self) -> str | None:
        return self.pin.digest if self.pin else None


def from_image(base: str, pin: Pin | None) -> str:
    """Return what the Dockerfile's FROM says."""
    return LAYOUT_IMAGE if base.startswith(LAYOUT_PREFIX) else pinned_source(base, pin)


def pinned_source(base: str, pin: Pin | None) -> str:
    if pin is None or base.startswith(LAYOUT_PREFIX):
        return base
    return str(Reference.parse(pin.mirror or base).pinned(pin.digest))


def additions(added: Mapping[str, AddedFile]) -> dict[str, Addition]:
    """Return what an image records of its added files."""
    return {
        path: Addition(
            sha256=hashlib.sha256(content).hexdigest(),
            size=len(content),
            mode=mode,
            overwrite=overwrite,
        )
        for path, (content, mode, overwrite, _) in added.items()
    }


def json_file(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
