"""Bring a plan's `install` to the lock, and to the sources that the plan is checked against."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm_images.bases.job import Base, BaseReader
from vllm_images.catalog.lock import Pins, Resolution, Resolutions, pin_of
from vllm_images.errors import Failure
from vllm_images.installing import NeedsDocker
from vllm_images.oci.image import Image
from vllm_images.plan.install import PlannedInstall
from vllm_images.plan.model import Plan
from vllm_images.plan.request import BaseRequest
from vllm_images.sources import Source
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage
    from vllm_images.installing.installation import Installation
    from vllm_images.sources.image import ImageFiles


def installed_source(workspace: Workspace, base: Base) -> Source:
    """Return the base as its `install` leaves it, or else as it is, with the reason."""
    reader, image = BaseReader(workspace, base), base.local or base.remote
    assert image
    files = reader.open(image)
    if base.request.install is None:
        return files.source()
    try:
        return _installation(workspace, reader, image, files).source()
    except Failure as error:
        if reader.resolution and not isinstance(error, NeedsDocker):
            raise  # a build would stop at the same place
        return dataclasses.replace(files.source(), install_failure=error)


def source_with_wheels(workspace: Workspace, install: PlannedInstall, source: Source) -> Source:
    """Return a source that is no image with the lock's wheels. Nothing can be resolved for it."""
    if not install.resolution:
        return source
    from vllm_images.installing.applying import with_wheels
    from vllm_images.installing.fetching import Fetcher

    fetcher = Fetcher(install, workspace.cache, workspace.reporter)
    return with_wheels(source, fetcher.locked(install.resolution.packages))


def relocked_installs(
    workspace: Workspace, named: Sequence[Plan], pins: Pins, update: bool
) -> Resolutions:
    """Resolve for the named plans that need it, and for others whose base these pins move."""
    old, chosen, found = workspace.planner.installs, {plan.name for plan in named}, {}
    for plan in workspace.plans():
        pin, entry = pin_of(pins, plan.base, plan.platform, plan.name), old.get(plan.name)
        if not (plan.install and pin):
            continue
        has_moved = entry and entry.base != pin.digest
        is_stale = entry is None or plan.install.resolution is None
        if has_moved or (plan.name in chosen and (update or is_stale)):
            entry = _resolve(workspace, workspace.planner.plan_as_locked(plan.recipe, pin, None))
        if entry:
            found[plan.name] = entry
    return found


def _resolve(workspace: Workspace, plan: Plan) -> Resolution | None:
    """Return the lock's entry, or none where the base's own installer must resolve."""
    assert plan.install
    try:
        installation = _on(workspace, plan.request)
    except NeedsDocker as error:
        if not plan.install.suits_pip:
            raise plan.install.unresolvable(str(error)) from None
        cause = (
            f"the lock does not pin the packages under `install`, as {error}. The build still "
            "works, but needs a Docker engine to install them"
        )
        workspace.reporter.warn(f"{plan.install.where}: {cause}")
        return None
    try:
        doubts, reads = installation.files.tree.site.doubts, sorted(installation.stack.read_below)
        obstacle = " and ".join(doubts) if plan.patches else ""
    except NeedsDocker as error:
        obstacle, reads = str(error), []
    return installation.resolution.model_copy(update={"needs_docker": obstacle, "reads": reads})


def _on(workspace: Workspace, request: BaseRequest) -> Installation:
    image = workspace.open_image(request.source, request.platform, request.digest)
    reader = BaseReader(workspace, Base(request, image.digest, image))
    return _installation(workspace, reader, image, reader.open(image))


def _installation(
    workspace: Workspace, reader: BaseReader, image: Image | LocalImage, files: ImageFiles
) -> Installation:
    """Resolve at most once in a command, so that what `bump` has checked is what it locks."""
    assert reader.base.request.install
    key = (reader.base.digest, reader.base.request.install.key)
    installation = reader.installation(files, image, workspace.resolved.get(key))
    if not reader.resolution:
        workspace.resolved[key] = installation.resolution
    return installation
