"""Take along the imports that a patch's lines need, when their function moved to another file."""

import ast
from collections.abc import Iterator, Sequence

from vllm_images.check.python.modules import absolute
from vllm_images.check.python.statements import touched
from vllm_images.patchwork.merging.following import LostDefinition
from vllm_images.patchwork.merging.imports import importing, names_of
from vllm_images.patchwork.merging.markers import MergedText
from vllm_images.patchwork.merging.search import module_of
from vllm_images.patchwork.merging.units import Unit, spliced, used_names


def companions(
    path: str, old: Unit, rest: Unit, followed: Sequence[LostDefinition]
) -> tuple[str, list[tuple[str, MergedText]]]:
    """Return the patched file less the imports that left it, and the files that gained some.

    `rest` is the patched file without the changes that were followed.
    """
    versions, taken = [], set()
    wanted: dict[str, tuple[Unit, set[str]]] = {}
    for before, patched, (place,) in followed:
        if patched and place.path != path:
            wanted.setdefault(place.path, (place.module, set()))[1].update(
                used_names(patched) - used_names(before)
            )
    for there, (module, names) in wanted.items():
        taken |= names
        lacking = names - {*touched(module.nodes[0])}
        lines = "".join(_statements(path, rest, lacking, there))
        if lines and (imports := _imports(module)):
            # The last of the first run, since later ones may follow code that needs these.
            last = next((each for each in imports if not _is_followed(module, each)), imports[-1])
            note = f"copied the imports that the patch needs from {path}"
            text = spliced(module, [(last, last.text + lines)])
            versions.append((there, MergedText(text, (note,))))
    spare = taken - used_names(rest) - {*touched(old.nodes[0])}
    trimmed = []
    for unit in _imports(rest):
        kept = [each for each in names_of(unit) if _bound(each) not in spare]
        trimmed.append((unit, (importing(unit, kept) or unit).text if kept else ""))
    return spliced(rest, trimmed), versions


def _imports(module: Unit) -> list[Unit]:
    return [each for each in module.parts if each.kind == "import"]


def _is_followed(module: Unit, unit: Unit) -> bool:
    later = (each.kind for each in module.parts if each.start > unit.start)
    return next((kind for kind in later if kind != "comment"), None) == "import"


def _bound(written: str) -> str:
    return written.split()[-1].partition(".")[0]


def _statements(path: str, module: Unit, names: set[str], there: str) -> Iterator[str]:
    itself = module_of(there)
    for unit in _imports(module):
        node = unit.nodes[0]
        for written in (each for each in names_of(unit) if _bound(each) in names):
            if isinstance(node, ast.Import):
                yield f"import {written}\n"
            elif (source := absolute(path, "." * node.level + (node.module or ""))) != itself:
                yield f"from {source} import {written}\n"
