"""Merge one file's text: by git where that holds, and otherwise by definitions and statements."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from vllm_images.patchwork.merging.companions import companions
from vllm_images.patchwork.merging.doubles import doubled
from vllm_images.patchwork.merging.following import LostDefinition, MoveFollower
from vllm_images.patchwork.merging.lines import merge_lines
from vllm_images.patchwork.merging.markers import MergedText, clash
from vllm_images.patchwork.merging.search import MoveSearch
from vllm_images.patchwork.merging.syntax import merge_units
from vllm_images.patchwork.merging.units import Unit, is_class, parse, spliced

# A path, and upstream's file there with a part of the patch merged in.
Version = tuple[str, MergedText]


class Texts(NamedTuple):
    old: str
    upstream: str
    patched: str


def merge_file(search: MoveSearch, old_path: str, path: str, texts: Texts) -> list[Version]:
    """Return the file at its path, and then any file that a part of the change moved to."""
    by_git = merge_lines(*texts)
    if texts.old == texts.upstream:
        return [(path, by_git)]
    if not by_git.is_clean and any("\r\n" in each for each in texts):
        return _with_plain_ends(search, old_path, path, texts) or [(path, by_git)]
    old, upstream, patched = (_module(path, each) for each in texts)
    if not (old and upstream and patched):
        return [(path, by_git)]
    missing = list(MoveFollower(search, old_path, path, upstream).missing(old, upstream, patched))
    if by_git.is_clean:
        result = _module(path, by_git.text)
        has_left = any(place.path != path for each in missing for place in each.places)
        if not result or not (has_left or _is_suspect(old, upstream, patched, result)):
            return [(path, by_git._replace(notes=tuple(map(_followed, _with_one_place(missing)))))]
    (_, merged), *elsewhere = _by_syntax(path, missing, old, upstream, patched)
    if not texts.old and merged.text != upstream.text:  # two new files are not one file's halves
        return [(path, by_git)]
    had, theirs, ours = (each.endswith("\n") or not each for each in texts)
    if merged.is_clean and not (ours if had == theirs else theirs):
        merged = merged._replace(text=merged.text.removesuffix("\n"))
    if by_git.is_clean and by_git.text != merged.text:
        note = (
            "git's merge was not used, as it would put a change into another function or add "
            "something twice"
        )
        merged = merged._replace(notes=(*merged.notes, note))
    elif merged.is_clean and not (by_git.is_clean or merged.notes or elsewhere):
        merged = MergedText(
            merged.text, ("git found a conflict, so each definition was merged separately",)
        )
    return [(path, merged), *elsewhere]


def merge_again(path: str, upstream: str, one: MergedText, other: MergedText) -> MergedText:
    """Put together two versions of a file that each have a part of the patch."""
    merged = merge_lines(upstream, one.text, other.text)
    if not merged.is_clean:
        old, first, second = (_module(path, each) for each in (upstream, one.text, other.text))
        merged = merge_units(old, first, second) if old and first and second else merged
    return MergedText(merged.text, one.notes + other.notes)


def _module(path: str, text: str) -> Unit | None:
    """Parse a Python file, with its last line ended so that more can follow it."""
    is_ended = text.endswith("\n") or not text
    return parse(text if is_ended else text + "\n") if path.endswith(".py") else None


def _with_plain_ends(search: MoveSearch, old_path: str, path: str, texts: Texts) -> list[Version]:
    if any(0 < each.count("\r\n") < each.count("\n") for each in texts):
        return []
    had, theirs, ours = ("\r\n" in each for each in texts)
    plain = Texts(*(each.replace("\r\n", "\n") for each in texts))
    (_, merged), *elsewhere = merge_file(search, old_path, path, plain)
    if elsewhere or not merged.is_clean:
        return []
    end = "\r\n" if (ours if had == theirs else theirs) else "\n"
    notes = ("merged the lines without regard to their line ends",) * (len({had, theirs, ours}) > 1)
    return [(path, MergedText(merged.text.replace("\n", end), notes + merged.notes))]


def _is_suspect(old: Unit, upstream: Unit, patched: Unit, result: Unit) -> bool:
    """Tell whether git's clean result has a thing twice, or changes the wrong function."""
    had, theirs = _functions(old), _functions(upstream)
    meant = _changed(old, patched)
    ours, now = _functions(patched), _functions(result)
    if any(theirs.get(name) == had[name] and now.get(name) != ours.get(name) for name in meant):
        return True  # upstream left this definition alone, so it must come out as the patch has it
    for stray in _changed(upstream, result) - meant:
        # A new function may be the patch's own under another name, or a part that it now calls.
        is_called = any(
            (stray[-1] if each[:-1] == stray[:-1] else stray[0]) in theirs[each]
            for each in meant & theirs.keys()
        )
        if stray in had or not (meant - theirs.keys() or is_called):
            return True
    return bool(doubled(old, upstream, patched, result))


def _functions(owner: Unit) -> dict[tuple[str, ...], str]:
    """Return the text of each function, method and class's own body, by its qualified name."""
    found: dict[tuple[str, ...], str] = defaultdict(str)
    if is_class(owner):
        own = (each for each in owner.parts if each.kind not in ("definition", "head", "comment"))
        found[()] = "".join(each.text.strip() for each in own)
    for unit in (each for each in owner.parts if each.kind == "definition"):
        for names, text in (_functions(unit) if is_class(unit) else {(): unit.text}).items():
            found[unit.name, *names] += text
    return found


def _changed(before: Unit, after: Unit) -> set[tuple[str, ...]]:
    now = _functions(after)
    return {name for name, text in _functions(before).items() if now.get(name) != text}


def _with_one_place(missing: Iterable[LostDefinition]) -> list[LostDefinition]:
    return [each for each in missing if len(each.places) == 1 and each.patched]


def _followed(missing: LostDefinition) -> str:
    return f"followed {missing.old.name}, which is now {missing.places[0]}"


def _by_syntax(
    path: str, missing: list[LostDefinition], old: Unit, upstream: Unit, patched: Unit
) -> list[Version]:
    followed = _with_one_place(missing)
    rest = spliced(patched, [(each.patched, each.old.text) for each in followed if each.patched])
    rest, brought = companions(path, old, parse(rest) or patched, followed)
    merged = merge_units(old, upstream, parse(rest) or patched)
    result = parse(merged.text)
    if result and result.code == upstream.code and old.code != patched.code:
        merged = merged._replace(text=upstream.text)  # only the patch's comments were left
    return [(path, merged), *(_at_new_place(each) for each in missing if each.places), *brought]


def _at_new_place(missing: LostDefinition) -> Version:
    old, patched, places = missing
    place = places[0]
    if not patched:
        reason = f"the patch removes {old.name}, which upstream has made {place}"
        merged = MergedText(clash(old.text, place.unit.text, "", reason))
    elif len(places) > 1:
        note = f"{old.name} may have become {' or '.join(map(str, places))}"
        merged = MergedText(place.unit.text, (note,))
    else:
        merged = merge_units(old, place.unit, patched)
        merged = merged._replace(notes=(_followed(missing), *merged.notes))
    return place.path, merged._replace(text=spliced(place.module, [(place.unit, merged.text)]))
