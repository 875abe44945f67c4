"""A plan describes one image, and its tags follow from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from vllm_images.catalog.files import AddedFile
from vllm_images.catalog.lock import Pin
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import BadInput
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.image_config import ImageConfig
from vllm_images.plan.install import DockerStep, PlannedInstall
from vllm_images.plan.request import BaseRequest, pinned_source
from vllm_images.runtime.patching.model import Addition, Patch
from vllm_images.sources.inputs import Search, recipe_inputs

LAYOUT_IMAGE = "vllm-images-layout"  # what FROM calls an oci:PATH base


class ContextFile(NamedTuple):
    content: bytes
    destination: str | None  # its path in the image
    mode: int = 0o644


@dataclass(frozen=True)
class Launch:
    """This is what an image starts. A built image gives one too."""

    recipe: Recipe
    base: str
    platform: str
    hash: str  # of the build context, as it is with no pin
    recipe_hash: str  # of what the recipe puts into that, whichever release builds it
    patches: list[Patch]  # none for a built image, which has only their record

    @property
    def variants(self) -> list[Self]:
        """Return it as the image serves with no profile, and then with each."""
        return [self, *map(self.with_profile, self.recipe.profiles)]

    def with_profile(self, name: str | None) -> Self:
        """Return the same image, with that profile's command, variables and `run`."""
        return self if name is None else replace(self, recipe=self.recipe.with_profile(name))

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def command(self) -> list[str]:
        return self.recipe.process.argv

    @property
    def env(self) -> dict[str, str]:
        return dict(sorted(self.recipe.values.env.items()))

    @property
    def follows(self) -> str | None:
        return self.recipe.values.ci.follow


@dataclass(frozen=True)
class Plan(Launch):
    """This is all that a build needs. Only the planner makes one."""

    pin: Pin | None
    notes: list[str]
    config: ImageConfig
    files: dict[str, ContextFile]  # the build context, which is also images/NAME
    needs_docker: list[DockerStep]
    added: dict[str, AddedFile]  # the recipe's `files`, by path
    install: PlannedInstall | None  # none if the recipe adds no package

    @cached_property
    def request(self) -> BaseRequest:
        paths = (each.path for variant in self.recipe.variants for each in recipe_inputs(variant))
        locked = self.install and self.install.resolution
        reads = frozenset(locked.reads if locked else ())
        search = Search(set(), self.env, self.recipe.values.serve.source, frozenset(paths), reads)
        request = BaseRequest(self.base, self.platform, self.pin, search, self.install, self.name)
        return request.reading(self.patches)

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
