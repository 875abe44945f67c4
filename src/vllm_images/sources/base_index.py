"""The lock's index says where a base's packages are, so that a run reads only their layers."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from vllm_images.oci.image import canonical_json
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES
from vllm_images.runtime.locating.survey import Site
from vllm_images.sources.copies import Search
from vllm_images.sources.inputs import Place
from vllm_images.sources.summaries import Pinned

_FORMAT = 2  # the first named no digest, so nothing shows that it describes its base
Index = dict[str, Any]  # JSON


def entry(
    search: Search,
    site: Site,
    signposts: Mapping[str, Any],
    places: Mapping[str, Place],
    looked_at: Collection[str],
    binaries: Collection[str],
    summary: Pinned,
    for_a_shell: Mapping[str, list[str]],
) -> Index:
    asked: Index = {"search": key(search), "packages": sorted(search.packages)}
    asked |= {"places": {path: _stored(places[path]) for path in sorted(places)}} if places else {}
    asked |= {"destinations": sorted(looked_at)} if looked_at else {}
    asked |= {"bashrc": for_a_shell} if for_a_shell else {}
    asked |= {"binaries": sorted(binaries)} if binaries else {}
    return {**asked, "site": dataclasses.asdict(site), "signposts": signposts, "summary": summary}


def _stored(place: Place) -> list[object]:
    return list(place if place.elsewhere else place[:2])


def sealed(digest: str, entries: Iterable[Index]) -> Index:
    index = {"format": _FORMAT, "digest": digest, "entries": list(entries)}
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
    return entries if isinstance(entries, list) and index == sealed(digest, entries) else []


def covers_destinations(found: Index, search: Search) -> bool:
    folders = tuple(f"{each}/" for each in found.get("destinations", []))
    return all(f"{path}/".startswith(folders) for path in search.destinations)


def is_complete(found: Index, search: Search) -> bool:
    """Tell whether an entry has all that `lock` would put into it today."""
    return (
        "summary" in found
        and search.files <= set(found["summary"]["files"])
        and search.paths <= found.get("places", {}).keys()
        and covers_destinations(found, search)
    )


def key(search: Search) -> str:
    """Return what, besides the image, decides the result of a search."""
    deciding = {name: value for name, value in search.env.items() if name in SEARCH_VARIABLES}
    return canonical_json([deciding, search.scripts]).decode()
