"""What `vllm serve` accepts, found by following its source from the `serve` command."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vllm_images.check.symbols import Hints, Symbol, Symbols

_SERVE = "vllm.entrypoints.cli.serve"
_FEWEST_FLAGS = 50  # every release has several times this; fewer means that we lost the trail
_PARSER_PACKAGES = {
    "tool-call-parser": ("vllm.tool_parsers", "vllm.entrypoints.openai.tool_parsers"),
    "reasoning-parser": ("vllm.reasoning",),
}


@dataclass
class Flag:
    takes: str  # switch (has a --no- form), set (has none), one, many, optional, unknown
    hints: Hints = field(default_factory=Hints)
    converts: bool = False  # its own function rewrites the text before any choice is compared


class Surface:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.options: dict[str, tuple[str, dict[str, Any]]] = {}
        self.complete = True  # no flag is added in a way that could not be followed
        self._visited: set[tuple[str, str]] = set()
        self._follow(_SERVE, "ServeSubcommand.subparser_init")
        self.readable = len(self.options) >= _FEWEST_FLAGS

    def flag(self, name: str) -> Flag | None:
        if name not in self.options:
            return self._inverse(name)
        module, option = self.options[name]
        hints, tweaks = Hints(), []
        if "field" in option:
            owner, field_name = option["field"]
            cls = owner if isinstance(owner, Symbol) else self.symbols.find(module, owner, "class")
            annotation = self.symbols.fields(cls).get(field_name) if cls else None
            hints = self.symbols.hints(*annotation) if annotation else Hints({"unknown"})
            tweaks = (self.symbols.outline(module) or {})["tweaks"].get(field_name, [])
        elif option.get("type") in ("int", "float", "str"):
            hints.kinds.add(option["type"])
        if "choices" in option:
            hints = self.symbols.hints(module, option["choices"])
        if "choices" in tweaks:
            (hints.items or hints).kinds.add("extended")
        converts = "type" in tweaks or option.get("type", "str") not in ("int", "float", "str")
        if {"action", "nargs"} & set(tweaks):
            return Flag("unknown", Hints(), converts)
        return Flag(_takes(option, hints), hints, converts)

    def parser_names(self, flag: str) -> list[str] | None:
        """The built-in values of a parser's flag; none if they cannot be read."""
        if flag not in _PARSER_PACKAGES:
            return None
        for package in _PARSER_PACKAGES[flag]:
            if outline := self.symbols.outline(package):
                tables = [
                    keys
                    for name, keys in outline["tables"].items()
                    if name.endswith("_TO_REGISTER")
                ]
                names: list[str] = [
                    name for keys in [*tables, outline["registered"]] for name in keys
                ]
                return names if tables else names + self._registered_by_imports(package)
        return []

    def variables(self, plugins: Iterable[str]) -> set[str] | None:
        names = {package: self._variables_of(package) for package in ("vllm", *plugins)}
        return set().union(*names.values()) if names["vllm"] else None

    def _inverse(self, name: str) -> Flag | None:
        """Some releases give each --enable-x switch a --disable-x, and the other way round."""
        verb, dash, rest = name.partition("-")
        other = {"enable": "disable", "disable": "enable"}.get(verb, "") + dash + rest
        flag = self.flag(other) if other in self.options else None
        source = self.symbols.tree.read("vllm/utils/argparse_utils.py") if flag else None
        paired = re.search(rb'"--enable-":\s*"--disable-"', source or b"")
        return Flag("set") if paired and flag and flag.takes == "switch" else None

    def _variables_of(self, package: str) -> set[str]:
        # A table of over a hundred kilobytes; its keys can be had without parsing it.
        source = self.symbols.tree.read(f"{package}/envs.py") or b""
        return {name.decode() for name in re.findall(rb"""["'](VLLM_\w+)["']\s*:""", source)}

    def _registered_by_imports(self, package: str) -> list[str]:
        definitions = (self.symbols.outline(package) or {})["definitions"].values()
        imported = {each[1] for found in definitions for each in found if each[0] == "import"}
        modules = (self.symbols.absolute(package, module) for module in sorted(imported))
        outlines = (
            self.symbols.outline(module) for module in modules if module.startswith(package)
        )
        return [name for outline in outlines if outline for name in outline["registered"]]

    def _visit(self, module: str, name: str, cls: Symbol | None) -> None:
        function = (self.symbols.outline(module) or {})["functions"].get(name)
        if function is None or function["partial"]:
            self.complete = False
        if function is None or (module, name) in self._visited:
            return
        self._visited.add((module, name))
        for option in function["options"]:
            long = (flag[2:].replace("_", "-") for flag in option["flags"] if flag[:2] == "--")
            self.options |= dict.fromkeys(long, (module, option))
        for owner_name in function["all_fields_of"]:
            owner = cls if owner_name == "cls" else self.symbols.find(module, owner_name, "class")
            self.complete &= owner is not None
            for each in self.symbols.fields(owner) if owner else ():
                self.options[each.replace("_", "-")] = (module, {"field": [owner, each]})
        for call in function["calls"]:
            if not call.startswith("current_platform."):  # a platform's flags are a plugin's matter
                self._follow(module, call)

    def _follow(self, module: str, call: str) -> None:
        if function := self.symbols.find(module, call, "function"):
            return self._visit(function.module, function.name, None)
        owner_name, _, method = call.rpartition(".")
        cls = self.symbols.find(module, owner_name, "class") if owner_name else None
        for owner in self.symbols.lineage(cls) if cls else ():
            if f"{owner.name}.{method}" in (self.symbols.outline(owner.module) or {})["functions"]:
                return self._visit(owner.module, f"{owner.name}.{method}", cls)
        self.complete = False
        return None


def _takes(option: dict[str, Any], hints: Hints) -> str:
    actions = {"BooleanOptionalAction": "switch", "store_true": "set", "store_false": "set"}
    if "action" in option:
        return actions.get(option["action"], "unknown")
    if "nargs" in option:
        return "optional" if option["nargs"] == "?" else "many"
    if "field" not in option or hints.configs:
        return "one"
    if "bool" in hints.kinds:
        return "optional" if "str" in hints.kinds else "switch"
    if "unknown" in hints.kinds and not hints.choices:
        return "unknown"
    return "many" if "list" in hints.kinds and not hints.choices else "one"
