"""Open an image that a command names in place of a target."""

import platform
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import basename

from vllm_images.containers.building import with_health_check
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, NotFound, Unreachable, WrongPlatform
from vllm_images.oci.image import Image
from vllm_images.oci.reference import (
    DOCKER_HUB,
    LAYOUT_PREFIX,
    Reference,
    as_layout,
    normal_platform,
)
from vllm_images.plan.about import RUN_LABEL
from vllm_images.plan.image_config import ENTRYPOINT, TARGET_LABEL
from vllm_images.plan.reading import Recorded, read_image
from vllm_images.runtime.patching.model import Record
from vllm_images.runtime.patching.record import DESCRIPTION_PATH
from vllm_images.sources.image import image_record, top_files
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class NamedImage:
    workspace: Workspace
    name: str
    image: Image | LocalImage
    is_unpublished: bool = False  # the registry was asked, and does not give it

    @cached_property
    def recorded(self) -> Recorded:
        cache, reporter = self.workspace.cache, self.workspace.reporter
        files = top_files(self.image, DESCRIPTION_PATH, cache, reporter)
        if (content := files.get(basename(DESCRIPTION_PATH))) is None:
            raise _not_ours(self.name)
        return read_image(self.name, self.image.labels, self.image.platform, content)

    @cached_property
    def record(self) -> Record:
        cache, reporter = self.workspace.cache, self.workspace.reporter
        if not (record := image_record(self.name, self.image, cache, reporter)):
            raise _not_ours(self.name)
        return record

    @property
    def is_only_local(self) -> bool:
        """Tell whether its name would send an engine to Docker Hub, or to no registry at all."""
        if isinstance(self.image, Image) or self.is_unpublished:
            return self.is_unpublished
        is_bare = Reference.parse(self.name).registry in (DOCKER_HUB, "localhost")
        is_pulled = self.image.engine.knows_origins and self.image.digests_in(self.name)
        return is_bare and not is_pulled and not self.name.startswith(DOCKER_HUB)

    @property
    def entrypoint(self) -> list[str]:
        """Return what an engine starts, which an image built on one of ours may have replaced."""
        settings = self.image.settings
        return [*(settings.get("Entrypoint") or ()), *(settings.get("Cmd") or ())]

    def say_lacks(self) -> None:
        """Say what an image of another release means for its start."""
        lacks = self.recorded.lacks
        if RUN_LABEL not in self.image.labels:
            self.workspace.reporter.note(
                f"{self.name} does not record its {', '.join(lacks)}. It is started with the "
                "usual settings for its base's accelerator; pass any mount or variable that it "
                "needs"
            )
        if self.entrypoint != ENTRYPOINT:
            self.workspace.reporter.warn(
                f"{self.name} starts `{shlex.join(self.entrypoint)}`, not the vllm-images launcher"
            )
        if unknown := self.recorded.unknown:
            self.workspace.reporter.warn(
                "a newer vllm-images built this image, and these of its settings are ignored "
                f"until you upgrade: {'; '.join(unknown)}"
            )

    def pulled(self) -> LocalImage:
        """Return the engine's copy. It comes by digest, so it is the very image that was read."""
        image, reporter = self.image, self.workspace.reporter
        if not isinstance(image, Image):
            return image
        engine = self.workspace.require_engine()
        if self.name.startswith(LAYOUT_PREFIX):
            return with_health_check(
                engine.find_copy(image, None) or engine.load(image, reporter), image
            )
        reference = Reference.parse(self.name)
        local = engine.pull(reference.pinned(image.digest), image.platform, reporter)
        local = with_health_check(local, image)
        if reference.digest:
            return local
        local.tag([self.name])
        return engine.find(self.name) or local


def open_any(
    workspace: Workspace, name: str, published: bool = False
) -> tuple[str, Image | LocalImage]:
    """Take the engine's copy, unless the registry's is asked for. Nothing is pulled."""
    name = as_layout(name)
    engine = None if published or name.startswith(LAYOUT_PREFIX) else workspace.engine
    if not (local := engine and engine.find(name)):
        return name, _remote(workspace, name)
    is_only_local = NamedImage(workspace, name, local).is_only_local
    advice = "" if is_only_local else "; the registry's may be newer"
    workspace.reporter.say(f"reading the engine's copy of {name}{advice}")
    return name, local


def open_named(workspace: Workspace, name: str, published: bool = False) -> NamedImage:
    """Do as `open_any` does, for an image that vllm-images built."""
    named = NamedImage(workspace, *open_any(workspace, name, published))
    if not named.image.labels.get(TARGET_LABEL):  # or every layer would be read in vain
        raise _not_ours(named.name)
    return named


def open_as_pulled(workspace: Workspace, name: str) -> NamedImage:
    """Take the registry's image. If there is none, the engine's copy must be carried over."""
    local = workspace.engine and workspace.engine.find(name)
    if local and NamedImage(workspace, name, local).is_only_local:
        return open_named(workspace, name)
    try:
        return open_named(workspace, name, published=True)
    except (NotFound, Unreachable) as error:
        if not local:
            raise
        workspace.reporter.warn(f"{error}")
        return replace(open_named(workspace, name), is_unpublished=True)


def _remote(workspace: Workspace, typed: str) -> Image:
    name = workspace.image_name(typed)
    with suppress(WrongPlatform):  # of several, this machine's comes first
        return workspace.open_image(name, normal_platform(platform.machine()))
    return workspace.open_image(name, None)


def _not_ours(name: str) -> BadInput:
    return BadInput(
        f"{name} was not built by vllm-images: it has no record of patches. "
        "`vllm-images inspect IMAGE --base BASE` shows what any image changed"
    )
