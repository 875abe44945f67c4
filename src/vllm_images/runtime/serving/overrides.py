"""Lay a user's arguments over the baked command.

A flag that has nothing to do with the baked ones is passed on as it was typed. Only the others are
taken apart and merged, so that one key can change while the rest stay.
"""

from __future__ import annotations

from .argv import (
    REPEATED,
    SPECULATIVE,
    Given,
    UsageError,
    flag_name,
    json_or_text,
    serve_argv,
    split_arguments,
)
from .arity import WITHOUT_NEGATION
from .revisions import revision_flags
from .secrecy import masked, masked_values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from .revisions import Commits

_MULTIPLES = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_MULTIPLES |= {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Command:
    """Arguments beat a --config file, which beats the baked flags."""

    def __init__(
        self,
        model: str,
        baked: Mapping[str, Any],
        arguments: Sequence[str],
        read_config: Callable[[str], Mapping[str, Any]] = lambda _: {},
    ) -> None:
        self.model, given = split_arguments(arguments)
        configs = [flag for flag in given if flag.name == "config"]
        self.from_file = read_config(configs[-1].value) if configs else {}
        if any(
            "." in key and key.partition(".")[0] in (*baked, SPECULATIVE) for key in self.from_file
        ):
            # vLLM would make a whole JSON flag of such keys alone, so the file is applied here.
            given = self._as_flags(self.from_file) + [flag for flag in given if flag not in configs]
            self.from_file = {}
        self.flags = _not_set_by(self.from_file, baked)  # all of them, as JSON values
        self._baked, self._given = set(self.flags), given
        merged = {*baked, *(flag_name(flag.value)[0] for flag in given if flag.name == "unset")}
        if any(
            flag.keys and (not flag.is_dotted or "-" in flag.keys[0]) and flag.name == SPECULATIVE
            for flag in given
        ):
            merged.add(SPECULATIVE)  # by a spelling of ours, which vLLM may not know
        self._merged = {name.removeprefix("no-") for name in merged}
        self._passed = [
            flag
            for flag in given
            if flag.name.removeprefix("no-") not in {*self._merged, "model", "unset"}
        ]
        self._set: set[tuple[str, ...]] = set()
        # Single keys go last, so that they land in the final value wherever they were typed.
        for flag in sorted(given, key=lambda flag: bool(flag.keys)):
            self._take(flag)
        self.model = self.model or (None if "model" in self.from_file else model)

    def pin(self, commits: Commits) -> None:
        """Add the revisions of those of its models that have a commit."""
        read = ("model", "revision", "code-revision", "tokenizer", "tokenizer-revision")
        file = {k: self.from_file[k] for k in (*read, "hf-config-path") if k in self.from_file}
        found = revision_flags(self.model or file.get("model"), file | self.flags, commits)
        self.flags |= found
        self._merged |= found.keys()
        self._baked |= found.keys()
        self._passed = [flag for flag in self._passed if flag.name not in found]

    def argv(self, hide_secrets: bool = False) -> list[str]:
        flags = masked(self.flags) if hide_secrets else self.flags
        pending = {name: value for name, value in flags.items() if name in self._merged}
        # A baked flag keeps its place, unless its order beside an --enable-x or --disable-x counts.
        opposed = {_opposite(flag.name.removeprefix("no-")) for flag in self._passed}
        typed = {flag.name.removeprefix("no-"): flag for flag in self._given}
        late = {name for name in typed if name in opposed or name not in self._baked}
        argv = serve_argv(self.model, {k: v for k, v in pending.items() if k not in late})
        for flag in self._given:
            name = flag.name.removeprefix("no-")
            if flag in self._passed:
                argv += flag.words(masked_values(flag) if hide_secrets else flag.values)
            elif name in late and name in pending and flag is typed[name]:
                argv += serve_argv(None, {name: pending[name]})[2:]
        return argv

    def _as_flags(self, file: Mapping[str, Any]) -> list[Given]:
        kept = {name: file[name] for name in file if name != "model" or not self.model}
        return split_arguments(serve_argv(None, _sayable(kept))[2:])[1]

    def _take(self, flag: Given) -> None:
        name, values = flag.name, flag.values
        if name == "model":
            self.model = flag.value
        elif name == "unset":
            _unset(flag.value, self.flags, self.from_file)
        elif flag.keys:
            self._take_key(flag)
        elif name.startswith("no-") and not values:
            self.flags[name[3:]] = False
        elif name in REPEATED:
            self.flags[name] = [
                *(self.flags.get(name, []) if (name,) in self._set else []),
                *values,
            ]
            self._set.add((name,))
        else:
            self.flags[name] = values if len(values) > 1 else (*values, True)[0]

    def _take_key(self, flag: Given) -> None:
        path = [flag.name, *flag.keys]
        path[1] = path[1].replace("-", "_") if flag.name == SPECULATIVE else path[1]
        adds, path[-1] = path[-1].endswith("+"), path[-1].removesuffix("+")
        if flag.name not in self._merged and (flag.name, "") not in self._set:
            self.flags[flag.name] = {}  # in vLLM, single keys take the place of a whole value
        elif flag.name not in self.flags:
            self.flags[flag.name] = self.from_file.get(flag.name)
        holder = self.flags
        for key in path[:-1]:
            is_lenient = flag.name not in self._merged and not isinstance(holder.get(key), dict)
            holder[key] = {} if is_lenient else _mapping(key, holder.get(key))
            holder = holder[key]
        value = flag.value.split(",") if adds else _typed(flag.value)
        # A baked value is replaced. One that this command line gave is added to, as in vLLM.
        holder[path[-1]] = (
            _added(holder.get(path[-1]), value) if adds or tuple(path) in self._set else value
        )
        self._set |= {(flag.name, ""), *(tuple(path[:end]) for end in range(2, len(path) + 1))}


def _not_set_by(file: Mapping[str, Any], baked: Mapping[str, Any]) -> dict[str, Any]:
    flags: dict[str, Any] = {}
    for name, value in baked.items():
        if name in file and isinstance(value, bool) and file[name] is False:
            flags |= _sayable({name: False})  # some releases ignore `false` in a file
        elif name not in file and not file.get(f"no-{name}"):
            flags[name] = value
    return flags


def _opposite(name: str) -> str:
    verb, dash, rest = name.partition("-")
    return {"enable": "disable", "disable": "enable"}.get(verb, "") + dash + rest


def _sayable(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out each `false` that has no --no- form."""
    silent = [name for name in flags if name in WITHOUT_NEGATION.split() or name.startswith("no-")]
    return {
        name: value for name, value in flags.items() if value is not False or name not in silent
    }


def _typed(text: str) -> Any:
    """Return what vLLM makes of a single key's text: JSON, a size such as 80g, or the text."""
    digits, multiple = text.strip()[:-1], _MULTIPLES.get(text.strip()[-1:], 0)
    whole, dot, fraction = digits.partition(".")
    if multiple and whole.isdecimal() and not dot:
        return int(whole) * multiple
    if multiple and whole.isdecimal() and fraction.isdecimal() and text.islower():
        return int(float(digits) * multiple)
    return json_or_text(text)


def _added(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _added(earlier.get(key), value) for key, value in later.items()}
    return earlier + later if isinstance(earlier, list) and isinstance(later, list) else later


def _mapping(name: str, value: Any) -> dict[str, Any]:
    parsed = json_or_text(value) if isinstance(value, str) else {} if value is None else value
    if not isinstance(parsed, dict):
        raise UsageError(f"--{name} is not a JSON object, so it has no keys to change")
    return dict(parsed)


def _unset(spelling: str, flags: dict[str, Any], from_file: Mapping[str, Any]) -> None:
    name, keys = flag_name(spelling)
    name = name.removeprefix("no-")
    if name in from_file and name not in flags:
        raise UsageError(
            f"--unset {spelling}: the --config file sets this flag; remove it from that file"
        )
    holder, path = flags, [name, *keys]
    for key in path[:-1]:
        holder[key] = _mapping(key, holder.get(key))
        holder = holder[key]
    if holder.pop(path[-1], None) is None:
        known = ", ".join(holder) or "nothing"
        raise UsageError(
            f"--unset {spelling}: the command has no such flag or key. It has: {known}"
        )
