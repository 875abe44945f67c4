"""Hold a merged result to the checks of any patch, and to what only a merge can get wrong."""

import functools
import re
from collections.abc import Collection, Iterator

from vllm_images.check.patches.findings import new_findings
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.python.statements import touched
from vllm_images.patchwork.merging.doubles import doubled
from vllm_images.patchwork.merging.search import MoveSearch, module_of
from vllm_images.patchwork.merging.texts import Texts
from vllm_images.patchwork.merging.units import Unit, parse, used_names
from vllm_images.runtime.patching.compiling import compile_error
from vllm_images.runtime.patching.tree import Changes, Overlay, to_text

Fault = tuple[str, int, str]  # a path, a line and a reason


def faults_of_merging(search: MoveSearch, path: str, texts: Texts, text: str) -> Iterator[Fault]:
    """Yield what is wrong with one merged file although neither side had it wrong."""
    if not path.endswith(".py") or text in (texts.upstream, texts.patched):
        return
    old, upstream, patched, merged = map(parse, (*texts, text))
    if not (old and upstream and patched and merged):
        return
    for line, thing in doubled(old, upstream, patched, merged):
        yield (
            path,
            line,
            f"upstream and the patch both add {thing}, so the merged file has it twice",
        )
    for name in sorted(_members(texts.old) - _members(text)):
        use = re.compile(rf"\bself\.{name}\b")
        is_upstreams = name not in _members(texts.upstream)
        remover = texts.upstream if is_upstreams else texts.patched
        used = use.search(text)
        if used and not use.search(remover) and not _is_inherited(search, path, text, name):
            who = ("upstream", "the patch") if is_upstreams else ("the patch", "upstream")
            line = text.count("\n", 0, used.start()) + 1
            yield path, line, f"{who[0]} removes self.{name}, which {who[1]} uses"
    # A patch that swaps an import has no effect on code that has left the file.
    idle = used_names(patched) - used_names(merged)
    earlier = _imports(old).keys() | _imports(upstream).keys()
    for (name, source), line in _imports(merged).items():
        if name in idle and (name, source) not in earlier:
            yield path, line, f"the patch imports {name} for code that is no longer in this file"


@functools.lru_cache(maxsize=8)
def _members(text: str) -> set[str]:
    """Return the names of a file's methods, and of the attributes that they set."""
    return {
        "".join(each)
        for each in re.findall(r"(?m)^ +(?:async )?def (\w+)|self\.(\w+)(?::.*)? = ", text)
    }


def _is_inherited(search: MoveSearch, path: str, text: str, name: str) -> bool:
    """Tell whether a module that this one may import has such a member."""
    return any(
        f"{module_of(there).rpartition('.')[2]} import" in text and name in _members(other)
        for there, other in search.holding(path, name).items()
    )


def _imports(module: Unit) -> dict[tuple[str, str], int]:
    """Return the line of each import at the top of a module, by its name and what that means."""
    nodes = (each.nodes[0] for each in module.parts if each.kind == "import")
    return {
        (each.asname or each.name, f"{getattr(node, 'module', '')}.{each.name}"): each.lineno
        for node in nodes
        for each in node.names
    }


def faults_of_result(
    search: MoveSearch, result: Changes, unsettled: Collection[str], reader: CachedReader
) -> Iterator[Fault]:
    """Yield what does not compile or resolve, unless the patch had that fault on the ancestor."""
    onto, ancestor, changes = search.onto, search.ancestor, search.changes
    settled = {path: content for path, content in result.items() if path not in unsettled}
    for path, content in list(settled.items()):
        # Where the patch's own file does not compile, it is written for a newer Python.
        errors = [
            compile_error({path: content}, {path: x}) for x in (onto.read(path), changes.get(path))
        ]
        if (error := errors[0]) and errors[1]:
            line = re.search(rf"{re.escape(path)}:(\d+): ", error)
            yield path, int(line[1]) if line else 0, error.replace(line[0], "") if line else error
            del settled[path]
    users = {each for path in settled for each in _users(search, path, settled[path])}
    paths = settled.keys() | (users - result.keys())
    # A file with markers does not parse, so it counts as having any name.
    found = new_findings(onto, Overlay(onto, result), paths, reader)
    paths = changes.keys() | users
    had = new_findings(ancestor, Overlay(ancestor, changes), paths, reader) if found else []
    known = {(each.path, each.name) for each in had}
    moved = {each.name for each in had if each.path in changes}
    for each in found:
        is_moved = each.path in result.keys() - changes.keys() and each.name in moved
        if (each.path, each.name) not in known and not is_moved:
            yield each.path, each.line, f"after the merge, {each.message}"


def _users(search: MoveSearch, path: str, content: bytes | None) -> Iterator[str]:
    """Yield upstream's modules that may use what the result removes from this one."""
    if not path.endswith(".py"):
        return
    stem = module_of(path).rpartition(".")[2]
    before, after = (parse(to_text(each or b"")) for each in (search.onto.read(path), content))
    removed = {*touched(before.nodes[0])} - {*touched(after.nodes[0])} if before and after else ()
    if removed or content is None:
        module = re.escape(stem)
        taken = "|".join(map(re.escape, removed))
        use = rf"\b{module} import (\([^)]*|.*)\b({taken})\b|\b{module}\.({taken})\b"
        use = rf"import .*\b{module}\b|\b{module} import|\b{module}," if content is None else use
        holding = search.holding(path, stem)
        yield from (each for each, text in holding.items() if re.search(use, text))
