"""Check a set-up against one vLLM's own rules and model classes."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vllm_images.check.evaluation import Class, Raised
from vllm_images.check.flags.serve_flags import ServeFlags
from vllm_images.check.model import attention, blame, controls, loading
from vllm_images.check.model.follower import Follower
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.start import FollowedStart
from vllm_images.check.model.world import PLATFORMS, VllmWorld
from vllm_images.check.plugins.extensions import Extensions
from vllm_images.check.problems import (
    ERROR,
    MODEL,
    SETTINGS,
    UNCHECKED,
    WARNING,
    Problem,
    of_entry,
    softened,
)
from vllm_images.check.python.symbols import ClassSymbol, Symbols
from vllm_images.runtime.patching.tree import Changes, Overlay

_TRANSFORMERS_MODELS = "transformers/models/auto/modeling_auto.py"
_NOT_FOLLOWED = "vllm-images cannot analyse this vLLM's start-up checks"
_LONGEST = 400  # some list every architecture that vLLM has


@dataclass
class ModelChecker:
    serve_flags: ServeFlags
    extensions: Extensions = field(default_factory=Extensions)
    patches: Sequence[tuple[str, Changes]] = ()  # each with its files as they were before it
    _followers: dict[tuple[bool, int], Follower] = field(default_factory=dict)

    def problems(self, set_up: SetUp) -> list[Problem]:
        """Return errors only for what fails on every accelerator that the recipe may be for."""
        first, *others = [set_up.accelerator] if set_up.accelerator else PLATFORMS
        problems = self._with_plugins(replace(set_up, accelerator=first))
        for other in others:
            there = replace(set_up, accelerator=other)
            if not _errors(problems) or self._follower(False).refusal(there):
                continue
            if not _errors(self._with_plugins(there)):
                note = f"on {first}, but perhaps not on {other}; set run.chip to say which you use"
                problems = [softened(each, WARNING, note) for each in problems]
        return problems

    def forbids_other_keys(self, symbol: ClassSymbol, set_up: SetUp) -> bool:
        """Tell whether a config class refuses a key that it lacks. Early releases ignore one."""
        ask = self._follower(False).ask
        cls = ask(set_up, lambda world: world.machine.find(symbol.module, symbol.name))
        options = cls.dataclass if isinstance(cls, Class) else None
        return options is None or not options["validates"] or options["extra"] == "forbid"

    def _with_plugins(self, set_up: SetUp) -> list[Problem]:
        """Check vLLM alone, and again with its plugins' changes if it finds an error."""
        problems = self._problems(set_up, False)
        if not self._has_platform(set_up):
            note = "but the platform's plugin, which was not read, may change that"
            return [softened(each, UNCHECKED, note) for each in problems]
        if not (_errors(problems) and self.extensions.names):
            return problems
        names = self.extensions.names
        if not self.extensions.effects.is_whole:
            note = f"but {names} may change that, and its source cannot be read"
            return [softened(each, UNCHECKED, note) for each in problems]
        note = f"but {names} changes that code at run time"
        if any(repr(each) in repr(set_up) for each in self.extensions.effects.entries):
            return [softened(each, WARNING, note) for each in problems]
        extended = self._problems(set_up, True)
        standing = {each.subject for each in _errors(extended)}
        doubted = {each.subject for each in extended}
        gone = [each for each in _errors(problems) if each.subject not in standing]
        # A plugin can be seen to give a class what it lacked. A rule that it replaces may yet hold.
        lifted = (
            each
            for each in gone
            if doubted & {each.subject, SETTINGS} or each.code != "missing-ability"
        )
        return extended + [softened(each, WARNING, note) for each in lifted]

    def _has_platform(self, set_up: SetUp) -> bool:
        return set_up.accelerator in PLATFORMS or bool(self.extensions.platform(set_up.accelerator))

    def _problems(self, set_up: SetUp, extended: bool) -> list[Problem]:
        follower = self._follower(extended)
        problems = follower.ask(set_up, lambda world: list(_variables(world, set_up))) or []
        set_up = set_up.doubting(*(each.subject for each in problems))
        start = follower.start(set_up)
        late = follower.ask(set_up, lambda world: self._on_loading(world, set_up, start))
        accuses = start.refusal or _errors(problems + (late or []))
        if accuses and (doubt := self._failed_control(set_up, extended)):
            return [Problem(UNCHECKED, SETTINGS, doubt, "not-followed")]
        missing = [each for each in late or () if each.code == "no-model-class"]
        for refusal, setting in blame.refusals(follower.refusal, set_up):
            if not any(each.about in refusal.error.message for each in missing):
                problem = self._refusal(set_up, refusal, setting or MODEL)
                if patch := not setting and self._patch_behind(set_up, extended):
                    key = ("patches", patch)
                    problem = of_entry(problem.severity, key, problem.message, problem.code)
                problems.append(problem)
        said = tuple(each.subject for each in problems)
        problems += (each for each in late or () if each in missing or each.subject not in said)
        if late is None or not start.is_followed:
            return [*problems, Problem(UNCHECKED, SETTINGS, _NOT_FOLLOWED, "not-followed")]
        return [
            *problems,
            *(() if start.refusal or missing else self._unjudged(set_up, start)),
        ]

    def _on_loading(self, world: VllmWorld, set_up: SetUp, start: FollowedStart) -> list[Problem]:
        missing = list(loading.unregistered(world, set_up, start))
        return [
            *(self._unregistered(set_up, start, *each) for each in missing),
            *(self._ability(set_up, e) for e in loading.lacking_abilities(world, set_up, start)),
            *loading.missing_layers(world, set_up),
            *attention.foreign_backend(world, set_up),
            *attention.unfit_block_size(world, set_up),
        ]

    def _failed_control(self, set_up: SetUp, extended: bool) -> str:
        """Return why no refusal can be trusted here, or nothing. A patch may be the cause too."""
        for undone in dict.fromkeys([0, len(self.patches)]):
            start = self._follower(extended, undone).start(controls.stock(set_up))
            if start.passes:
                return ""
        if start.refusal is None:
            return _NOT_FOLLOWED
        return (
            f"{_NOT_FOLLOWED}: the analysis fails even for a stock model with no flags, which "
            f"is a bug in vllm-images: {message(start.refusal)}"
        )

    def _patch_behind(self, set_up: SetUp, extended: bool) -> str | None:
        """Return the patch before which the model, with no settings, passes."""
        bare = set_up.without(*set_up.settings)
        for undone, (name, _) in enumerate(reversed(self.patches), 1):
            if self._follower(extended, undone).start(bare).passes:
                return name
        return None

    def _unjudged(self, set_up: SetUp, start: FollowedStart) -> Iterator[Problem]:
        """Say what a start that passed has not shown."""
        if not (has_platform := self._has_platform(set_up)):
            cause = "this platform's own start-up checks are in its plugin, and were not applied"
            yield Problem(UNCHECKED, SETTINGS, cause, "not-followed")
        configs = set_up.configs()
        if None in configs.values() or set_up.served.model.is_stated:  # which is reported already
            yield from attention.unjudged(set_up, has_backend=True)
            return
        yield from attention.unjudged(set_up, start.has_backend)
        for undone in dict.fromkeys([0, len(self.patches)]):  # as a patch may lift a rule
            refusal_of = self._follower(False, undone).refusal
            if not (parts := controls.unread_parts(refusal_of, set_up)):
                break
        if parts:
            cause = f"its config.json does not give the model's {' or '.join(parts)}"
            yield Problem(
                UNCHECKED,
                MODEL,
                f"{cause}, so the settings that depend on that were not checked",
                "not-followed",
            )
        elif start.lost_in and has_platform and not set_up.doubted:
            yield Problem(
                UNCHECKED,
                SETTINGS,
                f"{_NOT_FOLLOWED} in full, from {start.lost_in} on",
                "not-followed",
            )

    def _follower(self, extended: bool, undone: int = 0) -> Follower:
        """Return a follower of the source as it is without its last few patches."""
        if (key := (extended, undone)) not in self._followers:
            serve_flags, symbols = self.serve_flags, self.serve_flags.symbols
            if undone:
                patches = list(reversed(self.patches))[:undone]
                before = {path: old for _, files in patches for path, old in files.items()}
                serve_flags = ServeFlags(Symbols(Overlay(symbols.tree, before), symbols.outliner))
            make_world = functools.partial(
                VllmWorld, serve_flags.symbols, extensions=self.extensions, is_extended=extended
            )
            self._followers[key] = Follower(serve_flags, make_world)
        return self._followers[key]

    def _refusal(self, set_up: SetUp, refusal: Raised, subject: str) -> Problem:
        problem = Problem(ERROR, subject, message(refusal), "vllm-refuses")
        quantization = set_up.config.get("quantization_config")
        method = quantization.get("quant_method") if isinstance(quantization, dict) else None
        if str(method) not in refusal.error.message:
            return problem
        plugins = self.extensions.registering("register_quantization_config", [method])
        takes_over = (
            rf"(?s)def override_quantization_method((?!def ).)*[\"']{re.escape(str(method))}[\"']"
        )
        plugins = plugins or self.extensions.having(takes_over)
        return (
            softened(problem, UNCHECKED, f"but {plugins} may register it") if plugins else problem
        )

    def _ability(self, set_up: SetUp, problem: Problem) -> Problem:
        if plugins := self.extensions.registering("register_model", set_up.architectures):
            return softened(problem, UNCHECKED, f"but {plugins} may have its own")
        return problem

    def _unregistered(
        self, set_up: SetUp, start: FollowedStart, subject: str, name: str
    ) -> Problem:
        said = f"this vLLM does not support the architecture {name}"
        if plugins := self.extensions.quoting(name):
            return Problem(
                UNCHECKED,
                subject,
                f"{said}, but {plugins} may add it",
                "no-model-class",
                about=name,
            )
        models = self.serve_flags.symbols.tree.read(_TRANSFORMERS_MODELS)
        names = [name, str(set_up.config.get("model_type", ""))]
        is_lacking = (
            models
            and subject == MODEL
            and not set_up.served.model.is_stated
            and "auto_map" not in set_up.config
            and not any(f'"{each}"'.encode() in models for each in names)
        )
        is_refused = start.refusal and name in start.refusal.error.message
        if is_lacking or is_refused:
            return Problem(ERROR, subject, said, "no-model-class", about=name)
        maybe = ", so it starts only if Transformers can serve the model"
        return Problem(WARNING, subject, said + maybe, "no-model-class", about=name)


def _variables(world: VllmWorld, set_up: SetUp) -> Iterator[Problem]:
    def refusal(of: SetUp, name: str) -> Raised | None:
        try:
            world.begin(of).find("vllm.envs", name)
        except Raised as error:
            return error
        return None

    for name, value in set_up.env:
        error = refusal(set_up, name) if name.startswith("VLLM_") else None
        if error and not refusal(set_up.without(name), name):
            yield Problem(ERROR, name, f"vLLM cannot use {value!r}: {message(error)}", "variable")


def _errors(problems: list[Problem]) -> list[Problem]:
    return [each for each in problems if each.severity == ERROR]


def message(refusal: Raised) -> str:
    text = " ".join(refusal.error.message.encode(errors="replace").decode().split())
    text = text if len(text) <= _LONGEST else f"{text[:_LONGEST].rpartition(' ')[0]} …"
    if _is_of_draft(refusal):
        text = f"for the draft model: {text}"
    return f"{text} ({refusal.place})" if refusal.place else text


def _is_of_draft(refusal: Raised) -> bool:
    """Tell whether a check that speaks of "this model" was made of the draft."""
    owners = [name.partition(".")[0] for name in refusal.callers]
    return "SpeculativeConfig" in owners and "ModelConfig" in owners
