"""Judge a set-up against one vLLM's own rules and model classes."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from vllm_images.check.evaluation.classes import Class
from vllm_images.check.evaluation.room import with_room
from vllm_images.check.evaluation.values import Raised
from vllm_images.check.flags.surface import Surface
from vllm_images.check.model import loading, wording
from vllm_images.check.model.extensions import Extensions
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.start import Start, follow_start
from vllm_images.check.model.world import PLATFORMS, World
from vllm_images.check.problems import (
    ERROR,
    NO_CLASS,
    SETTINGS,
    UNCHECKED,
    WARNING,
    Problem,
    softened,
)
from vllm_images.check.python.symbols import ClassSymbol
from vllm_images.errors import Failure

_TRANSFORMERS_MODELS = "transformers/models/auto/modeling_auto.py"
_NOT_FOLLOWED = Problem(UNCHECKED, SETTINGS, "this vLLM's own checks could not be followed")


@dataclass
class ModelChecker:
    surface: Surface
    extensions: Extensions = field(default_factory=Extensions)
    _worlds: dict[tuple[str | None, bool], World] = field(default_factory=dict)

    def problems(self, set_up: SetUp) -> list[Problem]:
        """Return errors only for what fails on every accelerator that the recipe may be for."""
        first, *others = [set_up.accelerator] if set_up.accelerator else PLATFORMS
        problems = self._with_plugins(dataclasses.replace(set_up, accelerator=first))
        for other in others:
            if not _errors(problems):
                break
            if not _errors(self._with_plugins(dataclasses.replace(set_up, accelerator=other))):
                note = f"on {first}, but perhaps not on {other}; the recipe's `run` names neither"
                problems = [softened(each, WARNING, note) for each in problems]
        return problems

    def forbids_other_keys(self, symbol: ClassSymbol) -> bool:
        """Tell whether a config class refuses a key that it lacks. Early releases ignore one."""
        try:
            cls = self._world(None, False).machine.find(symbol.module, symbol.name)
        except SyntaxError:  # a function's body is parsed only when it is entered
            cls = None
        options = cls.dataclass if isinstance(cls, Class) else None
        return options is None or not options["validates"] or options["extra"] == "forbid"

    def _with_plugins(self, set_up: SetUp) -> list[Problem]:
        """Judge vLLM alone, and again with its plugins' changes if it finds an error."""
        problems = self._problems(set_up, False)
        if not (_errors(problems) and self.extensions.names):
            return problems
        extended = self._problems(set_up, True)
        kept = {each.subject for each in extended}
        # What a class lacked, a plugin has given it. A rule that it replaces may yet hold.
        gone = (each for each in _errors(problems) if each.subject not in kept)
        lifted = [each for each in gone if not each.message.startswith(loading.LACKS)]
        note = f"but {self.extensions.names} changes that code at run time"
        return extended + [softened(each, WARNING, note) for each in lifted]

    def _problems(self, set_up: SetUp, extended: bool) -> list[Problem]:
        world = self._world(set_up.accelerator, extended)
        world.begin(set_up)
        try:
            problems = list(_variables(world, set_up))
            start = with_room(lambda: follow_start(world, self.surface, set_up))
            abilities = list(loading.lacking_abilities(world, set_up, start.config))
            missing = list(loading.unregistered(world, set_up))
            is_said = _is_said(start.refusal, problems, missing)
            problems += [self._unregistered(set_up, start, *each) for each in missing]
            if start.refusal and not is_said:
                problems.append(self._refusal(set_up, start.refusal))
            subjects = {each.subject for each in problems}
            problems += [self._ability(set_up, e) for e in abilities if e.subject not in subjects]
        except (Failure, OSError):
            raise
        except Exception:  # a source that is beyond the evaluation must not stop a build
            return [_NOT_FOLLOWED]
        unfollowed = [] if start.is_followed else [_NOT_FOLLOWED]
        return [*problems, *loading.missing_layers(world, set_up), *unfollowed]

    def _world(self, accelerator: str | None, extended: bool) -> World:
        if (accelerator, extended) not in self._worlds:
            changed = (self.extensions if extended else Extensions()).changed
            self._worlds[accelerator, extended] = World(self.surface.symbols, accelerator, changed)
        return self._worlds[accelerator, extended]

    def _refusal(self, set_up: SetUp, refusal: Raised) -> Problem:
        problem = Problem(ERROR, wording.subject(refusal, set_up), wording.message(refusal))
        quantization = set_up.config.get("quantization_config")
        method = quantization.get("quant_method") if isinstance(quantization, dict) else None
        if str(method) in refusal.error.message and self.extensions.quotes(method):
            return softened(problem, UNCHECKED, f"but {self.extensions.names} may register it")
        return problem

    def _ability(self, set_up: SetUp, problem: Problem) -> Problem:
        if set_up.accelerator not in PLATFORMS and not self.extensions.packages:
            return softened(problem, UNCHECKED, "but its platform's plugin, not here, may add it")
        if problem.severity == ERROR and self.extensions.registers(set_up.architectures):
            return softened(problem, UNCHECKED, f"but {self.extensions.names} may have its own")
        return problem

    def _unregistered(self, set_up: SetUp, start: Start, subject: str, name: str) -> Problem:
        said = NO_CLASS + name
        if self.extensions.quotes(name):
            return Problem(UNCHECKED, subject, f"{said}, but {self.extensions.names} may add one")
        models = self.surface.symbols.tree.read(_TRANSFORMERS_MODELS)
        names = [name, str(set_up.config.get("model_type", ""))]
        is_lacking = (
            models
            and subject == wording.MODEL
            and not set_up.served.model.is_stated
            and "auto_map" not in set_up.config
            and not any(f'"{each}"'.encode() in models for each in names)
        )
        is_refused = start.refusal and name in start.refusal.error.message
        if is_lacking or is_refused:
            return Problem(ERROR, subject, said)
        maybe = ", so it starts only if Transformers can serve the model"
        return Problem(WARNING, subject, said + maybe)


def _variables(world: World, set_up: SetUp) -> Iterator[Problem]:
    for name, value in set_up.env:
        try:
            if name.startswith("VLLM_"):
                world.machine.find("vllm.envs", name)
        except Raised as refusal:
            yield Problem(ERROR, name, f"vLLM cannot use {value!r}: {wording.message(refusal)}")


def _is_said(refusal: Raised | None, said: list[Problem], missing: list[tuple[str, str]]) -> bool:
    """Tell whether the start only stumbled on a bad variable, or on a missing architecture."""
    text = wording.message(refusal) if refusal else ""
    return any(e.message.endswith(text) for e in said) or any(name in text for _, name in missing)


def _errors(problems: list[Problem]) -> list[Problem]:
    return [each for each in problems if each.severity == ERROR]
