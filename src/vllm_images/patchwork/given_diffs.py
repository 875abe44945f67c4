"""Read the diffs that are named as files, series or pull requests."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from vllm_images.catalog import text
from vllm_images.errors import BadInput, NotFound, Unreachable, Where
from vllm_images.net.retries import root_cause
from vllm_images.net.sessions import make_session, read_limited

_PULL_REQUEST = re.compile(
    r"(.+/(?:pulls?|merge_requests)/\d+)(\.diff|\.patch|/(files|commits|diffs|changes))?/?"
)
_SERIES = "series"  # quilt's list of diffs
_NO_DIFF = re.compile(r"\.|.*0000-cover-letter")


class GivenDiff(NamedTuple):
    path: Path  # what messages call it
    text: str
    link: str | None = None


def is_url(typed: str) -> bool:
    return typed.startswith(("http://", "https://"))


def read_diffs(typed: str) -> list[GivenDiff]:
    if typed == "-":
        return [_decoded(Path(typed), sys.stdin.buffer.read(text.MAX_PATCH_BYTES))]
    if not is_url(typed):
        paths = _series(Path(typed))
        return [_decoded(each, text.read_bytes(each, text.MAX_PATCH_BYTES)) for each in paths]
    parts = urlsplit(typed)
    link = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    if pull_request := _PULL_REQUEST.fullmatch(link):
        link = pull_request[1]
        typed = parts._replace(path=f"{urlsplit(link).path}.diff", fragment="").geturl()
    return [_decoded(Path(link), _download(typed, link))._replace(link=link)]


def _decoded(path: Path, content: bytes) -> GivenDiff:
    return GivenDiff(path, text.decode(content, path))


def _series(path: Path) -> list[Path]:
    """Return a folder's diffs in the order of its `series` file or of their names."""
    listing = path if path.name == _SERIES and path.is_file() else path / _SERIES
    if listing.is_file():
        paths = list(_listed(listing))
    elif path.is_dir():
        diffs = (each for each in path.iterdir() if each.suffix in (".patch", ".diff"))
        paths = sorted((each for each in diffs if not _NO_DIFF.match(each.name)), key=_by_number)
    else:
        return [path]
    if not paths:
        raise BadInput(
            f"the folder {path} has no diffs; if it is the original source, name the edited copy "
            "after it"
        )
    return paths


def _listed(listing: Path) -> Iterator[Path]:
    for number, line in enumerate(text.read_text(listing).split("\n"), 1):
        name, *options = re.sub(r"(^|\s)#.*", "", line).split() or [""]
        if odd := set(options) - {"-p0", "-p1"}:
            raise Where(listing, number).error(f"{min(odd)} is not supported in a series")
        if name:
            yield listing.parent / name


def _by_number(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(10), path.name)


def _download(url: str, link: str) -> bytes:
    session = make_session(with_netrc=True)
    try:
        with session, session.get(url, stream=True, timeout=60) as response:
            if not response.ok:
                kind = NotFound if response.status_code == 404 else Unreachable
                raise kind(
                    f"{link} answered {response.status_code}; if it is private, save its diff "
                    "to a file"
                )
            content = read_limited(response, text.MAX_PATCH_BYTES)
    except requests.RequestException as error:
        raise Unreachable(f"cannot reach {link}: {root_cause(error)}") from None
    if len(content) > text.MAX_PATCH_BYTES:
        raise BadInput(f"{link} is larger than the limit of {text.MAX_PATCH_BYTES >> 20} MB")
    return content
