"""Present results as tables with notes, as Markdown, or as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vllm_images.catalog.accelerator import accelerator
from vllm_images.check.markdown import as_text, item, row
from vllm_images.check.notes import Note, Notes
from vllm_images.check.problems import ERROR
from vllm_images.check.ranges import Successors
from vllm_images.check.result import Result
from vllm_images.check.tables import Table, tables
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.record import explain

_CUDA_BUILD = (
    "A release's wheel is the CUDA build, and the same release for another accelerator may "
    "differ. Confirm with --against IMAGE."
)
_SCOPE = (
    "`check` covers patches, flags, vLLM's config rules and memory. Building the model and "
    "choosing its kernels are left to `vllm-images verify`"
)
_FAILURES = ("FAILS", "drifted", "blocked", ERROR)


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]  # by target, then by source
    successors: Successors = field(default_factory=dict)  # only these fold into ranges
    is_bare: bool = False  # it is about patches that have no recipe

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results)

    def tables(self) -> list[Table]:
        return tables(self.results, self.successors, self.is_bare)

    def notes(self) -> list[Note]:
        cautions = dict.fromkeys(each for result in self.results for each in _cautions(result))
        left = dict.fromkeys(subject for each in self.results for subject in each.left_to_verify)
        scope = f"{_SCOPE}, which also checks {', '.join(left)}." if left else f"{_SCOPE}."
        limit = [scope] if any(each.plan.recipe.server for each in self.results) else []
        last = (Note("note", text) for text in [*cautions, *limit * (not self.is_bare)])
        return [*Notes(self.results, self.successors, self.is_bare), *last]

    def as_json(self) -> dict[str, object]:
        return {"results": [_result_json(result) for result in self.results]}

    def as_markdown(self) -> str:
        corner = "patch" if self.is_bare else "target"
        lines = [line for table in self.tables() for line in [*_markdown(table, corner), ""]]
        return "\n".join([*lines, *(item(*note) for note in self.notes())])


def _markdown(table: Table, corner: str) -> list[str]:
    header, *rows = table
    lines = [row([corner, *map(as_text, header[1:])]), "|" + "---|" * len(header)]
    for name, *cells in rows:
        code = name.strip().replace("|", "\\|").replace("`", "'")
        first = f"&emsp;`{code}`" if name.startswith(" ") else f"**{as_text(name)}**"
        lines.append(
            row([first, *(f"**{each}**" if each in _FAILURES else each for each in cells)])
        )
    return lines


def _result_json(result: Result) -> dict[str, object]:
    patches = [
        {"name": verdict.name, "state": verdict.state}
        | ({"detail": detail} if (detail := explain(verdict, patch)) else {})
        for patch, verdict in zip(result.plan.patches, result.verdicts, strict=True)
    ]
    return {
        "target": result.plan.name,
        "profile": result.plan.recipe.profile,
        "against": result.source.label,
        "ok": result.ok,
        "verdict": result.verdict,
        "left_to_verify": list(result.left_to_verify),
        "patches": patches,
        "problems": [
            each.as_json() | {"where": str(result.origin(each))} for each in result.problems
        ],
        "notes": [*result.source.notes, *_cautions(result)],
        "memory": result.estimate and result.estimate.memory.as_json(),
    }


def _cautions(result: Result) -> Iterator[str]:
    plan, source = result.plan, result.source
    is_base = source.label == plan.base
    plugin = accelerator(plan.recipe, plan.base).plugin
    if plugin and not is_base and import_name(plugin) not in source.plugins:
        yield (
            f"The vLLM plugin {plugin} is needed to check this recipe: add --with "
            f"{plugin}==VERSION, with the version that the base has."
        )
    if source.is_release and "/vllm/vllm-openai:" not in plan.base:
        yield _CUDA_BUILD
