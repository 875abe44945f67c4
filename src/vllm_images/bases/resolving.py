"""Find a base. This is the one answer to "the engine's copy, or the registry's?"."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from vllm_images.bases.job import Base
from vllm_images.errors import Failure, NotFound, Unreachable, WrongPlatform
from vllm_images.oci.reference import DOCKER_HUB, Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.request import BaseRequest
from vllm_images.sources import base_index
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage

_OTHER_BASE = (
    "Name another base with BASE=... (--base; for `check`, --against), or see the whole job on a "
    "stand-in base with `make demo` in a checkout of vllm-images."
)
_LOAD = (
    "The local engine has no image that matches the locked base. Load it with `docker load`. "
    "If it is loaded already, an older lock cannot recognise it: run `vllm-images lock` with a "
    "network."
)
_GONE = (
    "The lock pins a digest that the registry no longer has. Run `vllm-images lock --update` "
    "to pin the tag's current image, and add --mirror to keep your own copy of it."
)


def resolve_base(
    workspace: Workspace,
    request: BaseRequest,
    *,
    for_engine: bool = False,
    publishing: bool = False,
    loading: bool = False,
) -> Base:
    """Learn the base's digest and places. With `for_engine`, an engine may pull and build it.

    With `loading`, the image will go into the engine, where a copy of the base saves time.
    """
    engine = workspace.engine if for_engine or not (request.pin or request.is_layout) else None
    say = workspace.reporter.note
    name = None if request.is_layout else request.source
    held = engine.find(name) if engine and name else None
    is_exact = "@" in request.source
    if held and not is_exact and _came_from_no_registry(workspace, held, request.source):
        say(f"using the local image {request.name}")
        return _in_engine(request, held, held.id)
    try:
        remote = workspace.open_image(request.source, request.platform, request.digest)
    except (NotFound, Unreachable) as error:
        if held and is_exact:
            return _in_engine(request, held)
        if isinstance(error, Unreachable) and (copy := _loaded_copy(workspace, request)):
            return _in_engine(request, copy)
        if held and isinstance(error, NotFound) and not held.engine.knows_origins:
            say(
                f"using the local image {request.name} as the base, since its registry does not "
                "have it"
            )
            return _in_engine(request, held, held.id, may_be_stale=True)
        if engine and for_engine and name:
            with suppress(Failure):  # the engine may have a mirror or a certificate that we lack
                pulled = engine.pull(Reference.parse(name), request.platform, workspace.reporter)
                return _in_engine(request, pulled)
        if held is None or (publishing and held.engine.knows_origins):
            raise base_failure(request, error) from None
        workspace.reporter.warn(f"{error}; using the engine's copy")
        return _in_engine(request, held, may_be_stale=True)
    engine = engine or (workspace.engine if loading else None)
    local = engine.find_copy(remote, name) if engine else None
    if held and not (local or is_exact or _was_pulled(workspace, held, request.source)):
        workspace.reporter.warn(
            f"using the local image {request.name}; the registry has a different image with "
            "that name"
        )
        return _in_engine(request, held, held.id, may_be_stale=True)
    return Base(request, remote.digest, remote, local)


def _loaded_copy(workspace: Workspace, request: BaseRequest) -> LocalImage | None:
    """Find a locked base in the engine. One that came by `docker load` has lost its digest."""
    if not (request.pin and workspace.engine):
        return None
    known = base_index.fingerprint(request.pin.index, request.pin.digest)
    by_digest = not request.is_layout and workspace.engine.find(request.source)
    found = by_digest or (known and workspace.engine.find_by_fingerprint(known)) or None
    if found:
        workspace.reporter.say(
            f"using the engine's copy of {request.name}, which is the locked image"
        )
    return found


def _came_from_no_registry(workspace: Workspace, image: LocalImage, name: str) -> bool:
    if image.engine.knows_origins:
        return not image.digests_in(name)
    # A name with neither a host nor an owner, such as my-base:1, is not worth sending anywhere.
    is_bare = image.name.startswith((f"{DOCKER_HUB}/library/", "localhost/"))
    return is_bare or workspace.is_local_name(name)


def _was_pulled(workspace: Workspace, image: LocalImage, name: str) -> bool:
    """Tell whether the image is an older one of its registry, and not one made on this machine."""
    if image.engine.knows_origins:
        return True
    references = map(Reference.parse(name).pinned, image.digests_in(name))
    return any(Repository(each, workspace.reporter).find_image(None) for each in references)


def base_failure(request: BaseRequest, error: NotFound | Unreachable) -> Failure:
    advice = (_GONE if isinstance(error, NotFound) else _LOAD) if request.pin else _OTHER_BASE
    return type(error)(f"cannot get the base {request.name}: {error}\n{advice}")


def _in_engine(
    request: BaseRequest, image: LocalImage, digest: str = "", may_be_stale: bool = False
) -> Base:
    if image.platform != request.platform:
        raise WrongPlatform(request.name, request.platform, [image.platform])
    digest = digest or request.digest or (*image.digests_in(request.source), image.id)[0]
    return Base(request, digest, local=image, may_be_stale=may_be_stale)
