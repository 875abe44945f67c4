"""Compare each flag, key and variable with what one vLLM accepts."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from vllm_images.accelerators import NPU
from vllm_images.check.flags.serve_flags import Flag, ServeFlags
from vllm_images.check.plugins.extensions import Extensions
from vllm_images.check.problems import ERROR, UNCHECKED, WARNING, Code, Problem
from vllm_images.check.python.symbols import ClassSymbol, Hints
from vllm_images.errors import nearest, suggestion
from vllm_images.runtime.serving.argv import ALIASES, SPECULATIVE

_TYPO = 0.75  # this alike to a known name, and it is a slip rather than something new
PARSER_PLUGIN_FLAGS = {
    "tool-call-parser": "tool-parser-plugin",
    "reasoning-parser": "reasoning-parser-plugin",
}
_WITH_UNIT = re.compile(r"[0-9.]+[kKmMgGtT]")
_SIZE = re.compile(rf"[-+]?[0-9_]+|{_WITH_UNIT.pattern}|auto|None")


@dataclass
class Checker:
    serve_flags: ServeFlags
    plugins: Extensions
    unseen: str = ""  # why the source may change in ways that could not be read
    forbids_other_keys: Callable[[ClassSymbol], bool] = lambda cls: True
    followed: Collection[str] = ()  # the subjects whose choices vLLM's own code will check

    def flags(self, flags: Mapping[str, object]) -> Iterator[Problem]:
        for name, value in flags.items():
            if flag := self.serve_flags.flag(name):
                yield from self._flag(name, flag, value, flags)
            else:
                yield self._unknown_flag(name)

    def variables(self, names: Iterable[str]) -> Iterator[Problem]:
        ours = [name for name in names if name.startswith("VLLM_")]
        known = self.serve_flags.variables(self.plugins.packages) if ours else set()
        for name in ours:
            if known is None:
                yield Problem(
                    UNCHECKED,
                    name,
                    "cannot find the list of environment variables in this vLLM's source",
                    "not-followed",
                )
            elif name in known or self.plugins.quoting(name):
                continue
            elif name.startswith("VLLM_ASCEND_") and not self.plugins.platform(NPU.kind):
                yield Problem(
                    UNCHECKED,
                    name,
                    f"only {NPU.plugin} reads this variable, and this vLLM does not have that "
                    "plugin",
                    "variable",
                )
            else:
                near = nearest(name, known, 0.85)
                hint = f"; did you mean {near}?" if near else ""
                yield Problem(
                    WARNING, name, f"this vLLM does not read this variable{hint}", "variable"
                )

    def connector(self, flags: Mapping[str, object]) -> Iterator[Problem]:
        given = flags.get("kv-transfer-config")
        if not isinstance(given, dict) or given.get("kv_connector_module_path"):
            return
        name, known = given.get("kv_connector"), self.serve_flags.connectors()
        if isinstance(name, str) and known and name not in known and not self.plugins.quoting(name):
            message = f"no connector named {name}{suggestion(name, known)}"
            yield self._refusal("unknown-name", "--kv-transfer-config.kv_connector", message)

    def _unknown_flag(self, name: str) -> Problem:
        subject, known = f"--{name}", [f"--{each}" for each in self.serve_flags.options]
        longer = [flag for flag in known if flag.startswith(subject)]
        if len(longer) == 1:
            return Problem(
                WARNING,
                subject,
                f"this vLLM accepts it only as an abbreviation; write {longer[0]}",
                "abbreviated-flag",
            )
        message = f"no such flag{suggestion(subject, known)}"
        if f"-{name}" in ALIASES:
            message = f"no such flag; did you mean -{name}, which is --{ALIASES[f'-{name}']}?"
        if not self.serve_flags.complete:
            return Problem(
                UNCHECKED,
                subject,
                f"{message} (some of this vLLM's flags could not be read, so it may exist)",
                "unknown-flag",
            )
        return self._refusal("unknown-flag", subject, message, name)

    def _flag(
        self, name: str, flag: Flag, value: object, flags: Mapping[str, object]
    ) -> Iterator[Problem]:
        subject = f"--{name}"
        if complaint := _shape_complaint(name, flag, value):
            yield self._refusal("bad-value", subject, complaint)
        elif (parsers := self.serve_flags.parser_names(name)) is not None:
            if value in parsers or (flag.converts and str(value).lower() in ("", "none")):
                return
            message = f"no parser named {value}{suggestion(str(value), parsers)}"
            if not parsers:
                yield Problem(
                    UNCHECKED,
                    subject,
                    "cannot find the parser names in this vLLM's source",
                    "not-followed",
                )
            elif PARSER_PLUGIN_FLAGS[name] in flags:
                yield Problem(
                    UNCHECKED,
                    subject,
                    f"{value} is not built in, so the parser plugin must provide it",
                    "parser-plugin",
                )
            else:
                yield self._refusal("unknown-name", subject, message, str(value))
        elif name == SPECULATIVE and not flag.hints.configs:
            yield Problem(
                UNCHECKED,
                subject,
                "cannot find the keys of --speculative-config in this vLLM's source",
                "not-followed",
            )
        elif not isinstance(value, bool):
            yield from self._value(subject, flag.hints, value, flag.converts, is_flag=True)

    def _value(
        self, subject: str, hints: Hints, value: object, converts: bool, is_flag: bool = False
    ) -> Iterator[Problem]:
        if isinstance(value, dict):
            if len(hints.configs) == 1 and not hints.kinds & {"dict", "unknown"}:
                yield from self._keys(subject, hints.configs[0], value)
        elif hints.items and not hints.choices:
            for item in value if isinstance(value, list) else [value]:
                yield from self._value(subject, hints.items, item, converts, is_flag)
        elif (hints.choices or hints.members) and (is_flag or isinstance(value, str)):
            yield from self._choice(subject, hints, str(value), converts)
        elif is_flag and not converts and (wanted := _number_wanted(hints, value)):
            yield self._refusal("bad-value", subject, f"takes {wanted}, not {value}")

    def _keys(
        self, subject: str, cls: ClassSymbol, given: Mapping[str, object]
    ) -> Iterator[Problem]:
        fields = self.serve_flags.symbols.fields(cls)
        for key, value in given.items():
            if key not in fields:
                message = f"{cls.name} has no such key{suggestion(key, fields)}"
                if self.forbids_other_keys(cls):
                    yield self._refusal("unknown-key", f"{subject}.{key}", message, key)
                else:
                    yield Problem(
                        WARNING,
                        f"{subject}.{key}",
                        f"this vLLM ignores it: {message}",
                        "unknown-key",
                    )
            elif isinstance(value, str | dict):
                hints = self.serve_flags.symbols.hints(*fields[key])
                # A validator may rewrite any other key's text before pydantic compares it.
                yield from self._value(f"{subject}.{key}", hints, value, converts=key != "method")

    def _choice(self, subject: str, hints: Hints, value: str, converts: bool) -> Iterator[Problem]:
        known = hints.choices + hints.members
        loose = {_loosely(each) for each in (known if converts else hints.members)}
        if (
            value in known
            or _loosely(value) in loose
            or (value == "None" and "None" in hints.kinds)
        ):
            return
        if (value.isdigit() and "int" in hints.kinds) or (hints.members and value == "auto"):
            return
        message = (
            f"{value} is not a choice{suggestion(value, known) or '; one of ' + ', '.join(known)}"
        )
        is_typo = nearest(value, known, _TYPO) is not None
        is_open = bool(hints.members or hints.kinds & {"str", "unknown", "extended"})
        # Only a plugin or a class's path adds a speculative method, whatever its annotation says.
        is_method = subject == f"--{SPECULATIVE}.method" and "." not in value
        if is_open and subject in self.followed and not is_typo:
            return
        if is_open and not is_method and (not is_typo or "," in value):
            yield Problem(
                UNCHECKED,
                subject,
                f"{value} is not built in; a plugin may register it",
                "unknown-name",
            )
        else:
            yield self._refusal("unknown-name", subject, message, value)

    def _refusal(self, code: Code, subject: str, message: str, name: str = "") -> Problem:
        """Return an error, unless unread code may fix it, or a plugin has the unknown name."""
        if self.unseen:
            return Problem(UNCHECKED, subject, f"{message} ({self.unseen})", code)
        if plugins := name and self.plugins.quoting(name):
            return Problem(
                UNCHECKED, subject, f"{name} is not built in; {plugins} may register it", code
            )
        return Problem(ERROR, subject, message, code)


def _shape_complaint(name: str, flag: Flag, value: object) -> str | None:
    if value is False and flag.takes not in ("switch", "unknown"):
        return f"there is no --no-{name}; use `null` to leave the flag out"
    if value is True and flag.takes in ("one", "many"):
        return "needs a value, not `true`"
    if not isinstance(value, bool) and flag.takes in ("switch", "set"):
        return f"takes no value; write `true` or `false`, not {value!r}"
    if isinstance(value, list) and len(value) > 1 and flag.takes == "one" and not flag.converts:
        return "takes one value, not a list"
    if flag.hints.kinds - {"None"} == {"int"} and not flag.converts and isinstance(value, str):
        is_refused = not flag.takes_units if _WITH_UNIT.fullmatch(value) else False
        if is_refused or (value == "auto" and not flag.takes_auto):
            return f"takes a plain whole number on this vLLM, not {value}"
    takes_json = flag.hints.configs or "dict" in flag.hints.kinds
    if takes_json and flag.hints.kinds <= {"dict", "None"} and _is_no_json(value):
        return f"takes JSON, such as {{key: value}} in a recipe, not {value}"
    return None


def _is_no_json(value: object) -> bool:
    if not isinstance(value, str) or value in ("", "None"):
        return False
    try:
        json.loads(value)
    except (ValueError, RecursionError):
        return True
    return False


def _number_wanted(hints: Hints, value: object) -> str | None:
    kinds = hints.kinds - {"None"}
    if kinds == {"int"} and not _SIZE.fullmatch(str(value)):
        return "a whole number"
    if kinds == {"float"} and not re.fullmatch(r"[-+0-9._eE]+|inf|None", str(value)):
        return "a number"
    return None


def _loosely(text: str) -> str:
    return text.lower().replace("-", "_")
