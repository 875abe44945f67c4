"""Judge one plan against one source."""

from collections.abc import Iterator
from dataclasses import dataclass

from vllm_images.cache import Cache
from vllm_images.check.flags.checker import Checker
from vllm_images.check.flags.rules import broken_rules, unexpanded
from vllm_images.check.flags.surface import Surface
from vllm_images.check.patches.plugins import plugin_problems
from vllm_images.check.patches.reader import Reader
from vllm_images.check.patches.stack import with_findings
from vllm_images.check.paths import path_problems
from vllm_images.check.problems import ERROR, UNCHECKED, Problem
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.outliner import Outliner
from vllm_images.check.python.symbols import Symbols
from vllm_images.plan.model import Plan
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.patching.judge import judge_stack
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.tree import Overlay, Tree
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

    def origin(self, problem: Problem) -> str:
        """Return the file and line that set what a problem is about."""
        if problem.subject in self.source.plugins:
            return str(self.plan.recipe.origin.find("base").where)
        if problem.subject.startswith("serve."):
            return str(self.plan.recipe.origin.find(*problem.subject.split(".")).where)
        name, *keys = problem.subject.removeprefix("--").split(".")
        path = ["serve", "speculative"] if name == SPECULATIVE else ["serve", "args", name]
        path = [*path, *keys] if problem.subject.startswith("--") else ["env", name]
        return str(self.plan.recipe.origin.find(*path).where)


class _BeforeInstall(Overlay):
    """A package that the base lacks may yet come from the recipe's `install`."""

    def has_package(self, name: str) -> bool | None:
        return self.base.has_package(name) or None


def judge_plan(
    plan: Plan,
    source: Source,
    outliner: Outliner = make_outline,
    built: bool = False,
    cache: Cache | None = None,
) -> Result:
    """Judge the plan. With `built`, the source is its own image, with every step done."""
    install = plan.recipe.values.install
    installs = install and install.packages and not built
    tree = _BeforeInstall(source.tree) if installs else source.tree
    applied, patched = judge_stack(plan.patches, tree, source.record)
    reader = Reader(outliner, cache)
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
    problems = list(_problems(plan, source, patched, outliner, unseen))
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


def _problems(
    plan: Plan, source: Source, tree: Tree, outliner: Outliner, unseen: str
) -> Iterator[Problem]:
    recipe = plan.recipe
    yield from unexpanded(plan.env)
    if recipe.server is None:
        return
    yield from broken_rules(recipe.server.flags, recipe.values.run)
    surface = Surface(Symbols(tree, outliner))
    if not surface.readable:
        cause = "its layout is not known" if tree.has_package("vllm") else "it does not hold vllm"
        yield Problem(UNCHECKED, "serve settings", f"cannot be read from this source: {cause}")
        return
    plugin_source = "\n".join(patch.get("plugin", "") for patch in plan.patches)
    plugins = [name for name in source.plugins if not name.startswith(PLUGIN_PREFIX)]
    checker = Checker(surface, plugins, plugin_source, unseen)
    yield from checker.flags(recipe.server.flags)
    yield from checker.variables(plan.env)
