"""Carry what a patch does to one tree onto another tree, file by file."""

from dataclasses import dataclass
from posixpath import dirname
from typing import NamedTuple

from vllm_images.check.patches.reader import Reader
from vllm_images.merging.aligning import likeness
from vllm_images.merging.checks import doubts_of_fixed, faults_of_merging, faults_of_result
from vllm_images.merging.markers import Merged, changes_alone, clash, with_markers
from vllm_images.merging.search import ALIKE, Search, defined
from vllm_images.merging.texts import Texts, merge_again, merge_file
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


def carry(
    ancestor: Tree,
    changes: Changes,
    onto: Tree,
    labels: tuple[str, str, str],
    reader: Reader | None = None,
) -> Carried:
    """Merge a patch's changes to the ancestor into another tree.

    The labels name that tree, the ancestor and the patch in the markers.
    """
    before = read_all(ancestor, changes)
    changes = {path: content for path, content in changes.items() if content != before.get(path)}
    carrier = _Carrier(Search(ancestor, changes, onto))
    renames = _renames(before, changes)
    for path, content in sorted(changes.items()):
        if path in renames:
            carrier.rename(path, renames[path], before[path])
        elif path not in renames.values():
            carrier.change(path, before.get(path), content)
    return carrier.finished(labels, reader or Reader())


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
    def __init__(self, search: Search) -> None:
        self.search = search
        self.onto = search.onto
        self.changes = search.changes
        self.whole: Changes = {}  # files that are taken or deleted as they are
        self.merged: dict[str, Merged] = {}
        self.sources: dict[str, Texts] = {}
        self.conflicts: list[Conflict] = []
        self.moves: dict[str, str] = {}
        self.notes: list[str] = []

    def change(self, old_path: str, old: bytes | None, patched: bytes | None) -> None:
        path, upstream, homes = self._locate(old_path, old, patched)
        if upstream == old:
            self.whole[path] = patched
            folder = dirname(path)
            if (
                old is None
                and names_in(self.search.ancestor, folder)
                and not names_in(self.onto, folder)
            ):
                reason = f"the patch adds this file to {folder}, which upstream no longer has"
                self._merged(path, Merged(clash("", "", to_text(patched or b""), reason)))
        elif upstream == patched and not homes and (upstream is None or b"\0" in upstream):
            self.notes.append(f"{path}: upstream already has the patch's change")
            self.sources[path] = Texts(*(to_text(each or b"") for each in (old, upstream, patched)))
        elif any(b"\0" in (each or b"") for each in (old, upstream, patched)):
            self.whole[path] = patched
            reason = "upstream changed or removed this binary file; this is the patch's version"
            self.conflicts.append(Conflict(path, 0, reason))
        else:
            texts = Texts(*(to_text(each or b"") for each in (old, upstream, patched)))
            if upstream is None:
                self._gone(path, texts, homes, is_deleted=patched is None)
            elif patched is None:
                reason = "the patch deletes this file, which upstream has changed"
                self._merged(path, Merged(clash(*texts, reason)))
            else:
                self._merge(old_path, path, texts)

    def rename(self, old_path: str, new_path: str, old: bytes) -> None:
        patched = self.changes[new_path]
        path, upstream, _ = self._locate(old_path, old, patched, new_path)
        if upstream is None or (path != new_path and self.onto.read(new_path) is not None):
            self.change(old_path, old, None)
            self.change(new_path, None, patched)
            return
        self.change(old_path, old, patched) if path != new_path else self._merge(
            old_path, path, Texts(*(to_text(each or b"") for each in (old, upstream, patched)))
        )
        if path != new_path:
            self.whole[new_path] = self.whole.get(path, upstream)
            self.whole[path] = None
            if path in self.merged:
                self.merged[new_path] = self.merged.pop(path)
            if path in self.sources:
                self.sources[new_path] = self.sources.pop(path)

    def _locate(
        self, path: str, old: bytes | None, patched: bytes | None, likely: str = ""
    ) -> tuple[str, bytes | None, list[str]]:
        """Return where upstream has a file and its content, or else the places that it may be."""
        upstream = self.onto.read(path)
        if old is None or (
            upstream is not None and (upstream == patched or not _is_stub(path, old, upstream))
        ):
            return path, upstream, []
        homes = self.search.new_homes(path, old)
        if likely and upstream is None and self.onto.read(likely) is not None:
            homes = [likely]
        homes = [each for each in homes if each == likely or each not in self.changes]
        if len(homes) != 1:
            return path, upstream, homes
        if self.moves.get(path) != homes[0]:
            self.moves[path] = homes[0]
            self.notes.append(f"upstream moved {path} to {homes[0]}")
        return homes[0], self.onto.read(homes[0]), []

    def _gone(self, path: str, texts: Texts, homes: list[str], is_deleted: bool) -> None:
        """Carry a change to a file that upstream deleted, whose definitions may live on."""
        if not homes and not is_deleted:
            (_, rest), *elsewhere = merge_file(self.search, path, path, texts)
            if elsewhere and not rest.text.strip():
                for each in elsewhere:
                    self._merged(*each)
                return
        reason = "upstream deleted this file"
        reason += f", and may have moved it to {' or '.join(homes)}" if homes else ""
        self._merged(path, Merged(changes_alone(texts.old, texts.patched, reason)))

    def _merge(self, old_path: str, path: str, texts: Texts) -> None:
        self.sources[path] = texts
        versions = merge_file(self.search, old_path, path, texts)
        if versions == [(path, Merged(texts.upstream))]:
            self.notes.append(f"{path}: upstream already has the patch's change")
        for each in versions:
            self._merged(*each)

    def _merged(self, path: str, merged: Merged) -> None:
        upstream = to_text(self.onto.read(path) or b"")
        if self.whole.get(path) is not None and upstream:
            self.merged[path] = Merged(to_text(self.whole.pop(path) or b""))
        earlier = self.merged.get(path)
        self.merged[path] = merge_again(path, upstream, earlier, merged) if earlier else merged

    def finished(self, labels: tuple[str, str, str], reader: Reader) -> Carried:
        result, conflicts = self._written(labels)
        if not result and not conflicts:
            for path, texts in self.sources.items():
                self.merged.update(doubts_of_fixed(self.search, path, texts))
            result, conflicts = self._written(labels)
        unsettled = {each.path for each in conflicts}
        faults = list(faults_of_result(self.search, result, unsettled, reader))
        for path in (self.sources.keys() & self.merged.keys()) - unsettled:
            faults += faults_of_merging(path, self.sources[path], self.merged[path].text)
        notes = [f"{path}: {note}" for path, each in self.merged.items() for note in each.notes]
        conflicts += [Conflict(*each) for each in faults]
        return Carried(result, sorted(conflicts), self.moves, [*dict.fromkeys(self.notes + notes)])

    def _written(self, labels: tuple[str, str, str]) -> tuple[Changes, list[Conflict]]:
        result, conflicts = dict(self.whole), list(self.conflicts)
        for path, merged in self.merged.items():
            text, found = with_markers(merged.text, labels)
            result[path] = to_bytes(text)
            conflicts += [Conflict(path, *each) for each in found]
        return {k: v for k, v in sorted(result.items()) if v != self.onto.read(k)}, conflicts


def _is_stub(path: str, old: bytes, upstream: bytes) -> bool:
    """Tell whether a module is little more than a pointer to where its definitions went."""
    if not path.endswith(".py") or 2 * len(upstream) > len(old):
        return False
    names = defined(to_text(old))
    return bool(names) and not names & defined(to_text(upstream))
