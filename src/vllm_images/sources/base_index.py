"""The lock's index says where a base's packages are, and pins the summary that holds them."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from vllm_images.oci.image import canonical_json
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES
from vllm_images.runtime.locating.survey import Site
from vllm_images.sources.inputs import Search
from vllm_images.sources.summaries import Pinned

_FORMAT = 3
_READABLE = (2, _FORMAT)  # the first named no digest, so nothing shows that it describes its base
Index = dict[str, Any]  # JSON


def entry(
    search: Search,
    site: Site,
    binaries: Collection[str],
    summary: Pinned,
    for_a_shell: Mapping[str, list[str]],
) -> Index:
    asked: Index = {"search": key(search), "packages": sorted(search.packages)}
    asked |= {"bashrc": for_a_shell} if for_a_shell else {}
    asked |= {"binaries": sorted(binaries)} if binaries else {}
    return {**asked, "site": dataclasses.asdict(site), "summary": summary}


def sealed(digest: str, entries: Iterable[Index], number: int = _FORMAT) -> Index:
    index = {"format": number, "digest": digest, "entries": list(entries)}
    return index | {"sha256": hashlib.sha256(canonical_json(index)).hexdigest()}


def find(index: Index | None, digest: str, search: Search) -> Index | None:
    """Return the entry for this search, if the index is whole and was made for this very image."""
    alike = (each for each in _entries(index, digest) if each["search"] == key(search))
    return next((each for each in alike if search.packages <= set(each["packages"])), None)


def fingerprint(index: Index | None, digest: str) -> str | None:
    """Return what shows that an engine's image is this one, if the index says."""
    return next((each.get("fingerprint") for each in _entries(index, digest)), None)


def _entries(index: Index | None, digest: str) -> list[Index]:
    entries = (index or {}).get("entries")
    if isinstance(entries, list) and any(index == sealed(digest, entries, n) for n in _READABLE):
        return entries
    return []


def is_complete(found: Index, search: Search) -> bool:
    """Tell whether an entry has all that `lock` would put into it today."""
    return "summary" in found and search.files <= set(found["summary"]["files"])


def key(search: Search) -> str:
    """Return what, besides the image, decides the result of a search."""
    deciding = {name: value for name, value in search.env.items() if name in SEARCH_VARIABLES}
    return canonical_json([deciding, search.scripts]).decode()
