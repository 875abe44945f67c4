"""Find a plan's base. This is the one answer to "the engine's copy, or the registry's?"."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from vllm_images.builders.protocol import Base
from vllm_images.errors import Failure, NotFound, Unreachable, WrongPlatform
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage

_OTHER_BASE = (
    "Name another base with BASE=... (--base), or see the whole job on a stand-in base with "
    "`make demo` in a checkout of vllm-images."
)
_GONE = (
    "The lock pins a digest that is gone. `vllm-images lock --update` takes what the tag is now; "
    "`lock --mirror` keeps a copy that cannot vanish."
)


def resolve_base(
    workspace: Workspace, plan: Plan, *, for_engine: bool = False, publishing: bool = False
) -> Base:
    """Learn the base's digest and places. With `for_engine`, an engine may pull and build it."""
    engine = workspace.engine if for_engine or plan.may_be_local else None
    in_registry = not plan.base.startswith(LAYOUT_PREFIX)
    held = engine.find(plan.source) if engine and in_registry else None
    if held and not held.digest_in(plan.source):
        workspace.reporter.say(f"using the engine's own {plan.base}, which came from no registry")
        return _in_engine(plan, held)
    try:
        remote = workspace.open_image(plan.source, plan.platform, plan.base_digest)
    except (NotFound, Unreachable) as error:
        if held and plan.pin:
            return _in_engine(plan, held)
        if engine and for_engine and in_registry:
            with suppress(Failure):  # the engine may have a mirror or a certificate that we lack
                source = Reference.parse(plan.source)
                return _in_engine(plan, engine.pull(source, plan.platform, workspace.reporter))
        if held is None or publishing:  # an older copy must not move a published tag back
            raise base_failure(plan, error) from None
        workspace.reporter.say(f"warning: {error}; using the engine's copy")
        return _in_engine(plan, held)
    return Base(
        remote.digest, remote, engine.inspect(remote.config_blob.digest) if engine else None
    )


def base_failure(plan: Plan, error: NotFound | Unreachable) -> Failure:
    advice = _GONE if plan.pin and isinstance(error, NotFound) else _OTHER_BASE
    return type(error)(f"cannot get the base {plan.base}: {error}\n{advice}")


def _in_engine(plan: Plan, image: LocalImage) -> Base:
    if image.platform != plan.platform:
        raise WrongPlatform(plan.base, plan.platform, [image.platform])
    return Base(plan.base_digest or image.digest_in(plan.source) or image.id, local=image)
