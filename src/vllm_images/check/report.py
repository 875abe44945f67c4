"""Present results as a grid with notes, as Markdown, or as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vllm_images.check.markdown import as_text, item, row
from vllm_images.check.problems import ERROR, UNCHECKED, WARNING
from vllm_images.check.result import Result
from vllm_images.runtime.patching.record import explain

_CUDA_BUILD = (
    "A release's wheel is the CUDA build. The image of the same number for another accelerator "
    "may differ from it: confirm with --against IMAGE."
)


class Note(NamedTuple):
    heading: str
    text: str


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]  # by target, then by source

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results)

    def as_json(self) -> dict[str, object]:
        return {"results": [_result_json(result) for result in self.results]}

    def as_markdown(self) -> str:
        return _markdown(self.results)


def grid(results: Sequence[Result]) -> list[list[str]]:
    """Return a column for each source, and a row for each target, patch and troubled setting."""
    own_bases = all(result.source.label == result.plan.base for result in results)
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for result in results:
        column = "its base" if own_bases else _short(result.source.label)
        rows = {"": result.summary}
        rows |= {verdict.name: verdict.state for verdict in result.verdicts}
        for severity in (UNCHECKED, WARNING, ERROR):
            rows |= {
                each.subject: severity for each in result.problems if each.severity == severity
            }
        for name, cell in rows.items():
            cells.setdefault((result.plan.name, name), {})[column] = cell
    columns = list(dict.fromkeys(column for found in cells.values() for column in found))
    targets = list(dict.fromkeys(target for target, _ in cells))
    ordered = sorted(cells.items(), key=lambda item: targets.index(item[0][0]))
    return [["", *columns]] + [
        [f"  {name}" if name else target, *(found.get(column, "-") for column in columns)]
        for (target, name), found in ordered
    ]


def notes(results: Sequence[Result]) -> list[Note]:
    """Return each finding once, with the targets and sources that it holds for."""
    found: dict[tuple[str, str], tuple[list[str], list[str]]] = {}
    for result in results:
        said = [
            (f"{verdict.name} is {verdict.state}", explain(verdict, patch))
            for patch, verdict in zip(result.plan.patches, result.verdicts, strict=True)
        ]
        said += [
            (f"{result.origin(each)}: {each.severity}: {each.subject}", each.message)
            for each in result.problems
        ]
        said += [("warning", text) for text in result.source.notes]
        for heading, text in said:
            if text:
                targets, sources = found.setdefault((heading, text), ([], []))
                targets.append(result.plan.name)
                sources.append(_short(result.source.label))
    every = list(dict.fromkeys(_short(result.source.label) for result in results))
    listed = [
        Note(f"{heading} ({', '.join(dict.fromkeys(targets))} on {_among(sources, every)})", text)
        for (heading, text), (targets, sources) in found.items()
    ]
    return listed + ([Note("note", _CUDA_BUILD)] if any(map(_may_differ, results)) else [])


def _markdown(results: Sequence[Result]) -> str:
    header, *rows = grid(results)
    lines = [row(["target", *map(as_text, header[1:])]), "|" + "---|" * len(header)]
    for name, *cells in rows:
        code = name.strip().replace("|", "\\|").replace("`", "'")
        first = f"&emsp;`{code}`" if name.startswith(" ") else f"**{as_text(name)}**"
        bad = ("FAILS", "drifted", "blocked", ERROR)
        lines.append(row([first, *(f"**{c}**" if c in bad else c for c in cells)]))
    lines.append("")
    return "\n".join([*lines, *(item(*note) for note in notes(results))])


def _result_json(result: Result) -> dict[str, object]:
    patches = [
        {"name": verdict.name, "state": verdict.state}
        | ({"detail": detail} if (detail := explain(verdict, patch)) else {})
        for patch, verdict in zip(result.plan.patches, result.verdicts, strict=True)
    ]
    return {
        "target": result.plan.name,
        "against": result.source.label,
        "ok": result.ok,
        "patches": patches,
        "problems": [each._asdict() | {"where": result.origin(each)} for each in result.problems],
        "notes": [*result.source.notes, *([_CUDA_BUILD] if _may_differ(result) else [])],
    }


def _may_differ(result: Result) -> bool:
    return result.source.is_release and "/vllm/vllm-openai:" not in result.plan.base


def _among(sources: list[str], every: list[str]) -> str:
    places = sorted({every.index(source) for source in sources})
    if len(places) > 2 and places[-1] - places[0] == len(places) - 1:
        return f"{every[places[0]]} to {every[places[-1]]}"
    return ", ".join(every[place] for place in places)


def _short(label: str) -> str:
    return label.removeprefix("vllm==")
