"""Promote, pull and inspect published images."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.building.publishing import check_output, move_tag
from vllm_images.catalog.project import names_image
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.archive import write_archive
from vllm_images.oci.image import Image
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan import image_config as keys
from vllm_images.plan.about import EVIDENCE_LABEL
from vllm_images.plan.image_config import TARGET_LABEL
from vllm_images.running.matching import find_published, is_of_recipe, pull_published
from vllm_images.running.named import open_named
from vllm_images.runtime.patching.model import Addition, RecordedPatch
from vllm_images.workspace import Workspace


def promote(workspace: Workspace, target: str, *, image: str | None = None) -> str:
    """Point the moving tag at a published image of the target, and return that tag."""
    plan = workspace.plan(target)
    workspace.require_registry("promote in")
    *immutable, moving = map(Reference.parse, plan.locked_tags(workspace.repository))
    if not image and not immutable:
        raise BadInput(
            f"{plan.name} is not locked, so its immutable tag is not known; name the image with "
            "--image"
        )
    source = Reference.parse(image) if image else immutable[0]
    if source.name != moving.name:
        raise BadInput(
            f"{source} is not in the repository {moving.name}, and a tag can move only within "
            "its repository"
        )
    if workspace.open_image(str(source), None).labels.get(TARGET_LABEL) != plan.name:
        raise Failure(
            f"{source} was not built for the target {plan.name}; name an image of {plan.name}"
        )
    move_tag(workspace, str(source), str(moving))
    return str(moving)


def pull(
    workspace: Workspace, target: str, *, any_plan: bool = False, output: Path | None = None
) -> str:
    """Pull an image, or that of exactly this recipe, and return its tag.

    It goes into the engine, or with `output` into that archive, which needs no engine.
    """
    check_output(output)
    if not names_image(target):
        plan = workspace.plan(target)
        workspace.require_registry("pull from")
        if not output:
            return pull_published(workspace, plan, any_plan)[0]
        tags, image = find_published(workspace, plan, any_plan)
        write_archive(Path(output), image, tags, workspace.reporter)
        return tags[0]
    if not output:
        workspace.require_engine()
    named = open_named(workspace, target, published=True)
    named.say_lacks()
    is_file = named.name.startswith(LAYOUT_PREFIX)
    if not output:
        local = named.pulled()
        return local.id if is_file else target
    assert isinstance(named.image, Image)
    reference = None if is_file else Reference.parse(target)
    tags = [str(reference._replace(digest=None))] if reference and reference.tag else []
    write_archive(Path(output), named.image, tags, workspace.reporter)
    return target


class Inspection(NamedTuple):
    image: str
    target: str | None
    platform: str
    plan: str | None
    base: str | None
    base_digest: str | None
    patches: list[RecordedPatch]
    command: list[str]
    files: dict[str, Addition]  # that the recipe's `files` added, by path
    profiles: list[str]
    vllm: str | None
    commit: str | None
    date: str | None  # the commit's
    chip: str | None
    evidence: dict[str, Any] | None
    env: dict[str, str]  # that the recipe set
    built_by: str | None  # the version of vllm-images


def inspect(workspace: Workspace, image: str, *, published: bool = False) -> Inspection:
    """Describe an image, wherever it is, or the one under a target's moving tag."""
    if is_target := image.lower() in workspace.targets:
        target = image.lower()
        image = f"{workspace.repository}:{target}"
        if published:
            workspace.require_registry("ask")
        elif not workspace.registry:
            workspace.require_engine()
    named = open_named(workspace, image, published)
    found, label = named.image, named.image.labels.get
    with suppress(BadInput):  # a recipe that is being edited must not hide its image
        is_local = is_target and isinstance(found, LocalImage)
        if is_local and not is_of_recipe(workspace.plan(target), found):
            workspace.reporter.warn(
                f"this image does not match the recipe {target} and its base as they are now. "
                f"`vllm-images pull {target}` fetches the published one"
            )
    recorded, record = named.recorded, named.record
    plan, has_evidence = recorded.launch, bool(label(EVIDENCE_LABEL))
    return Inspection(
        image,
        plan.name,
        found.platform,
        label(keys.PLAN_LABEL),
        label(keys.BASE_NAME_LABEL),
        label(keys.BASE_DIGEST_LABEL),
        patches=record["patches"],
        command=plan.command,
        files=record.get("added", {}),
        profiles=list(plan.recipe.profiles),
        **keys.stamped(found.labels),
        chip=plan.recipe.values.run.chip,
        evidence=dict(plan.recipe.values.evidence) if has_evidence else None,
        env=plan.env,
        built_by=label(keys.VERSION_LABEL) or None,
    )
