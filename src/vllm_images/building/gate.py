"""Decide whether a plan may be built on its base, and whether the result may be kept."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from vllm_images.bases.job import Job
from vllm_images.building.builder import Builder
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import recorded_errors
from vllm_images.check.problems import BY_WEIGHT, ERROR, OUR_RULES, Problem
from vllm_images.check.result import Result, judge_plan
from vllm_images.check.server import CheckContext
from vllm_images.errors import Failure
from vllm_images.installing import NeedsDocker
from vllm_images.oci.image import Image
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.record import read_record, refusal, report
from vllm_images.sources import Source
from vllm_images.sources.image import ImageFiles

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage


@dataclasses.dataclass(frozen=True)
class Gate:
    job: Job
    builder: Builder
    context: CheckContext
    waived: bool  # errors in the serve settings are only said
    left_to_verify: list[str] = dataclasses.field(default_factory=list)  # subjects, once checked

    def base(self) -> Sequence[Verdict]:
        """Return each patch's verdict on the base."""
        result = self._judge(self._patch_base(), built=False)
        is_ours = result.is_final or not self.builder.judges_patches
        if is_ours and (refused := refusal(result.verdicts)):
            raise Failure(f"{refused}\n{report(self.job.plan.patches, result.verdicts)}")
        return result.verdicts

    def result(self, image: Image | LocalImage) -> None:
        """Check again after a recipe's own steps, as only now can what they did be read."""
        if isinstance(image, Image):
            return
        try:
            if self._has_steps:
                self._judge_steps(image)
            elif self.job.plan.patches and self.builder.base_files.tree.site.doubts:
                self._require_resolved(self.job.open(image))
        except Failure:
            image.discard()
            raise

    @property
    def _has_steps(self) -> bool:
        """Tell whether a container runs more than the patches."""
        plan = self.job.plan
        return self.builder.name == "docker" and bool(plan.needs_docker or plan.install)

    def _patch_base(self) -> Source:
        """Return what the patches meet: the base, with the recipe's wheels if they can be seen."""
        if self._are_wheels_guarded and self.builder.installation:
            return self.builder.installation.source()
        return self.builder.base_files.source()

    @cached_property
    def _are_wheels_guarded(self) -> bool:
        """Tell whether the wheels could be laid over the base here, which tries the guards."""
        with suppress(NeedsDocker):
            return bool(self.builder.installation and self.builder.installation.files)
        return False

    def _judge_steps(self, image: LocalImage) -> None:
        from vllm_images.containers.probe import probe_image
        from vllm_images.installing.constraints import broken_by_installer
        from vllm_images.installing.guards import disturbed, mismatched_kernels

        (finding,) = probe_image(image, "patches")
        if not finding.ok:
            raise Failure(f"the finished image fails its own check: {finding.detail}")
        plan, files = self.job.plan, self.job.open(image)
        allowed = plan.recipe.values.install.replace if plan.recipe.values.install else []
        base = self.builder.base_files
        broken = disturbed(base.tree, files.tree, allowed, plan.platform)
        broken += mismatched_kernels(base.tree, files.tree, allowed, files.env)
        if plan.install and not broken and not self._are_wheels_guarded:
            broken = broken_by_installer(base, files.tree, plan.install.values, plan.platform)
        if broken:
            raise Failure(
                "\n".join(
                    [
                        f"the build steps of {plan.name} change packages that the base depends on:",
                        *broken,
                    ]
                )
            )
        self._require_resolved(files)
        self._judge(files.source(), built=True)

    def _require_resolved(self, built: ImageFiles) -> None:
        """Refuse what this build's patches added, if it does not resolve in the finished image."""
        record, site, base = read_record(built.stack), built.tree.site, self.builder.base_files
        if record is None:
            return
        inherited = base.record["patches"] if base.record else []
        entries = [each for each in record["patches"] if each not in inherited]
        # The record has the copies that the image's own Python chose, which settles any doubt.
        tree = Installed(built.stack, dataclasses.replace(site, roots=site.roots | record["roots"]))
        if errors := recorded_errors(
            entries, tree, CachedReader(self.context.outliner, self.context.cache)
        ):
            patches = {each["name"]: each for each in self.job.plan.patches}
            failed = [patches[each.name] for each in errors]
            raise Failure(f"{refusal(errors)}\n{report(failed, errors)}")

    def _judge(self, source: Source, built: bool) -> Result:
        plan, say = self.job.plan, self.job.reporter.say
        result, *_ = results = [
            judge_plan(variant, source, self.context, built) for variant in plan.variants
        ]
        failed = [each for each in results if each.errors]
        left = (subject for each in results for subject in each.left_to_verify)
        self.left_to_verify[:] = dict.fromkeys(left)
        for note in [] if built else source.notes:
            self.job.reporter.warn(note)
        if misplaced := [each for each in result.errors if each.code == "file-placement"]:
            lines = (f"{result.origin(each)}: {each.subject} {each.message}" for each in misplaced)
            raise Failure("\n".join(lines))
        if built or not self._has_steps or failed:  # else it is all said after the build
            for each in results:
                self._say(each, but=[] if each is result else result.problems)
        if failed and not self.waived:
            if any(verdict.failed for verdict in result.verdicts):
                say(report(plan.patches, result.verdicts))
            errors = [problem for each in failed for problem in each.errors]
            subjects = ", ".join(dict.fromkeys(each.subject for each in errors))
            is_ours = all(each.code in OUR_RULES for each in errors)
            verdict = (
                "was not built. vLLM would start it, but vllm-images refuses what is listed above"
                if is_ours
                else "would not start on this base, for the reasons above"
            )
            raise Failure(
                f"the target {failed[0].plan.recipe.title} {verdict}: {subjects}\nFix each one, "
                "or list it under `accept` in the recipe with your reason. --skip-serve-check "
                "ignores all of them"
            )
        return result

    def _say(self, result: Result, but: Sequence[Problem]) -> None:
        profile = f" (profile {name})" if (name := result.plan.recipe.profile) else ""
        new = (each for each in result.problems if each not in but)
        for problem in sorted(new, key=lambda each: BY_WEIGHT.index(each.severity)):
            is_waived = self.waived and problem.severity == ERROR
            severity, text = "waived" if is_waived else problem.severity, problem.message
            self.job.reporter.finding(
                severity, result.origin(problem), f"{problem.subject}{profile}: {text}"
            )
