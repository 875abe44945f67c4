"""Judge version ranges such as ">=0.24,<0.31" in an image that may not have `packaging`."""

import operator
import re

_VERSION = re.compile(r"v?(\d+(?:\.\d+)*)(?:\.?(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\.dev(\d+))?")
_CLAUSE = re.compile(r"(==|!=|<=|>=|<|>|~=|)\s*(.+?)(\.\*)?")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WIDTH = 6


def satisfies(version: str, specifier: str) -> bool:
    """Compare in PEP 440's order, ignoring "+local". Unreadable text raises ValueError."""
    found = _key(version.partition("+")[0])
    results = [_clause_holds(found, clause.strip()) for clause in specifier.split(",")]
    return all(results)


def _clause_holds(found: tuple[float, ...], clause: str) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if not match:
        raise ValueError(f"{clause!r} is not a version range")
    sign, text, wildcard = match.groups()
    wanted = _key(text)
    if sign in _ORDERINGS:
        return bool(_ORDERINGS[sign](found, wanted))
    digits = len(re.findall(r"(?:^v?|\.)\d+", text))
    if sign == "~=":
        return found >= wanted and found[: digits - 1] == wanted[: digits - 1]
    equal = found[:digits] == wanted[:digits] if wildcard else found == wanted
    return equal != (sign == "!=")


def _key(version: str) -> tuple[float, ...]:
    match = _VERSION.fullmatch(version)
    if not match:
        raise ValueError(f"{version!r} is not a version")
    numbers, phase, phase_number, post, dev = match.groups()
    release = ([int(part) for part in numbers.split(".")] + [0] * _WIDTH)[:_WIDTH]
    stage = ("a", "b", "rc").index(phase) if phase else -1 if dev and not post else 3
    return (*release, stage, int(phase_number or 0), int(post or -1), float(dev or "inf"))
