"""Merge one file's text: by git where that holds, and otherwise by definitions and statements."""

from collections.abc import Iterable
from typing import NamedTuple

from vllm_images.merging.companions import companions
from vllm_images.merging.doubles import doubled
from vllm_images.merging.following import Follower, Missing
from vllm_images.merging.lines import merge_lines
from vllm_images.merging.markers import Merged, clash
from vllm_images.merging.search import Search
from vllm_images.merging.syntax import merge_units
from vllm_images.merging.units import Unit, definitions, is_class, parse, spliced

# A path, and upstream's file there with a part of the patch merged in.
Version = tuple[str, Merged]


class Texts(NamedTuple):
    old: str
    upstream: str
    patched: str


def merge_file(search: Search, old_path: str, path: str, texts: Texts) -> list[Version]:
    """Return the file at its path, and then any file that a part of the change moved to."""
    by_git = merge_lines(*texts)
    if texts.old == texts.upstream:
        return [(path, by_git)]
    if not by_git.is_clean and any("\r\n" in each for each in texts):
        return _with_plain_ends(search, old_path, path, texts) or [(path, by_git)]
    old, upstream, patched = (_module(path, each) for each in texts)
    if not (old and upstream and patched):
        return [(path, by_git)]
    result = parse(by_git.text) if by_git.is_clean else None
    strays = _changed(upstream, result) - _changed(old, patched) if result else set()
    is_removed_twice = (
        _functions(old).keys() - _functions(upstream).keys() - _functions(patched).keys()
    )
    is_doubled = result and doubled(old, upstream, patched, result)
    if by_git.is_clean and not (strays or is_removed_twice or is_doubled):
        return [(path, by_git)]
    versions = _by_syntax(Follower(search, old_path, path, upstream), old, upstream, patched)
    if by_git.is_clean and not strays & _functions(old).keys():
        # Git's result stands unless the change was shown to belong elsewhere.
        if len(versions) == 1 and not (versions[0][1].is_clean and (strays or is_doubled)):
            return [(path, by_git)]
        if all(each == path for each, _ in versions) and not is_doubled and versions[1:]:
            return [(path, by_git._replace(notes=versions[1][1].notes[:1]))]
    return versions


def merge_again(path: str, upstream: str, one: Merged, other: Merged) -> Merged:
    """Put together two versions of a file that each have a part of the patch."""
    merged = merge_lines(upstream, one.text, other.text)
    if not merged.is_clean:
        old, first, second = (_module(path, each) for each in (upstream, one.text, other.text))
        merged = merge_units(old, first, second) if old and first and second else merged
    return Merged(merged.text, one.notes + other.notes)


def _module(path: str, text: str) -> Unit | None:
    """Parse a Python file, with its last line ended so that more can follow it."""
    is_ended = text.endswith("\n") or not text
    return parse(text if is_ended else text + "\n") if path.endswith(".py") else None


def _with_plain_ends(search: Search, old_path: str, path: str, texts: Texts) -> list[Version]:
    if any(0 < each.count("\r\n") < each.count("\n") for each in texts):
        return []
    had, theirs, ours = ("\r\n" in each for each in texts)
    plain = Texts(*(each.replace("\r\n", "\n") for each in texts))
    (_, merged), *elsewhere = merge_file(search, old_path, path, plain)
    if elsewhere or not merged.is_clean:
        return []
    end = "\r\n" if (ours if had == theirs else theirs) else "\n"
    notes = ("merged the lines apart from their ends",) * (len({had, theirs, ours}) > 1)
    return [(path, Merged(merged.text.replace("\n", end), notes + merged.notes))]


def _functions(owner: Unit) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, unit in definitions(owner).items():
        inside = _functions(unit) if is_class(unit) else {"": unit.text}
        found |= {f"{key}.{name}": text for name, text in inside.items()}
    return found


def _changed(before: Unit, after: Unit) -> set[str]:
    now = _functions(after)
    return {name for name, text in _functions(before).items() if now.get(name) != text}


def _by_syntax(follower: Follower, old: Unit, upstream: Unit, patched: Unit) -> list[Version]:
    missing = [each for each in follower.missing(old, upstream, patched) if each.places]
    followed = [each for each in missing if len(each.places) == 1 and each.patched]
    rest = spliced(patched, [(each.patched, each.old.text) for each in followed if each.patched])
    elsewhere = [version for each in missing for version in _at_new_place(each)]
    rest, brought = companions(follower.path, old, parse(rest) or patched, followed)
    merged = merge_units(old, upstream, parse(rest) or patched)
    result = parse(merged.text)
    if result and result.code == upstream.code and old.code != patched.code:
        merged = merged._replace(text=upstream.text)  # only the patch's comments were left
    return [(follower.path, merged), *elsewhere, *brought]


def _at_new_place(missing: Missing) -> Iterable[Version]:
    old, patched, places = missing
    place = places[0]
    if not patched:
        reason = f"the patch removes {old.name}, which upstream has made {place}"
        merged = Merged(clash(old.text, place.unit.text, "", reason))
    elif len(places) > 1:
        note = f"{old.name} may have become {' or '.join(map(str, places))}"
        return [(place.path, Merged(place.module.text, (note,)))]
    else:
        merged = merge_units(old, place.unit, patched)
        merged = Merged(merged.text, (f"followed {old.name}, which is now {place}", *merged.notes))
    return [(place.path, merged._replace(text=spliced(place.module, [(place.unit, merged.text)])))]
