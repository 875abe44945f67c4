"""Judge one plan against one source."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from vllm_images.cache import Cache
from vllm_images.catalog.accelerator import accelerator
from vllm_images.check.answers import unanswered
from vllm_images.check.flags.rules import broken_rules, unexpanded
from vllm_images.check.model.extensions import Extensions
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.patches.plugins import plugin_problems
from vllm_images.check.patches.reader import Reader
from vllm_images.check.patches.stack import with_findings
from vllm_images.check.paths import path_problems
from vllm_images.check.problems import ERROR, NO_CLASS, SETTINGS, UNCHECKED, WARNING, Problem
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.outliner import Outliner
from vllm_images.check.python.symbols import Symbols
from vllm_images.check.remembering import remembered
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.plan.model import Plan
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.tree import Overlay, Tree, to_text
from vllm_images.runtime.serving.argv import SPECULATIVE
from vllm_images.sources import Source


@dataclass(frozen=True)
class Result:
    plan: Plan
    source: Source
    verdicts: list[Verdict]
    problems: list[Problem]
    is_final: bool = False  # a patch fails in a way that the build's own steps would not see

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == ERROR]

    @property
    def ok(self) -> bool:
        return not self.errors and not any(verdict.failed for verdict in self.verdicts)

    @property
    def summary(self) -> str:
        """Return one word for the worst finding. Only a result with none is `ok`."""
        found = {each.state for each in self.verdicts} | {each.severity for each in self.problems}
        return next((w for w in (UNCHECKED, WARNING) if w in found), "ok") if self.ok else "FAILS"

    def origin(self, problem: Problem) -> str:
        """Return the file and line that set what a problem is about."""
        if problem.subject in self.source.plugins:
            return str(self.plan.recipe.origin.find("base").where)
        if problem.subject.startswith("serve"):
            return str(self.plan.recipe.origin.find(*re.split("[. ]", problem.subject)).where)
        name, *keys = problem.subject.removeprefix("--").split(".")
        path = ["serve", "speculative"] if name == SPECULATIVE else ["serve", "args", name]
        path = [*path, *keys] if problem.subject.startswith("--") else ["env", name]
        return str(self.plan.recipe.origin.find(*path).where)


@dataclass(frozen=True)
class Aids:
    """These serve every judgement of one command."""

    outliner: Outliner = make_outline
    cache: Cache | None = None
    served: Mapping[str, Served] = field(default_factory=dict)  # by target
    newer: Callable[[str], str] = lambda architecture: ""  # says which release first has it


class _BeforeInstall(Overlay):
    """A package that the base lacks may yet come from the recipe's `install`."""

    def has_package(self, name: str) -> bool | None:
        return self.base.has_package(name) or None


def judge_plan(plan: Plan, source: Source, aids: Aids, built: bool = False) -> Result:
    """Judge the plan. With `built`, the source is its own image, with every step done."""
    install = plan.recipe.values.install
    installs = install and install.packages and not built
    tree = _BeforeInstall(source.tree) if installs else source.tree
    applied, patched = judge_stack(plan.patches, tree, source.record)
    reader = Reader(aids.outliner, aids.cache)
    verdicts = with_findings(plan, applied, tree, reader)
    if source.doubt:
        reason = f"only running the image can show which files serve, as {source.doubt}"
        verdicts = [
            each if each.failed and source.is_only_copy else Verdict(each.name, "unchecked", reason)
            for each in verdicts
        ]
    volumes = {each.name: _volume_under(each, source) for each in verdicts}
    verdicts = [volumes[each.name] or each for each in verdicts]
    unseen = (
        f"{' or '.join(plan.needs_docker)} may add it" if plan.needs_docker and not built else ""
    )
    unseen = "another copy may serve" if source.doubt else unseen
    problems = list(_problems(plan, source, patched, aids, unseen))
    if server := plan.recipe.server:
        own_worker = "worker-cls" in server.flags
        problems += plugin_problems(source.plugins, patched, reader, unseen, own_worker)
    problems += path_problems(
        plan, source, patched, unseen if plan.needs_docker and not built else ""
    )
    is_final = any(
        new.failed and not old.failed for old, new in zip(applied, verdicts, strict=True)
    )
    return Result(plan, source, verdicts, problems, is_final or any(volumes.values()))


def _volume_under(verdict: Verdict, source: Source) -> Verdict | None:
    for path in verdict.changes:
        if volume := source.volume_over(path):
            cause = (
                f"{path} lies in the base's VOLUME {volume}, which would hide or drop the change"
            )
            return Verdict(verdict.name, "blocked", cause)
    return None


def _problems(plan: Plan, source: Source, tree: Tree, aids: Aids, unseen: str) -> Iterator[Problem]:
    server, run = plan.recipe.server, plan.recipe.values.run
    yield from unexpanded(plan.env)
    if server is None:
        return
    if server.flags.get("omni") is True:
        yield Problem(UNCHECKED, SETTINGS, "with --omni, vLLM hands them to vllm-omni")
        return
    served = aids.served.get(plan.name) or Served(ModelFacts(server.model))
    broken = list(broken_rules(server.flags, run, served.draft is not None))
    yield from broken
    yield from unanswered(served)
    set_up = SetUp(
        server.model,
        ({"nnodes": run.nodes} if run.nodes > 1 else {}) | server.flags,  # as `run` starts it
        served,
        accelerator(plan.recipe, plan.base) or _built_for(tree),
        tuple(sorted((source.env | plan.env).items())),
        not (plan.recipe.values.serve.source or (source.record or {}).get("source")),
        tuple(each.subject for each in broken if each.severity == ERROR),
    )
    plugins = [name for name in source.plugins if not name.startswith(PLUGIN_PREFIX)]
    own = "\n".join(patch["plugin"] for patch in plan.patches if "plugin" in patch)
    files = [path for name in plugins for path in source.python_files(name)]

    def judge(watched: Tree) -> list[Problem]:
        from vllm_images.check.settings import SettingsChecker  # a warm run needs none of it

        def read() -> str:
            return "\n".join(to_text(watched.read(path) or b"") for path in files)

        symbols, extensions = Symbols(watched, aids.outliner), Extensions(plugins, own, read)
        return SettingsChecker(symbols, extensions, unseen).problems(set_up, list(plan.env))

    question = repr([source.label, plan.name, tree.has_package("vllm"), set_up, own, files, unseen])
    for problem in remembered(aids.cache, question, tree, judge):
        name = re.match(f"{NO_CLASS}(\\w+)", problem.message)
        yield problem._replace(message=problem.message + (aids.newer(name[1]) if name else ""))


def _built_for(tree: Tree) -> str | None:
    """Return the accelerator that vLLM's own version names, as 0.30.0+rocm700 does."""
    found = re.search(r"[+.](rocm|cpu)", tree.version("vllm") or "")
    return found[1] if found else None
