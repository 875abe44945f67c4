"""Follow the functions and classes that a patch changes to where upstream moved or renamed them."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_images.check.python.modules import absolute
from vllm_images.check.python.statements import touched
from vllm_images.check.python.syntax import dotted
from vllm_images.patchwork.merging.aligning import likeness
from vllm_images.patchwork.merging.search import ALIKE, MoveSearch, module_of
from vllm_images.patchwork.merging.units import Unit, definitions, is_class, parse
from vllm_images.runtime.patching.tree import to_text

_RENAMED = 0.8  # with no name to go by, the text must be much the same


class DefinitionPlace(NamedTuple):
    path: str
    module: Unit
    unit: Unit
    owner: str = ""  # its class

    def __str__(self) -> str:
        return f"{'.'.join(filter(None, [self.owner, self.unit.name]))} in {self.path}"


class LostDefinition(NamedTuple):
    """The patch changes or removes this definition, and upstream's file does not have it."""

    old: Unit
    patched: Unit | None
    places: list[DefinitionPlace]  # where it may have gone


class MoveFollower:
    def __init__(self, search: MoveSearch, old_path: str, path: str, upstream: Unit) -> None:
        self.search = search
        self.old_path = old_path
        self.path = path
        self.module = upstream

    def missing(self, old: Unit, upstream: Unit, patched: Unit) -> Iterator[LostDefinition]:
        """Yield what is missing from three versions of a module, or of a class in it."""
        had, theirs, ours = map(definitions, (old, upstream, patched))
        still = {each.key for each in upstream.parts}
        new = [each for key, each in theirs.items() if key not in had]
        for key, unit in had.items():
            if key in ours and ours[key].text == unit.text:
                continue
            if key not in still:
                if upstream.name:
                    places = self._in_bases(unit, ours.get(key), upstream)
                else:
                    places = self._moved(unit)
                gone = [each for each in had.values() if each.key not in still]
                places = places or [
                    DefinitionPlace(self.path, self.module, each, upstream.name)
                    for each in _renamed(unit, gone, new)
                ]
                if key not in ours:  # the patch may be moving it there too
                    places = [each for each in places if not self._is_in_patch(each)]
                yield LostDefinition(unit, ours.get(key), places)
            elif all(key in side and is_class(side[key]) for side in (had, theirs, ours)):
                yield from self.missing(unit, theirs[key], ours[key])

    def _is_in_patch(self, place: DefinitionPlace) -> bool:
        path = self.old_path if place.path == self.path else place.path
        text = to_text(self.search.changes.get(path) or b"")
        return bool(
            re.search(rf"(?m)^{place.unit.indent}(async def|def|class) {place.unit.name}\b", text)
        )

    def _defining(self, name: str, word: str) -> Iterator[tuple[DefinitionPlace, Unit | None]]:
        """Yield each definition of a name at the top of a module, and the ancestor's there."""
        for path, text in self.search.holding(self.path, f"{word} {name}").items():
            if re.search(rf"(?m)^(async )?{word} {name}\b", text) and (module := parse(text)):
                old_path = self.old_path if path == self.path else path
                before = parse(to_text(self.search.ancestor.read(old_path) or b""))
                for key, unit in definitions(module).items():
                    if unit.name == name:
                        yield (
                            DefinitionPlace(path, module, unit),
                            before and definitions(before).get(key),
                        )

    def _moved(self, unit: Unit) -> list[DefinitionPlace]:
        found = list(self._defining(unit.name, "class" if is_class(unit) else "def"))
        places = [place for place, before in found if not before and _is_alike(unit, place.unit)]
        # Where the name is a common one, only an import shows that this is not just another copy.
        used = [each for each in places if self._imports(each)]
        return used or (places if len(places) == len(found) else [])

    def _in_bases(self, unit: Unit, patched: Unit | None, owner: Unit) -> list[DefinitionPlace]:
        places = []
        # The base's other subclasses will run the patch's lines too.
        needed = _attributes(patched or unit) - _attributes(unit)
        for base in owner.nodes[0].bases:
            name = dotted(base.value if isinstance(base, ast.Subscript) else base)
            for place, before in self._defining(name, "class") if name.isidentifier() else ():
                method = definitions(place.unit).get(unit.key or "")
                is_new = not (before and unit.key in definitions(before))
                is_base = place.path == self.path or self._imports(place)
                is_able = needed <= _attributes(place.unit) | _members(place.unit)
                if method and is_new and is_base and is_able and _is_alike(unit, method):
                    places.append(DefinitionPlace(place.path, place.module, method, name))
        return places

    def _imports(self, place: DefinitionPlace) -> bool:
        """Tell whether upstream's file takes a name from that place, or from a package above."""
        there = module_of(place.path) + "."
        return any(
            there.startswith(absolute(self.path, "." * node.level + (node.module or "")) + ".")
            and any(each.name == place.unit.name for each in node.names)
            for node in ast.walk(self.module.nodes[0])
            if isinstance(node, ast.ImportFrom)
        )


def _attributes(unit: Unit) -> set[str]:
    return set(re.findall(r"\b(?:self|cls)\.(\w+)", unit.text))


def _members(owner: Unit) -> set[str]:
    return {name for each in owner.nodes[0].body for name in touched(each)}


def _is_alike(old: Unit, new: Unit) -> bool:
    return likeness(old.text, new.text) >= ALIKE


def _renamed(unit: Unit, gone: Sequence[Unit], new: Sequence[Unit]) -> list[Unit]:
    def body(each: Unit) -> str:
        return each.text.replace(each.name, "")

    return [
        each
        for each in new
        if is_class(each) == is_class(unit)
        and (score := likeness(body(unit), body(each))) >= _RENAMED
        and all(likeness(body(other), body(each)) < score for other in gone if other is not unit)
    ]
