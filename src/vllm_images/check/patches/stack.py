"""Give the state `error` to each patch of a stack that adds what cannot resolve."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vllm_images.check.patches.findings import PatchFinding, new_findings
from vllm_images.check.patches.reader import CachedReader
from vllm_images.plan.install import UNRESOLVED, DockerStep
from vllm_images.plan.request import BaseRequest
from vllm_images.runtime.patching.judge import changed_paths, judge_stack
from vllm_images.runtime.patching.model import Patch, RecordedPatch, Verdict
from vllm_images.runtime.patching.tree import (
    Overlay,
    Tree,
    package_of,
    split_lines,
    to_bytes,
    to_text,
)
from vllm_images.sources import Source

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


class Judged(NamedTuple):
    applied: list[Verdict]  # as a build's own steps would find them
    verdicts: list[Verdict]  # with all that only we can see
    tree: Overlay


class _BeforeInstall(Overlay):
    """A package that the base lacks may yet come from the recipe's `install`."""

    def has_package(self, name: str) -> bool | None:
        return self.base.has_package(name) or None


def steps_left(
    steps: Sequence[DockerStep], request: BaseRequest, source: Source, built: bool = False
) -> list[DockerStep]:
    """Return the steps whose work this source does not show."""
    left = [each for each in steps if each.changes_python and not each.installs]
    return [*left, UNRESOLVED] if request.install and not (built or source.has_install) else left


def judge_patches(
    patches: Sequence[Patch], steps: Sequence[DockerStep], source: Source, reader: CachedReader
) -> Judged:
    image = source.image
    tree = _BeforeInstall(source.tree) if UNRESOLVED in steps else source.tree
    applied, patched = judge_stack(patches, tree, image.record)
    verdicts = []
    for verdict in _with_findings(patches, steps, applied, tree, reader):
        if image.doubt and not (verdict.failed and image.is_only_copy):
            reason = (
                "cannot tell which copy of vLLM is imported without running the image, as "
                f"{image.doubt}"
            )
            verdict = Verdict(verdict.name, "unchecked", reason)
        verdicts.append(_under_a_volume(verdict, source) or verdict)
    return Judged(applied, verdicts, patched)


def _under_a_volume(verdict: Verdict, source: Source) -> Verdict | None:
    for path in verdict.changes:
        if volume := source.image.volume_over(path):
            cause = (
                f"{path} lies in the base's VOLUME {volume}, which would hide or drop the change"
            )
            return Verdict(verdict.name, "blocked", cause)
    return None


def _with_findings(
    patches: Sequence[Patch],
    steps: Sequence[DockerStep],
    verdicts: list[Verdict],
    base: Tree,
    reader: CachedReader,
) -> list[Verdict]:
    """Return the verdicts, with each patch that has findings an error, or else unchecked."""
    blamed, judged = blame(verdicts, base, reader), []
    for verdict in verdicts:
        found = {
            each: _possible_fixes(each, patches, steps, verdicts)
            for each in blamed.get(verdict.name, [])
        }
        if certain := [each for each, fixes in found.items() if not fixes]:
            verdict = refused(verdict, certain)
        elif found:
            fixes = " or ".join(dict.fromkeys(name for each in found.values() for name in each))
            detail = f"this may be fixed by {fixes}; without that: {_listed(list(found))}"
            verdict = replace(verdict, state="unchecked", detail=detail)
        judged.append(verdict)
    return judged


def _possible_fixes(
    finding: PatchFinding,
    patches: Sequence[Patch],
    steps: Sequence[DockerStep],
    verdicts: Sequence[Verdict],
) -> list[str]:
    """Name what could not be applied here, and may yet put a finding right."""
    # `install` comes before the patches, so it can bring a module, but cannot fix their text.
    return [each.text for each in steps if finding.package or not each.installs] + [
        f"the patch {verdict.name}"
        for patch, verdict in zip(patches, verdicts, strict=True)
        if verdict.state != "present" and not verdict.changes and _may_fix(patch, finding)
    ]


def _may_fix(patch: Patch, finding: PatchFinding) -> bool:
    paths = [] if "plugin" in patch else changed_paths(patch)
    return finding.path in paths or finding.package in map(package_of, paths)


def _listed(findings: Sequence[PatchFinding]) -> str:
    more = [f"and {len(findings) - _SHOWN} more"] if len(findings) > _SHOWN else []
    return "\n".join([*map(str, findings[:_SHOWN]), *more])


def recorded_errors(
    entries: Sequence[RecordedPatch], built: Tree, reader: CachedReader
) -> list[Verdict]:
    """Return a verdict for each of these recorded patches that added what cannot resolve."""
    # The base is not what the patches met: `install` and a template's steps came between.
    unpatched, verdicts = Overlay(built), list[Verdict]()
    for entry in reversed(entries):
        changes = {path: unpatched.read(path) for path in entry["files"]}
        verdicts.insert(0, Verdict(entry["name"], "needed", changes=changes))
        diffs = re.split(r"(?m)^diff --git .*\n", entry["diff"])[1:]
        for path, diff in zip(entry["files"], diffs, strict=True):
            unpatched.changes[path] = _undone(changes[path], diff)
    blamed = blame(verdicts, unpatched, reader)
    return [refused(each, blamed[each.name]) for each in verdicts if each.name in blamed]


def _undone(content: bytes | None, diff: str) -> bytes | None:
    """Return a file as it was before the record's own diff of it, whose line numbers are exact."""
    if diff.startswith("new file"):
        return None
    lines = split_lines(to_text(content or b""))
    hunks = re.findall(r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))? @@.*\n((?:[-+ \\].*\n)*)", diff)
    for start, length, body in reversed(hunks):
        first = int(start) - (length != "0")
        old = [line[1:] for line in split_lines(body) if line[0] in "- "]
        lines[first : first + int(length or 1)] = old
    return to_bytes("".join(lines))
