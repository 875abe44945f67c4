"""Find the problems of a plan's server on a patched source."""

from __future__ import annotations

import gc
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vllm_images.accelerators import CHIPS, Chip
from vllm_images.cache import Cache
from vllm_images.catalog.accelerator import accelerator, chip_of
from vllm_images.catalog.process import Server
from vllm_images.check.answers import unanswered
from vllm_images.check.caching import RecordingTree
from vllm_images.check.flags.rules import broken_rules, too_few_visible
from vllm_images.check.image import missing_packages
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.plugins.reach import GENERAL, EntryPoint
from vllm_images.check.problems import (
    ERROR,
    OUR_RULES,
    SETTINGS,
    UNCHECKED,
    WARNING,
    Problem,
    softened,
)
from vllm_images.check.python.outline import make_outline
from vllm_images.check.python.outliner import Outliner
from vllm_images.errors import Unreachable
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.plan.model import Plan
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.locating.distributions import Plugins
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.model import Verdict
from vllm_images.runtime.patching.plugins import module_name
from vllm_images.runtime.patching.tree import Changes, Overlay, to_bytes
from vllm_images.sources import Source, browsing

if TYPE_CHECKING:
    from vllm_images.check.settings import SettingsChecker

_KEPT_READINGS = 3  # each of one source, as one set of patches leaves it
_Patches = Sequence[tuple[str, Changes]]  # each with its files as they were before it


@dataclass(frozen=True)
class CheckContext:
    """These serve the checks of one command."""

    outliner: Outliner = make_outline
    cache: Cache | None = None
    served: Mapping[str, Served] = field(default_factory=dict)  # by a recipe's title
    newer: Callable[[str], str] = lambda architecture: ""  # says which release first has it
    usual: set[str] = field(default_factory=set)  # the files that other sources were asked for
    readings: dict[str, _Reading] = field(default_factory=dict, init=False)  # of the last source

    def forget(self, keep: int = 0) -> None:
        """Drop what has been read, but for the readings used last."""
        old = list(self.readings)[: max(len(self.readings) - keep, 0)]
        if sum(self.readings.pop(key).checker is not None for key in old):
            gc.collect()  # what was evaluated refers to itself, and would long stay


class _Reading:
    """Plans that leave a source alike share what has been read of it."""

    def __init__(
        self,
        source: Source,
        tree: Overlay,
        patches: _Patches,
        plugins: Plugins,
        unseen: str,
        context: CheckContext,
    ) -> None:
        self.source, self.plugins, self.unseen, self.context = source, plugins, unseen, context
        self.patches = patches
        self.tree = RecordingTree(tree)
        self.checker: SettingsChecker | None = None

    def problems(self, key: str, set_up: SetUp, variables: list[str]) -> list[Problem]:
        question = repr([key, self.tree.has_package("vllm"), set_up, variables])
        if self.checker is None:
            with suppress(Unreachable):  # as the cache may yet have all that is needed
                browsing.prefetch(self.source.tree, self.context.usual.copy())
        found = self.tree.remembered(
            self.context.cache, question, lambda: self._checked().problems(set_up, variables)
        )
        self.context.usual.update(self.tree.seen if self.checker and self.source.is_release else ())
        return found

    def _checked(self) -> SettingsChecker:
        from vllm_images.check.plugins.extensions import (
            Extensions,
        )  # a warm run needs none of these
        from vllm_images.check.python.symbols import Symbols
        from vllm_images.check.settings import SettingsChecker

        if self.checker is None:
            symbols = Symbols(self.tree, self.context.outliner)
            extensions = Extensions.of(self.plugins, self.tree)
            self.checker = SettingsChecker(symbols, extensions, self.unseen, self.patches)
        return self.checker


def server_problems(
    plan: Plan,
    server: Server,
    source: Source,
    verdicts: Sequence[Verdict],
    tree: Overlay,
    context: CheckContext,
    unseen: str,
) -> Iterator[Problem]:
    if server.flags.get("omni") is True:
        yield Problem(
            UNCHECKED,
            SETTINGS,
            "with --omni, vllm-omni reads the flags, and `check` does not cover it",
            "not-followed",
        )
        return
    values, served = plan.recipe.values, context.served.get(plan.recipe.title)
    served = served or Served(ModelFacts(server.model))
    has_draft = served.draft is not None or served.model.is_speculator
    broken = list(broken_rules(server.flags, values.run, has_draft))
    kind = accelerator(plan.recipe, plan.base)
    broken += too_few_visible(server.flags, values.run, plan.env, kind)
    yield from broken
    yield from unanswered(served, server.flags)
    built_for = re.search(r"[+.](rocm|cpu)", tree.version("vllm") or "")  # as in 0.30.0+rocm700
    env = source.image.env | plan.env
    set_up = SetUp(
        server.model,
        ({"nnodes": values.run.nodes} if values.run.nodes > 1 else {})
        | server.written,  # as in `run`
        served,
        kind.kind or (built_for[1] if built_for else None),
        tuple(sorted(each for each in env.items() if each[0] not in plan.recipe.unset)),
        not (values.serve.source or (source.image.record or {}).get("source")),
        tuple(e.subject for e in broken if e.severity == ERROR and e.code not in OUR_RULES),
        tuple(values.run.host_env),
        _first_alike(chip).name if (chip := chip_of(plan.recipe, plan.base)) else None,
    )
    yield from missing_packages(plan, set_up.config, source, tree, unseen)
    for patch, verdict in zip(plan.patches, verdicts, strict=True):
        if "plugin" in patch and verdict.state == UNCHECKED:  # the real base may yet take it
            file = {f"{module_name(patch['name'])}/plugin.py": to_bytes(patch["plugin"])}
            tree = Overlay(tree.base, tree.changes | file)
    plugins = _loaded_plugins(plan, source, tree, set_up)
    patches = [(each.name, each.before) for each in verdicts if each.changes]
    states = [*patches, ("", tree.changes)]
    hashes = [(name, {k: content_hash(v) for k, v in files.items()}) for name, files in states]
    key = repr([source.label, hashes, plugins, unseen])
    if any(each.source.tree is not source.tree for each in context.readings.values()):
        context.forget()
    reading = context.readings.pop(key, None) or _Reading(
        source, tree, patches, plugins, unseen, context
    )
    context.forget(keep=_KEPT_READINGS - 1)
    context.readings[key] = reading
    problems = reading.problems(key, set_up, list(plan.env))
    if chip and plan.recipe.inherits_chip and any(e.severity == ERROR for e in problems):
        anywhere = reading.problems(key, replace(set_up, chip=None), list(plan.env))
        sure = {each.subject for each in anywhere if each.severity == ERROR}
        note = (
            f"on {chip.name}, which is inherited from a built-in recipe; set run.chip to your "
            "own chip"
        )
        problems = [e if e.subject in sure else softened(e, WARNING, note) for e in problems]
    for problem in problems:
        more = context.newer(problem.about) if problem.code == "no-model-class" else ""
        if "nnodes" in problem.subject + problem.message and "nnodes" not in server.flags:
            more += "; `run` adds --nnodes for run.nodes"
        yield problem._replace(message=problem.message + more)


def _first_alike(chip: Chip) -> Chip:
    """vLLM's rules see no other traits, so such chips share their findings."""
    traits = operator.attrgetter("kind", "architecture", "capability")
    return next(each for each in CHIPS.values() if traits(each) == traits(chip))


def _loaded_plugins(plan: Plan, source: Source, tree: Overlay, set_up: SetUp) -> Plugins:
    """Return the source's plugins and the recipe's own, less those that VLLM_PLUGINS turns off."""
    ours = [module_name(patch["name"]) for patch in plan.patches if "plugin" in patch]
    ours += (name for name in source.plugins if name.startswith(PLUGIN_PREFIX))
    plugins = source.plugins | {
        name: [f"{GENERAL} {name}={name}.plugin:register"]
        for name in ours
        if tree.read(f"{name}/plugin.py") is not None
    }
    allowed = dict(set_up.env).get("VLLM_PLUGINS")
    if allowed is None or not set_up.env_is_whole or "VLLM_PLUGINS" in set_up.host_env:
        return plugins
    kept = {
        package: [each for each in entries if EntryPoint.parse(each).name in allowed.split(",")]
        for package, entries in plugins.items()
    }
    return {
        package: entries for package, entries in kept.items() if entries or not plugins[package]
    }
