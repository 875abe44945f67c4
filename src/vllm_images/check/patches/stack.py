"""Give the state `error` to each patch of a stack that adds what cannot resolve."""

from collections.abc import Sequence
from dataclasses import replace

from vllm_images.check.patches.findings import PatchFinding, new_findings
from vllm_images.check.patches.reader import CachedReader
from vllm_images.plan.install import INSTALL
from vllm_images.plan.model import Plan
from vllm_images.runtime.patching.judge import changed_paths
from vllm_images.runtime.patching.model import Patch, Verdict
from vllm_images.runtime.patching.tree import Overlay, Tree, package_of

_SHOWN = 20


def blame(
    verdicts: Sequence[Verdict], base: Tree, reader: CachedReader
) -> dict[str, list[PatchFinding]]:
    """Return the findings that stand once every patch is applied, by the patch that added them."""
    stages = [Overlay(base)]
    for verdict in verdicts:
        stages.append(Overlay(base, stages[-1].changes | verdict.changes))
    final = stages[-1]
    standing = new_findings(base, final, final.changes, reader)
    blamed: dict[str, list[PatchFinding]] = {}
    for verdict, earlier in reversed(list(zip(verdicts, stages, strict=False))):
        # Each patch's own files are set among the final ones, as a later patch may supply a name.
        before = Overlay(final, {path: earlier.read(path) for path in verdict.changes})
        after = Overlay(final, verdict.changes)
        added = new_findings(before, after, verdict.changes, reader) if standing else []
        keys = {(each.path, each.name) for each in added}
        if own := [each for each in standing if (each.path, each.name) in keys]:
            blamed[verdict.name] = own
            standing = [each for each in standing if each not in own]
    return blamed


def refused(verdict: Verdict, findings: Sequence[PatchFinding]) -> Verdict:
    return replace(verdict, state="error", detail=_listed(findings))


def with_findings(
    plan: Plan, verdicts: list[Verdict], base: Tree, reader: CachedReader
) -> list[Verdict]:
    """Return the verdicts, with each patch that has findings an error, or else unchecked."""
    blamed, judged = blame(verdicts, base, reader), []
    for verdict in verdicts:
        found = {each: _menders(each, plan, verdicts) for each in blamed.get(verdict.name, [])}
        if certain := [each for each, menders in found.items() if not menders]:
            verdict = refused(verdict, certain)
        elif found:
            menders = " or ".join(dict.fromkeys(name for each in found.values() for name in each))
            detail = f"may depend on {menders}; without that: {_listed(list(found))}"
            verdict = replace(verdict, state="unchecked", detail=detail)
        judged.append(verdict)
    return judged


def _menders(finding: PatchFinding, plan: Plan, verdicts: Sequence[Verdict]) -> list[str]:
    """Name what could not be applied here, and may yet put a finding right."""
    # `install` comes before the patches, so it can bring a module, but cannot mend their text.
    steps = [each for each in plan.needs_docker if finding.package or each != INSTALL]
    return steps + [
        f"the patch {verdict.name}"
        for patch, verdict in zip(plan.patches, verdicts, strict=True)
        if verdict.state != "present" and not verdict.changes and _may_mend(patch, finding)
    ]


def _may_mend(patch: Patch, finding: PatchFinding) -> bool:
    paths = [] if "plugin" in patch else changed_paths(patch)
    return finding.path in paths or finding.package in map(package_of, paths)


def _listed(findings: Sequence[PatchFinding]) -> str:
    more = [f"and {len(findings) - _SHOWN} more"] if len(findings) > _SHOWN else []
    return "\n".join([*map(str, findings[:_SHOWN]), *more])
