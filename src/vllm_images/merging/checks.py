"""Hold a merged result to the checks of any patch, and to what only a merge can get wrong."""

import difflib
import re
from collections.abc import Collection, Iterator

from vllm_images.check.patches.findings import new_findings
from vllm_images.check.patches.reader import Reader
from vllm_images.check.python.statements import touched
from vllm_images.merging.doubles import doubled
from vllm_images.merging.markers import Merged, clash
from vllm_images.merging.search import Search, module_of
from vllm_images.merging.texts import Texts
from vllm_images.merging.units import definitions, is_class, parse
from vllm_images.runtime.patching.compiling import compile_error
from vllm_images.runtime.patching.tree import Changes, Overlay, to_text

Fault = tuple[str, int, str]  # a path, a line and a reason


def faults_of_merging(path: str, texts: Texts, text: str) -> Iterator[Fault]:
    """Yield what is wrong with one merged file although neither side had it wrong."""
    if not path.endswith(".py") or text in (texts.upstream, texts.patched):
        return
    old, upstream, patched, merged = map(parse, (*texts, text))
    if not (old and upstream and patched and merged):
        return
    for line, thing in doubled(old, upstream, patched, merged):
        yield path, line, f"upstream and the patch both add {thing}, so it is there twice"
    classes = filter(is_class, definitions(old).values())
    for name in sorted({each.name for owner in classes for each in definitions(owner).values()}):
        mention = re.compile(rf"(def |\.){name}\b")
        is_removed = f"def {name}(" not in text and f"def {name}(" in texts.upstream
        if is_removed and not mention.search(texts.patched) and (used := mention.search(text)):
            line = text.count("\n", 0, used.start()) + 1
            yield path, line, f"the patch removes {name}, which upstream now uses"


def faults_of_result(
    search: Search, result: Changes, unsettled: Collection[str], reader: Reader
) -> Iterator[Fault]:
    """Yield what does not compile or resolve, unless the patch had that fault on the ancestor."""
    onto, ancestor, changes = search.onto, search.ancestor, search.changes
    settled = {path: content for path, content in result.items() if path not in unsettled}
    for path, content in list(settled.items()):
        if error := compile_error({path: content}, {path: onto.read(path)}):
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
    known |= {
        (path, each.name)
        for each in had
        if each.path in changes.keys() - result.keys()
        for path in result
    }
    for each in found:
        if (each.path, each.name) not in known:
            yield each.path, each.line, f"after the merge, {each.message}"


def _users(search: Search, path: str, content: bytes | None) -> Iterator[str]:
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


def doubts_of_fixed(search: Search, path: str, texts: Texts) -> Iterator[tuple[str, Merged]]:
    """Yield a file with a conflict wherever upstream may only have moved what the patch deletes."""
    if not path.endswith(".py"):
        return
    old, patched = (each.split("\n") for each in (texts.old, texts.patched))
    for tag, first, end, _, _ in difflib.SequenceMatcher(None, old, patched).get_opcodes():
        code = [each.strip() for each in old[first:end] if each.strip()[:1] not in ("", "#")]
        if tag != "delete" or not re.search(r"\w", "".join(code)):
            continue
        run = re.compile(
            "(?m)^[ \t]*" + r"(?:\s*\n\s*#.*)*\s*".join(map(re.escape, code)) + r".*\n?"
        )
        if _count(run, texts.patched) >= _count(run, texts.old):
            continue  # the patch itself only moves them
        places = (
            {path: texts.upstream}
            if _count(run, texts.upstream) > _count(run, texts.patched)
            else {}
        )
        if not places and not re.match(r"(from|import) ", code[0]):
            holding = search.holding(path, max(code, key=len))
            places = {each: text for each, text in holding.items() if run.search(text)}
            # Lines that other files had all along are too common to show a move.
            if path in places or any(
                run.search(to_text(search.ancestor.read(each) or b"")) for each in places
            ):
                continue
        for each, text in list(places.items())[:1]:
            found = list(run.finditer(text))[-1]
            reason = f"the patch deletes these lines from {path}, and upstream may have moved them"
            held = clash("\n".join(old[first:end]), found[0], "", reason)
            yield each, Merged(text[: found.start()] + held + text[found.end() :])


def _count(run: re.Pattern[str], text: str) -> int:
    return len(run.findall(text))
