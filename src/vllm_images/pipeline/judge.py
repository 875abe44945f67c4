"""Decide whether a plan may be built on its base, and whether the result may be kept."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm_images.builders.protocol import Builder, Job
from vllm_images.check.patches.reader import Reader
from vllm_images.check.patches.recorded import recorded_errors
from vllm_images.check.problems import ERROR
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.check.requirements import disturbed
from vllm_images.check.result import Result, judge_plan
from vllm_images.errors import Failure
from vllm_images.oci.image import Image
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.record import read_record, refusal, report
from vllm_images.sources.image import ImageFiles

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage


def judge_base(job: Job, builder: Builder, waived: bool) -> Sequence[Verdict]:
    """Return each patch's verdict. With `waived`, errors in the serve settings are only said."""
    result = _judge(job, builder.base_files, waived, built=False)
    if (result.is_final or not builder.judges_patches) and (refused := refusal(result.verdicts)):
        raise Failure(f"{refused}\n{report(job.plan.patches, result.verdicts)}")
    return result.verdicts


def judge_result(job: Job, builder: Builder, image: Image | LocalImage, waived: bool) -> None:
    """Judge again after a recipe's own steps, as only now can what they did be read."""
    if isinstance(image, Image):
        return
    try:
        if job.plan.needs_docker:
            _judge_steps(job, builder, image, waived)
        elif job.plan.patches and builder.base_files.tree.site.doubts:
            _require_resolved(job, builder.base_files, job.open(image))
    except Failure:
        image.discard()
        raise


def _judge_steps(job: Job, builder: Builder, image: LocalImage, waived: bool) -> None:
    from vllm_images.containers.probe import probe_image

    (finding,) = probe_image(image, "patches")
    if not finding.ok:
        raise Failure(f"the finished image fails its own check: {finding.detail}")
    files, install = job.open(image), job.plan.recipe.values.install
    if broken := disturbed(
        builder.base_files.tree,
        files.tree,
        install.replace if install else [],
        job.plan.platform,
    ):
        raise Failure("\n".join([f"the steps of {job.plan.name} disturb the base:", *broken]))
    _require_resolved(job, builder.base_files, files)
    _judge(job, files, waived, built=True)


def _require_resolved(job: Job, base: ImageFiles, built: ImageFiles) -> None:
    """Refuse what this build's patches added, if it does not resolve in the finished image."""
    record, site = read_record(built.stack), built.tree.site
    if record is None:
        return
    inherited = base.record["patches"] if base.record else []
    patches = {each["name"]: each for each in job.plan.patches}
    entries = [e for e in record["patches"] if e["name"] in patches and e not in inherited]
    # The record has the copies that the image's own Python chose, which settles any doubt.
    tree = Installed(built.stack, dataclasses.replace(site, roots=site.roots | record["roots"]))
    if errors := recorded_errors(entries, tree, Reader(cached_outliner(job.cache), job.cache)):
        raise Failure(f"{refusal(errors)}\n{report([patches[e.name] for e in errors], errors)}")


def _judge(job: Job, files: ImageFiles, waived: bool, built: bool) -> Result:
    plan, source, say = job.plan, files.source(), job.reporter.say
    result = judge_plan(plan, source, cached_outliner(job.cache), built, job.cache)
    for note in [] if built else source.notes:
        say(f"warning: {note}")
    if built or not plan.needs_docker or result.errors:  # else it is all said after the build
        for problem in result.problems:
            severity = "waived" if waived and problem.severity == ERROR else problem.severity
            say(f"{result.origin(problem)}: {severity}: {problem.subject}: {problem.message}")
    if result.errors and not waived:
        if any(verdict.failed for verdict in result.verdicts):
            say(report(plan.patches, result.verdicts))
        subjects = ", ".join(problem.subject for problem in result.errors)
        raise Failure(
            f"{plan.name} would not start on this base: {subjects} (--skip-serve-check builds "
            "anyway)"
        )
    return result
