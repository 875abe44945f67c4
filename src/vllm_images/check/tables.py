"""Lay results out with a column for each source, or for each range of equal releases."""

from collections.abc import Sequence

from vllm_images.check.problems import ERROR, WARNING
from vllm_images.check.ranges import Successors, runs, title
from vllm_images.check.result import Result

Table = list[list[str]]  # the header, then the rows; those under a target are indented
_Cells = dict[str, dict[str, str]]  # of one target, by source and then by row
_OWN_BASE = "its base"
_SHARED_COLUMNS = 6


def tables(results: Sequence[Result], successors: Successors, is_bare: bool) -> list[Table]:
    """Return one table, or several where each target's own ranges are much fewer."""
    own_bases = all(result.source.label == result.plan.base for result in results)
    targets: dict[str, _Cells] = {}
    failing = {result.plan.name for result in results if not result.ok}
    for result in sorted(results, key=lambda each: each.plan.name not in failing):
        column = _OWN_BASE if own_bases else result.source.label
        targets.setdefault(result.plan.recipe.title, {})[column] = _column(result, is_bare)
    labels = list(dict.fromkeys(label for cells in targets.values() for label in cells))
    shared = runs(labels, successors, lambda label: [c.get(label) for c in targets.values()])
    if len(shared) <= _SHARED_COLUMNS:
        return [_table(shared, list(targets.values()))]
    alike: dict[tuple[tuple[str, ...], ...], list[_Cells]] = {}
    for cells in targets.values():
        alike.setdefault(tuple(runs(labels, successors, cells.get)), []).append(cells)
    return [_table(columns, group) for columns, group in alike.items()]


def _column(result: Result, is_bare: bool) -> dict[str, str]:
    if is_bare:
        return {verdict.name: verdict.state for verdict in result.verdicts}
    cells = {result.plan.recipe.title: result.summary}
    if not result.plan.recipe.profile:  # it has the patches of the rows above
        cells |= {f"  {verdict.name}": verdict.state for verdict in result.verdicts}
    for severity in (WARNING, ERROR):  # the notes say what is unchecked, once for each cause
        found = (each for each in result.problems if each.severity == severity)
        cells |= {f"  {each.subject}": severity for each in found}
    return cells


def _table(columns: Sequence[Sequence[str]], targets: Sequence[_Cells]) -> Table:
    return [["", *map(title, columns)]] + [
        [name, *(cells.get(run[0], {}).get(name, "-") for run in columns)]
        for cells in targets
        for name in dict.fromkeys(name for column in cells.values() for name in column)
    ]
