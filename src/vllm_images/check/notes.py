"""Say each finding once, with the targets and sources that it holds for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from vllm_images.check.answers import ONLY_STATED
from vllm_images.check.problems import BY_WEIGHT, UNCHECKED, Problem
from vllm_images.check.ranges import Successors, runs, title
from vllm_images.check.result import Result
from vllm_images.runtime.patching.record import explain
from vllm_images.runtime.patching.wording import gist

# These differ between releases while the finding stays: lines, hashes, suggestions and choices.
_INCIDENTAL = re.compile(
    r"(?<=\.py:)\d+|(?<=line )\d+|^(@@|\+\+\+) .*|(?<=sha256 )\w+|; (did you mean|one of) [^;\n]*"
    r"|\[('[\w-]+', )+'[\w-]+'\]",
    re.MULTILINE,
)
_IN_FULL = 3  # of the ways in which one patch drifts on releases; the others get a line each
_NAMED_TARGETS = 3  # if there are more, and a finding holds for all, none is named


class Note(NamedTuple):
    heading: str
    text: str


class _Said(NamedTuple):
    weight: int  # failures are 0, and come first
    heading: str
    text: str
    cause: str = ""  # of something unchecked
    about: str = ""
    is_drift: bool = False


class _Mention(NamedTuple):
    target: str
    source: str
    text: str
    is_release: bool


_Finding = list[_Mention]


class Notes:
    def __init__(self, results: Sequence[Result], successors: Successors, is_bare: bool) -> None:
        self.results, self.successors, self.is_bare = results, successors, is_bare
        self.labels = list(dict.fromkeys(result.source.label for result in results))
        self.order = {label: number for number, label in enumerate(self.labels)}
        self.targets = {result.plan.recipe.title for result in results}

    def __iter__(self) -> Iterator[Note]:
        headings: dict[str, dict[str, _Finding]] = {}
        said = [(each, result) for result in self.results for each in _said(result)]
        drifted = {each.heading for each, _ in said if each.is_drift}
        shared = _shared_causes([each for each, _ in said])
        for each, result in sorted(said, key=lambda pair: pair[0].weight):
            (heading, text), source = shared.get(each.cause, each[1:3]), result.source
            mention = _Mention(result.plan.recipe.title, source.label, text, source.is_release)
            headings.setdefault(heading, {}).setdefault(text, []).append(mention)
        for heading, by_text in headings.items():
            findings = _merged(by_text.values())
            on_releases = list(filter(_is_on_releases, findings))
            if heading in drifted and len(on_releases) > _IN_FULL:
                yield self._overview(heading, on_releases)
                others = [each for each in findings if not _is_on_releases(each)]
                findings = self._most_telling(on_releases) + others
            yield from (self._note(heading, each) for each in findings)

    def _note(self, heading: str, finding: _Finding) -> Note:
        last = max(finding, key=self._position)
        varies = any(each.text != last.text for each in finding)
        worded = f"; this is the message from {title([last.source])}" if varies else ""
        return Note(f"{heading} ({self._places(finding)}{worded})", last.text)

    def _overview(self, heading: str, findings: Sequence[_Finding]) -> Note:
        mentions = sorted((m for each in findings for m in each), key=self._position)
        gists: dict[str, _Finding] = {}
        for mention in mentions:
            gists.setdefault(gist(mention.text), []).append(mention)
        lines = [
            f"{self._sources(each.source for each in found)}: {text}"
            for text, found in gists.items()
        ]
        more = (
            "Details follow for some of these releases. To see another's, check that release alone."
        )
        return Note(f"{heading} ({self._places(mentions)})", "\n".join([*lines, more]))

    def _most_telling(self, findings: Sequence[_Finding]) -> list[_Finding]:
        """Choose the drifts on the last release, and beside those where the patch fares better."""
        drifted = {self._position(each) for finding in findings for each in finding}
        better = set(range(len(self.labels))) - drifted
        edges = {max(drifted)} | {at + step for at in better for step in (-1, 1)}
        chosen = [each for each in findings if not edges.isdisjoint(map(self._position, each))]
        return sorted(chosen, key=lambda each: max(map(self._position, each)))[-_IN_FULL:]

    def _position(self, mention: _Mention) -> int:
        return self.order[mention.source]

    def _places(self, finding: _Finding) -> str:
        """Name each target only with the sources on which it has the finding."""
        sources: dict[str, set[str]] = {}
        for each in finding:
            sources.setdefault(each.target, set()).add(each.source)
        targets: dict[str, list[str]] = {}
        for target, labels in sources.items():
            targets.setdefault(self._sources(labels), []).append(target)
        return "; ".join(self._named(names) + where for where, names in targets.items())

    def _named(self, targets: Sequence[str]) -> str:
        if self.is_bare:
            return ""
        is_all = len(targets) == len(self.targets) > _NAMED_TARGETS
        return f"{'every target' if is_all else ', '.join(targets)} on "

    def _sources(self, labels: Iterable[str]) -> str:
        ordered = sorted(set(labels), key=self.order.__getitem__)
        return ", ".join(map(title, runs(ordered, self.successors)))


def _said(result: Result) -> Iterator[_Said]:
    for patch, verdict in zip(result.plan.patches, result.verdicts, strict=True):
        if text := explain(verdict, patch):
            weight = 0 if verdict.failed else 2 if verdict.state == UNCHECKED else 3
            yield _Said(
                weight,
                f"patch {verdict.name}: {verdict.state}",
                text,
                is_drift=verdict.state == "drifted",
            )
    for each in result.problems:
        heading = f"{result.origin(each)}: {each.severity}: {each.subject}"
        said = _Said(BY_WEIGHT.index(each.severity), heading, each.message)
        yield said._replace(**_cause(each)) if each.severity == UNCHECKED else said
    yield from (_Said(1, "warning", text) for text in result.source.notes)
    if result.estimate and result.estimate.memory.line():
        yield _Said(4, "memory per GPU", result.estimate.line())


def _cause(problem: Problem) -> dict[str, Any]:
    """Return the message without the model that it names, and what it is about."""
    words = problem.message.removesuffix(ONLY_STATED).split()
    if problem.code != "model-config" or problem.about not in words:
        return {"cause": problem.message, "about": problem.subject}
    cause = " ".join("the model" if word == problem.about else word for word in words)
    return {"cause": cause, "about": problem.about}


def _shared_causes(said: Sequence[_Said]) -> dict[str, tuple[str, str]]:
    """Return one heading and text for each cause that leaves several things unchecked."""
    by_cause: dict[str, list[_Said]] = {}
    for each in (each for each in said if each.cause):
        by_cause.setdefault(each.cause, []).append(each)
    return {
        cause: (
            UNCHECKED,
            f"{cause}. This affects {', '.join(dict.fromkeys(e.about for e in alike))}",
        )
        for cause, alike in by_cause.items()
        if len({each.heading for each in alike}) > 1
    }


def _merged(findings: Iterable[_Finding]) -> list[_Finding]:
    """Join the findings that are one, as different releases word it."""
    merged: list[_Finding] = []
    by_stem: dict[str, list[_Finding]] = {}
    for finding in findings:
        alike = by_stem.setdefault(_stem(finding), []) if _is_on_releases(finding) else []
        own = {each[:2] for each in finding}
        # What one release says twice of one target is two findings.
        if same := next((e for e in alike if own.isdisjoint(each[:2] for each in e)), None):
            same += finding
        else:
            alike.append(finding)
            merged.append(finding)
    return merged


def _stem(finding: _Finding) -> str:
    text, sources = finding[0].text, {each.source for each in finding}
    if len(sources) == 1:  # else a release that it names is not its own
        version = re.escape(finding[0].source.partition("==")[2])
        text = re.sub(rf"(?<![\w.]){version}(?!\.?\w)", "", text)
    return _INCIDENTAL.sub("", text).capitalize()


def _is_on_releases(finding: _Finding) -> bool:
    return all(each.is_release for each in finding)
