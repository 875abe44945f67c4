"""Build one target's image."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.bases.job import Job
from vllm_images.bases.resolving import resolve_base
from vllm_images.building.builder import BuilderName
from vllm_images.building.choosing import Choice, choose_builder, may_use_docker
from vllm_images.building.gate import Gate
from vllm_images.building.publishing import Destination, check_output, move_tag, sharing_summary
from vllm_images.check.context import make_context
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.image import Image
from vllm_images.oci.reference import Reference
from vllm_images.runtime.patching.model import Record, RecordedPatch
from vllm_images.workspace import Workspace

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage
    from vllm_images.operations.verify import Verified


@dataclass(frozen=True)
class Built:
    target: str
    builder: BuilderName
    built: bool  # false if it was published already
    tags: list[str]
    digest: str
    base_digest: str
    patches: list[RecordedPatch]
    verified: list[Verified] = field(default_factory=list)  # the recipe, and each of its profiles
    left_to_verify: list[str] = field(default_factory=list)  # settings that only that can check


def build(
    workspace: Workspace,
    target: str,
    *,
    base: str | None = None,
    platform: str | None = None,
    tag: str | None = None,
    push: bool = False,
    move: bool = True,
    output: str | Path | None = None,
    builder: Choice = "auto",
    network: str | None = None,
    skip_serve_check: bool = False,
    verify: bool = False,
) -> Built:
    """Resolve the base, check the recipe on it, build the image, and publish it."""
    plan, tag = workspace.plan(target, base, platform), tag and _whole_tag(tag)
    plan.require_locked()
    output = Path(output) if output else None
    check_output(output)
    if push and not tag:
        workspace.require_registry("push to")
    if push and tag and workspace.is_local_name(tag):
        raise BadInput(
            f"cannot push {tag}, as that name has no registry; write --tag HOST/PREFIX/NAME:TAG, "
            "or set a registry and leave out --tag"
        )
    for note in plan.notes:
        workspace.reporter.say(note)

    with_docker = may_use_docker(workspace, plan, builder)
    found = resolve_base(
        workspace,
        plan.request,
        for_engine=with_docker,
        publishing=push,
        loading=verify or not (push or output),
    )
    tags = [tag] if tag else plan.tags(workspace.repository, found.digest)[: 2 if move else 1]
    stamp = workspace.stamp(tag or workspace.registry)
    job = Job(workspace, plan, found, tags[0] if push else None, stamp)
    destination = Destination(workspace, tags, push, output, verify)
    destination.require_fit_for(job)
    digest = destination.published(plan.platform) if push and not tag else None
    builds, record = digest is None or output is not None or verify, None
    verified, left = [], []
    chosen, reason = choose_builder(job, destination, builder, with_docker, network, builds)

    if builds:
        what = f"building {plan.name} for {plan.platform} with the {chosen.name} builder"
        workspace.reporter.say(f"{what}: {reason}" if reason else what)
        gate = Gate(job, chosen, make_context(workspace, [plan]), skip_serve_check)
        image, record = chosen.build(gate.base())
        gate.result(image)
        if verify:
            verified = _verified(destination, job, image, record)
        else:
            left = gate.left_to_verify
    with sharing_summary(job, chosen) if push and not tag else nullcontext():
        if builds:
            delivered = destination.deliver(image, job, upload=push and digest is None)
            digest = digest or delivered
        if push and len(tags) > 1:
            move_tag(workspace, *tags)
    assert digest
    patches = record["patches"] if record else []
    made = (plan.name, chosen.name, bool(record), tags, digest, found.digest)
    return Built(*made, patches, verified, left)


def _verified(
    destination: Destination, job: Job, image: Image | LocalImage, record: Record | None
) -> list[Verified]:
    """Verify an image that has no tag yet, and fail unless each of its variants passes."""
    from vllm_images.operations.verify import verify_dry

    workspace, say, results = destination.workspace, job.reporter.say, []
    local = destination.loaded(image, job) if isinstance(image, Image) else image
    try:
        for variant in job.plan.variants:
            say(f"verifying {variant.recipe.title}")
            results.append(found := verify_dry(workspace, variant, local.id, local, record))
            say("\n".join(found.lines()))
            if failed := ", ".join(each.name for each in found.checks if not each.ok):
                title = variant.recipe.title
                raise Failure(
                    f"the image of {title} fails these checks of `verify`: {failed}. Nothing was "
                    "tagged or pushed; fix the failure above, and build again"
                )
    except BaseException:
        local.discard()
        raise
    if local is not image:
        local.discard()
    return results


def _whole_tag(typed: str) -> str:
    reference = Reference.parse(typed)
    if reference.digest:
        raise BadInput(f"--tag takes a name with a tag, but {typed} has a digest; leave that out")
    return typed if typed.endswith(f":{reference.tag}") else f"{typed}:{reference.tag}"
