"""Answer what the plugins beside one vLLM may change in it, or add to it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_images.accelerators import ACCELERATORS
from vllm_images.accelerators import UNKNOWN as NO_KIND
from vllm_images.check.evaluation import MISSING, UNKNOWN, lazy
from vllm_images.check.plugins.changes import Change, Changes
from vllm_images.check.plugins.reach import GENERAL, EntryPoint, module_of, reached
from vllm_images.check.problems import WARNING, Problem
from vllm_images.errors import suggestion
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.tree import Tree

_REGISTERED = re.compile(r"(?m)^@register_quantization_config\(.*\)\nclass (\w+)")


class Replacement(NamedTuple):
    module: str
    function: str
    is_property: bool
    keepers: list[str]  # the module's variables that may hold the original


class Effects(NamedTuple):
    """A change that an entry point makes as it runs can be followed. Any other is just unknown."""

    changed: Mapping[str, object]  # True or UNKNOWN, by the key of each change
    followed: dict[str, str]  # each CLASS.MEMBER, with its class as the plugin imports it
    installers: list[EntryPoint]  # that make those changes
    entries: set[str]  # that are put into one of vLLM's tables, or taken out
    is_whole: bool  # all the source could be read


@dataclass(frozen=True)
class Extensions:
    """Files are read only when a question needs them."""

    entry_points: Mapping[str, Sequence[EntryPoint]] = field(default_factory=dict)  # by package
    read: Callable[[str], dict[str, str] | None] = lambda package: None

    @classmethod
    def of(cls, plugins: Mapping[str, Sequence[str]], tree: Tree) -> "Extensions":
        declared = {name: list(map(EntryPoint.parse, each)) for name, each in plugins.items()}
        return cls(declared, functools.cache(lambda name: reached(name, declared[name], tree)))

    @property
    def packages(self) -> list[str]:
        return list(self.entry_points)

    @property
    def names(self) -> str:
        return _named(self.packages)

    def platform(self, accelerator: str | None) -> str:
        """Return the package that has this accelerator's platform, if it is among these."""
        package = import_name(ACCELERATORS.get(accelerator or "", NO_KIND).plugin)
        return package if package in self.entry_points else ""

    @lazy
    def files(self) -> dict[str, str]:
        return {k: v for package in self.packages for k, v in (self.read(package) or {}).items()}

    @lazy
    def effects(self) -> Effects:
        try:
            changes = Changes(self.files.values(), self.packages)
        except (SyntaxError, ValueError, RecursionError):
            return Effects({}, {}, [], set(), False)
        sites: dict[str, list[Change]] = {}
        entries: set[str] = set()
        for change in changes:
            entries |= change.entries
            if not change.entries:
                sites.setdefault(change.key, []).append(change)
        changed = {k: all(each.is_true for each in v) or UNKNOWN for k, v in sites.items()}
        only = [first for first, *others in sites.values() if first.owner and not others]
        followed: dict[str, str] = {}
        installers = []
        for entry in (each for declared in self.entry_points.values() for each in declared):
            run = changes.called_by(entry.function) if entry.group == GENERAL else ()
            own = {e.key: e.owner for e in only if e.function in run and not e.is_true}
            followed |= own
            installers += [entry] if own else []
        return Effects(
            changed, followed, installers, entries, None not in map(self.read, self.packages)
        )

    def changed(self, module: str, name: str) -> object:
        """Return what a plugin puts in the place of a name or a CLASS.MEMBER, or MISSING."""
        owner, _, member = name.rpartition(".")
        keys, changed = (name, member, f"{owner}.*", module), self.effects.changed
        return next((changed[each] for each in keys if each in changed), MISSING)

    def registered_classes(self, package: str) -> Iterator[tuple[str, str]]:
        """Yield the module and the name of each class that a decorator puts in vLLM's tables."""
        for path, text in (self.read(package) or {}).items():
            yield from ((module_of(path), name) for name in _REGISTERED.findall(text))

    def replacement(self, method: str) -> Replacement | None:
        """Return the function that a module puts in a CLASS.METHOD's place, if there is one."""
        pattern = re.compile(rf"\b{re.escape(method)} = (property)?\(?\s*(\w+)")
        found = [(path, m) for path, text in self.files.items() for m in pattern.finditer(text)]
        if len(found) != 1:
            return None
        path, match = found[0]
        keepers = re.findall(rf"(?m)^(\w+) = .*\b{method.rpartition('.')[2]}\b", match.string)
        return Replacement(module_of(path), match[2], bool(match[1]), keepers)

    def having(self, pattern: str) -> str:
        """Name the plugins whose source has a pattern, or cannot be read."""
        search = re.compile(pattern).search
        texts = {package: self.read(package) for package in self.packages}
        return _named(k for k, v in texts.items() if v is None or any(map(search, v.values())))

    def quoting(self, word: object) -> str:
        """Name the plugins that have this text, as one would to add something of that name."""
        spelt = re.sub(r"\\-|_", "[-_]", re.escape(str(word)))
        return self.having(rf"[\"'](--)?{spelt}[\"']|class {spelt}\b")

    def registering(self, function: str, names: Iterable[object]) -> str:
        """Name the plugins that may give one of these names to a function of vLLM's."""
        call = rf"\b{function}\(\s*(\w+ ?= ?)?+"
        for name in map(str, names):
            literal = self.having(rf"{call}[\"']{re.escape(name)}[\"']")
            if found := literal or (self.having(rf"{call}[^\"'\s)]") and self.quoting(name)):
                return found
        return ""

    def unread_keys(self, given: object, subject: str = "--additional-config") -> Iterator[Problem]:
        """Warn of each key that a platform plugin's source never names, and so cannot read."""
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in self._words and key.isidentifier():
                hint = suggestion(key, sorted(each for each in self._words if "_" in each))
                yield Problem(
                    WARNING,
                    f"{subject}.{key}",
                    f"{self.names} does not read it{hint}",
                    "unknown-key",
                )
            elif key.endswith("_config"):  # the keys of other mappings are the user's own
                yield from self.unread_keys(value, f"{subject}.{key}")

    @lazy
    def _words(self) -> set[str]:
        """Return the quoted names, and those of parameters and fields."""
        source = "\n".join(self.files.values())
        return set(re.findall(r"(?<![\w.])(\w+)(?:[\"']|: \w| ?=[^=])", source))


def _named(packages: Iterable[str]) -> str:
    names = ("a plugin patch" if each.startswith(PLUGIN_PREFIX) else each for each in packages)
    return " or ".join(dict.fromkeys(names))
