"""A set-up is all that decides whether vLLM starts, apart from vLLM itself."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vllm_images.check.evaluation import MANY, UNKNOWN
from vllm_images.models.facts import ModelFacts, Served
from vllm_images.runtime.serving.argv import SPECULATIVE

_MOST_ITEMS = 1000
_ROPE = (
    "rope_scaling",
    "rope_parameters",
    "text_config.rope_scaling",
    "text_config.rope_parameters",
)


@dataclass(frozen=True)
class SetUp:
    model: str
    flags: Mapping[str, Any]  # JSON values
    served: Served
    accelerator: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    env_is_whole: bool = True  # nothing sets more variables at the start
    doubted: tuple[str, ...] = ()  # the subjects of flags and keys whose values count as unknown
    host_env: tuple[str, ...] = ()  # variables that each host sets for itself
    chip: str | None = None

    @property
    def speculation(self) -> Mapping[str, Any]:
        found = self.flags.get(SPECULATIVE)
        return found if isinstance(found, dict) else {}

    @property
    def config(self) -> Mapping[str, Any]:
        """Return the top of the model's config.json, with the recipe's overrides."""
        overrides = self.flags.get("hf-overrides")
        return (self.served.model.config or {}) | (overrides if isinstance(overrides, dict) else {})

    @property
    def architectures(self) -> list[str]:
        named = self.config.get("architectures")
        is_listed = isinstance(named, list) and not self.served.model.is_speculator
        return [each for each in named or () if str(each).isidentifier()] if is_listed else []

    @property
    def settings(self) -> list[str]:
        """Return the subject of each flag, key and variable of vLLM's whose value is known."""
        flags = _subjects({f"--{name}": value for name, value in self.flags.items()})
        variables = (name for name, _ in self.env if name.startswith("VLLM_"))
        doubted = tuple(f"{each}." for each in (*self.doubted, *self.host_env))
        return [each for each in (*flags, *variables) if not f"{each}.".startswith(doubted)]

    def without(self, *subjects: str) -> "SetUp":
        env = tuple(each for each in self.env if each[0] not in subjects)
        return replace(self, flags=_without(self.flags, "--", subjects), env=env)

    def doubting(self, *subjects: str) -> "SetUp":
        """Return it with unknown values for these. What is still refused is refused for any."""
        host_env = (*self.host_env, *(each for each in subjects if each.startswith("VLLM_")))
        return replace(self, doubted=(*self.doubted, *subjects), host_env=host_env)

    def configs(self) -> dict[str, object]:
        """Return each config.json by the name under which vLLM asks for it, or None."""
        # An override under one name for the scaling may or may not replace that under the other.
        is_scaled = "rope_" in str(self.flags.get("hf-overrides"))
        model, draft = _usable(self.served.model, _ROPE if is_scaled else ()), self.served.draft
        model = None if self.served.model.is_speculator else model  # it names the real model
        found = dict.fromkeys([self.model, str(self.flags.get("hf-config-path", ""))], model)
        if draft:
            config = _usable(draft)
            found[draft.name] = config if found.get(draft.name, config) == config else None
        return found


def _subjects(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _subjects({f"{name}.{key}": each for key, each in value.items()})
        yield name


def _without(values: Mapping[str, Any], prefix: str, subjects: Collection[str]) -> dict[str, Any]:
    kept = {
        key: _without(each, f"{prefix}{key}.", subjects) if isinstance(each, dict) else each
        for key, each in values.items()
        if f"{prefix}{key}" not in subjects
    }
    return {key: each for key, each in kept.items() if each != {} or values[key] == {}}


def _usable(facts: ModelFacts, unknown: Iterable[str] = ()) -> object:
    if facts.config is None:
        return None
    return _with_unknowns(_copied(facts.config), [*facts.left_out, *unknown])


def _copied(value: Any) -> Any:
    """No rule needs a list of every tensor, which is more than the evaluation can hold."""
    if isinstance(value, dict):
        is_long = len(value) > _MOST_ITEMS
        return {MANY: MANY} if is_long else {key: _copied(each) for key, each in value.items()}
    if isinstance(value, list):
        return [MANY] if len(value) > _MOST_ITEMS else list(map(_copied, value))
    return value


def _with_unknowns(config: dict[str, Any], dotted_keys: Iterable[str]) -> dict[str, Any]:
    for dotted in dotted_keys:
        *outer, last = dotted.split(".")
        holder: object = config
        for key in outer:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder[last] = UNKNOWN
    return config
