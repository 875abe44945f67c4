"""Find what plugins change in vLLM at run time, from the assignments in their source."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from vllm_images.check.evaluation import MISSING, UNKNOWN, lazy

_ASSIGNMENT = re.compile(
    r"^[ \t]*(?:[\w.]+\.)?(\w+)\.(\w+)[ \t]*=[ \t]*(True\b)?"
    r"|setattr\(\s*(?:[\w.]+\.)?(\w+),\s*[\"'](\w+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Extensions:
    packages: Sequence[str] = ()  # installed ones, such as vllm_ascend
    own_source: str = ""  # of the recipe's plugin patches
    read: Callable[[], str] = lambda: ""  # the packages' source, which only a finding needs

    @property
    def names(self) -> str:
        return " or ".join([*self.packages, *(["a plugin patch"] if self.own_source else [])])

    @lazy
    def source(self) -> str:
        return f"{self.own_source}\n{self.read()}"

    @lazy
    def _assigned(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for match in _ASSIGNMENT.finditer(self.source):
            owner, name = match[1] or match[4], match[2] or match[5]
            if owner != "self":
                # What is not a class's is taken for any module's, as those go by many names.
                key = f"{owner}.{name}" if owner.lstrip("_")[:1].isupper() else name
                found[key] = True if match[3] and key not in found else UNKNOWN
        return found

    def changed(self, name: str) -> object:
        """Return what a plugin puts in the place of a name or a CLASS.MEMBER, or MISSING."""
        return self._assigned.get(name, MISSING)

    def registers(self, architectures: Iterable[str]) -> bool:
        """Tell whether a plugin puts a class of its own in the registry for one of these."""
        return any(f'"{name}"' in self._registered for name in architectures)

    @lazy
    def _registered(self) -> str:
        return " ".join(re.findall(r"register_model\(\s*(\S+)", self.source)).replace("'", '"')

    def quotes(self, word: object) -> bool:
        """Tell whether a plugin has this text, as it would to register something of that name."""
        return isinstance(word, str) and any(f"{q}{word}{q}" in self.source for q in "\"'")
