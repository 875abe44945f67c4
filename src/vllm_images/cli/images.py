"""Find the image of exactly one recipe, in the engine or the registry. A stale one never passes."""

from __future__ import annotations

from collections.abc import Mapping

from vllm_images import progress
from vllm_images.builders.docker.engine import Engine
from vllm_images.builders.docker.local import LocalImage
from vllm_images.cli.workspace import Workspace
from vllm_images.errors import Failure
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.image_config import BASE_DIGEST_LABEL, BASE_NAME_LABEL, PLAN_LABEL
from vllm_images.plan.model import Plan
from vllm_images.progress import say


def image_to_run(
    workspace: Workspace, engine: Engine, plan: Plan, registry: str | None, named: str | None
) -> str:
    """The engine's own if it is up to date; else the published one."""
    if named:
        local = LocalImage.find(engine, named) or _pull(engine, Reference.parse(named), None)
        if not _is_of_recipe(workspace, plan, local.labels, local.platform):
            say(f"warning: {named} was built from another plan than {plan.name} is now")
        return named
    repository, stale = workspace.repository(registry), None
    for tag in plan.locked_tags(repository):
        if found := LocalImage.find(engine, tag):
            if _is_of_recipe(workspace, plan, found.labels, found.platform):
                return tag
            stale = tag
    if workspace.has_registry(registry):
        return pull_published(workspace, engine, plan, repository)
    state = (
        f"{stale} was built from another plan"
        if stale
        else f"there is no image of {plan.name} here"
    )
    raise Failure(
        f"{state}; build it with `vllm-images build {plan.name}`, or name one with --image"
    )


def pull_published(
    workspace: Workspace, engine: Engine, plan: Plan, repository: str, any_plan: bool = False
) -> str:
    tags = plan.locked_tags(repository)
    reference = Reference.parse(tags[0])
    advice = (
        f"Publish it with `vllm-images build {plan.name} --push`, or build it here without --push."
    )
    remote = Repository(reference).find_image(None)
    if remote is None and any_plan:
        tags, reference = tags[-1:], Reference.parse(tags[-1])
        remote = Repository(reference).find_image(None)
    if remote is None:
        raise Failure(f"{reference} is not published. {advice}")
    if not _is_of_recipe(workspace, plan, remote.settings.get("Labels") or {}, remote.platform):
        stale = f"{reference} was built from another plan than this recipe's"
        if not any_plan:
            raise Failure(f"{stale}. {advice} `pull --any-plan` takes it as it is.")
        say(f"warning: {stale}")
    # By digest, so that a tag which moves meanwhile cannot bring another image.
    pulled = _pull(engine, reference.pinned(remote.digest), remote.platform)
    for tag in tags:
        engine.tag(pulled.id, tag)
    return tags[0]


def _pull(engine: Engine, reference: Reference, platform: str | None) -> LocalImage:
    with progress.transfers() as transfer:
        return LocalImage(engine, engine.pull(reference, platform, transfer))


def _is_of_recipe(
    workspace: Workspace, plan: Plan, labels: Mapping[str, str], platform: str
) -> bool:
    """An image built with --base or --platform still counts, with a word on that."""
    base = labels.get(BASE_NAME_LABEL) or plan.base
    if (base, platform) == (plan.base, plan.platform):
        return labels.get(PLAN_LABEL) == plan.hash and plan.base_digest in (
            None,
            labels.get(BASE_DIGEST_LABEL),
        )
    if labels.get(PLAN_LABEL) != workspace.plan(plan.name, base, platform).hash:
        return False
    say(
        f"warning: another plan: it was built on {base} ({platform}), not on the recipe's "
        f"{plan.base}"
    )
    return True
