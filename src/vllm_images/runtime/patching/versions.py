"""Check version ranges such as ">=0.24,<0.31" in an image that may not have `packaging`."""

import re
from typing import NamedTuple

_VERSION = re.compile(
    r"v?(?:(\d+)!)?(\d+(?:\.\d+)*)(?:[-_.]?(alpha|a|beta|b|rc|c|preview|pre)[-_.]?(\d*))?"
    r"(?:-(\d+)|[-_.]?(?:post|rev|r)[-_.]?(\d*))?(?:[-_.]?dev[-_.]?(\d*))?(?:\+([a-z0-9._-]+))?"
)
_CLAUSE = re.compile(r"(===|==|!=|<=|>=|<|>|~=|)\s*(.+?)(\.\*)?")
_WIDTH = 8
_FINAL, _NO_POST, _NO_DEV = 3, -1, float("inf")


class _Version(NamedTuple):
    """These compare in PEP 440's order."""

    release: tuple[int, ...]  # the epoch, then the numbers
    stage: tuple[int, int]  # a, b, rc or final, and its number
    post: int
    dev: float


def satisfies(version: str, specifier: str) -> bool:
    """Decide as `packaging` does, with pre-releases allowed. Unreadable text raises ValueError."""
    results = [_clause_holds(version, clause.strip()) for clause in specifier.split(",")]
    return all(results)


def _clause_holds(version: str, clause: str) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if not match:
        raise ValueError(f"{clause!r} is not a version range")
    sign, text, wildcard = match.groups()
    if sign == "===":
        return version.lower() == (text + (wildcard or "")).lower()
    (found, _, local), (wanted, digits, wanted_local) = _parse(version), _parse(text)
    if sign == "<":  # a release is not below itself for being its own pre-release
        is_pre = wanted.stage[0] != _FINAL or wanted.dev != _NO_DEV
        return found < (wanted if is_pre else _parse(f"{text.partition('+')[0]}.dev0")[0])
    if sign == ">":  # nor above itself for being its own post-release
        is_own_post = found[:2] == wanted[:2] and wanted[2:] == (_NO_POST, _NO_DEV)
        return found > wanted and not is_own_post
    if sign in ("<=", ">="):
        return found <= wanted if sign == "<=" else found >= wanted
    if sign == "~=":
        return found >= wanted and found.release[:digits] == wanted.release[:digits]
    if wildcard:
        equal = found.release[: digits + 1] == wanted.release[: digits + 1]
    else:
        equal = found == wanted and wanted_local in ([], local)
    return equal != (sign == "!=")


def _parse(text: str) -> tuple[_Version, int, list[str]]:
    """Return the version, the count of its numbers, and the parts of its "+local"."""
    match = _VERSION.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a version")
    epoch, numbers, phase, phase_number, bare_post, post, dev, local = match.groups()
    parts, post = [int(part) for part in numbers.split(".")], bare_post or post
    only_dev = dev is not None and post is None
    stage = {"a": 0, "b": 1}.get(phase[0], 2) if phase else -1 if only_dev else _FINAL
    version = _Version(
        (int(epoch or 0), *parts, *[0] * (_WIDTH - len(parts))),
        (stage, int(phase_number or 0)),
        _NO_POST if post is None else int(post or 0),
        _NO_DEV if dev is None else int(dev or 0),
    )
    words = re.findall("[a-z0-9]+", local or "")
    return version, len(parts), [str(int(word)) if word.isdigit() else word for word in words]
