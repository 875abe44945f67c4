"""Carry what a patch does to one tree onto another tree, file by file."""

from dataclasses import dataclass
from posixpath import dirname
from typing import NamedTuple

from vllm_images.check.patches.reader import CachedReader
from vllm_images.patchwork.merging.aligning import likeness
from vllm_images.patchwork.merging.checks import Fault, faults_of_merging, faults_of_result
from vllm_images.patchwork.merging.deletions import moved_in_file, moved_out_of_file
from vllm_images.patchwork.merging.markers import (
    MergedText,
    changes_alone,
    clash,
    upstreams_side,
    with_markers,
)
from vllm_images.patchwork.merging.named import already
from vllm_images.patchwork.merging.overrides import overridden, undone
from vllm_images.patchwork.merging.search import ALIKE, MoveSearch, defined
from vllm_images.patchwork.merging.texts import Texts, merge_again, merge_file
from vllm_images.runtime.patching.tree import Changes, Tree, to_bytes, to_text
from vllm_images.sources.browsing import names_in, read_all


class Conflict(NamedTuple):
    path: str
    line: int  # in the result; 0 for the whole file
    reason: str


@dataclass(frozen=True)
class Carried:
    """No conflicts and no changes means that upstream has the whole patch."""

    changes: Changes  # to the new base; a file with a conflict has git's diff3 markers
    conflicts: list[Conflict]
    moves: dict[str, str]  # the new path of each file that upstream moved
    notes: list[str]
    undisputed: list[str]  # the files whose code would change even if upstream won each conflict


def carry(
    ancestor: Tree,
    changes: Changes,
    onto: Tree,
    labels: tuple[str, str, str],
    reader: CachedReader | None = None,
) -> Carried:
    """Merge a patch's changes to the ancestor into another tree.

    The labels name that tree, the ancestor and the patch in the markers.
    """
    before = read_all(ancestor, changes)
    changes = {path: content for path, content in changes.items() if content != before.get(path)}
    carrier = _Carrier(MoveSearch(ancestor, changes, onto))
    renames = _renames(before, changes)
    for path, content in sorted(changes.items()):
        if path in renames:
            carrier.rename(path, renames[path], before[path])
        elif path not in renames.values():
            carrier.change(path, before.get(path), content)
    return carrier.finished(labels, reader or CachedReader())


def as_applied(ancestor: Tree, changes: Changes, onto: Tree, result: Changes) -> Carried:
    """Hold a patch that applies to the other tree as it is to the checks of a merge."""
    search, faults = MoveSearch(ancestor, changes, onto), list[Fault]()
    for path in sorted(changes.keys() & result.keys()):
        texts = _texts(ancestor.read(path), onto.read(path), changes[path])
        text = to_text(result[path] or b"")
        faults += [*faults_of_merging(search, path, texts, text)] or undone(path, texts, text)
    return Carried(result, [Conflict(*each) for each in faults], {}, [], list(result))


def _renames(before: dict[str, bytes], changes: Changes) -> dict[str, str]:
    """Return the new path of each file that the patch itself moves."""
    added = {k: to_text(v) for k, v in changes.items() if v is not None and k not in before}
    renames = {}
    for path in (path for path, content in changes.items() if content is None):
        alike = [k for k, v in added.items() if likeness(to_text(before[path]), v) >= ALIKE]
        if len(alike) == 1:
            renames[path] = alike[0]
            del added[alike[0]]
    return renames


class _Carrier:
    def __init__(self, search: MoveSearch) -> None:
        self.search = search
        self.onto = search.onto
        self.changes = search.changes
        self.whole: Changes = {}  # files that are taken or deleted as they are
        self.merged: dict[str, MergedText] = {}
        self.sources: dict[str, Texts] = {}
        self.conflicts: list[Conflict] = []
        self.moves: dict[str, str] = {}
        self.notes: list[str] = []

    def change(self, old_path: str, old: bytes | None, patched: bytes | None) -> None:
        homes = self._homes(old_path, old, patched)
        path = homes.pop() if len(homes) == 1 else old_path
        if path != old_path:
            self.moves[old_path] = path
            self.notes.append(f"upstream moved {old_path} to {path}")
        upstream = self.onto.read(path)
        texts = _texts(old, upstream, patched)
        if upstream == old:
            self.whole[path] = patched
            if old is None and self._is_folder_gone(dirname(path)):
                reason = f"the patch adds this file to {dirname(path)}, which upstream has removed"
                self.conflicts.append(Conflict(path, 0, reason))
        elif "\0" in "".join(texts):
            self.whole[path] = patched
            if upstream != patched or homes:
                reason = "upstream changed or removed this binary file; this is the patch's version"
                self.conflicts.append(Conflict(path, 0, reason))
        elif upstream is None:
            self._gone(path, texts, homes, is_deleted=patched is None)
        elif patched is None:
            reason = "the patch deletes this file, which upstream has changed"
            self._add(path, MergedText(clash(*texts, reason)))
        else:
            self._merge(old_path, path, texts)

    def rename(self, old_path: str, path: str, old: bytes) -> None:
        patched = self.changes[path]
        here, there = self.onto.read(old_path), self.onto.read(path)
        texts = _texts(old, here if there is None else there, patched)
        if (here is None) == (there is None) or here == old or "\0" in "".join(texts):
            self.change(old_path, old, None)
            self.change(path, None, patched)
        else:
            self.whole[old_path] = None
            self._merge(old_path, path, texts)

    def _homes(self, path: str, old: bytes | None, patched: bytes | None) -> list[str]:
        """Return the places that upstream may have moved a whole file to."""
        upstream = self.onto.read(path)
        if old is None or (upstream is not None and not _is_stub(path, old, upstream)):
            return []
        if patched and _is_stub(path, old, patched):  # the patch moves it itself
            return []
        return [each for each in self.search.new_homes(path, old) if each not in self.changes]

    def _is_folder_gone(self, folder: str) -> bool:
        return bool(names_in(self.search.ancestor, folder)) and names_in(self.onto, folder) == set()

    def _gone(self, path: str, texts: Texts, homes: list[str], is_deleted: bool) -> None:
        """Carry a change to a file that upstream deleted, whose definitions may live on."""
        reason = "upstream deleted this file"
        reason += f", and may have moved it to {' or '.join(homes)}" if homes else ""
        (_, rest), *elsewhere = merge_file(self.search, path, path, texts)
        for each in [] if homes else elsewhere:
            self._add(*each)
        if homes or not (elsewhere or is_deleted):
            self._add(path, MergedText(changes_alone(texts.old, texts.patched, reason), rest.notes))
        elif rest.text.strip():
            self._add(
                path, MergedText(clash("", "", rest.text, reason) if rest.is_clean else rest.text)
            )
        elif not elsewhere:
            self.notes.append(f"{path}: {already(None)}")

    def _merge(self, old_path: str, path: str, texts: Texts) -> None:
        self.sources[path] = texts
        (_, merged), *elsewhere = merge_file(self.search, old_path, path, texts)
        if merged == MergedText(texts.upstream) and not elsewhere:
            merged = MergedText(texts.upstream, (already(None),))
        if merged.is_clean and not elsewhere:
            merged = moved_in_file(path, texts, merged)
        if merged.text == texts.upstream and not elsewhere:
            merged = overridden(path, texts) or merged
        for each in [(path, merged), *elsewhere]:
            self._add(*each)

    def _add(self, path: str, merged: MergedText) -> None:
        """Take a version of upstream's file. Moves can bring several to one path."""
        if earlier := self.merged.get(path):
            source = self.sources.get(path)
            upstream = source.upstream if source else to_text(self.onto.read(path) or b"")
            merged = merge_again(path, upstream, earlier, merged)
        self.merged[path] = merged

    def finished(self, labels: tuple[str, str, str], reader: CachedReader) -> Carried:
        result, conflicts = self._written(labels)
        if not result and not conflicts:  # the patch would be retired, so a search is worth it
            for path, texts in self.sources.items():
                self.merged.update(moved_out_of_file(self.search, path, texts))
            result, conflicts = self._written(labels)
        unsettled = {each.path for each in conflicts}
        faults = list(faults_of_result(self.search, result, unsettled, reader))
        for path in self.sources.keys() - unsettled:
            faults += faults_of_merging(
                self.search, path, self.sources[path], self.merged[path].text
            )
        notes = [f"{path}: {note}" for path, each in self.merged.items() for note in each.notes]
        conflicts += [Conflict(*each) for each in faults]
        notes = [*dict.fromkeys(self.notes + notes)]
        return Carried(result, sorted(conflicts), self.moves, notes, self._undisputed(result))

    def _undisputed(self, result: Changes) -> list[str]:
        def differs(path: str) -> bool:
            if path not in self.merged:
                return path not in (each.path for each in self.conflicts)
            upstream = to_text(self.onto.read(path) or b"")
            return _code(upstreams_side(self.merged[path].text)) != _code(upstream)

        return list(filter(differs, result))

    def _written(self, labels: tuple[str, str, str]) -> tuple[Changes, list[Conflict]]:
        result, conflicts = dict(self.whole), list(self.conflicts)
        for path, merged in self.merged.items():
            text, found = with_markers(merged.text, labels)
            result[path] = to_bytes(text)
            conflicts += [Conflict(path, *each) for each in found]
        return {k: v for k, v in sorted(result.items()) if v != self.onto.read(k)}, conflicts


def _code(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]


def _texts(*contents: bytes | None) -> Texts:
    return Texts(*(to_text(each or b"") for each in contents))


def _is_stub(path: str, old: bytes, upstream: bytes) -> bool:
    """Tell whether a module is little more than a pointer to where its definitions went."""
    if not path.endswith(".py") or 2 * len(upstream) > len(old):
        return False
    names = defined(to_text(old))
    return bool(names) and not names & defined(to_text(upstream))
