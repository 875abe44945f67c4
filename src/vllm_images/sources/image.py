"""An image's serving packages, read from its layers with no engine and no pull."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from posixpath import join
from typing import Any

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.image import Image, parse_env
from vllm_images.oci.listing import Listing
from vllm_images.oci.stack import Stack
from vllm_images.progress import Report, say
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES, home_of
from vllm_images.runtime.locating.survey import LocateError, Site, survey
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Record
from vllm_images.runtime.patching.record import FORMAT as RECORD_FORMAT
from vllm_images.runtime.patching.record import RECORD_PATH, read_record
from vllm_images.sources import Source

INDEX_FORMAT = 1
# What the locator reads. Any other file is fetched on demand, so this affects only speed.
_LOCATING = re.compile(
    r"(\.pth|/pyvenv\.cfg|/entry_points\.txt|/bin/vllm|/etc/passwd|/python3[\d.t]+/site\.py"
    rf"|/__editable__[^/]*\.py|{re.escape(RECORD_PATH)})$"
)


@dataclass(frozen=True)
class ImageFiles:
    label: str
    stack: Stack
    tree: Installed
    env: dict[str, str]

    @property
    def record(self) -> Record | None:
        return readable(read_record(self.stack), self.label)

    def source(self) -> Source:
        site = self.tree.site
        return Source(self.label, self.tree, site.plugins, self.record, notes=site.warnings)

    def index(self) -> dict[str, Any]:
        """What `lock` records, so that a later run reads only the layers that hold the packages."""
        site = self.tree.site
        places = [root for root in site.roots.values() if root]
        places += [
            join(site.install_dir, name) for name in site.roots if name.startswith(PLUGIN_PREFIX)
        ]
        return {
            "format": INDEX_FORMAT,
            "search": _search_key(self.env),
            "site": dataclasses.asdict(site),
            "signposts": self.stack.signposts([*places, RECORD_PATH]),
        }


def layer_listings(image: Image, cache: Cache, report: Report) -> list[Listing]:
    listings = {
        layer.digest: Listing(
            layer.digest, functools.partial(image.chunks, layer, report), cache, keep
        )
        for layer in image.layers
    }
    return [listings[layer.digest] for layer in image.layers]


def open_files(
    label: str,
    listings: list[Listing],
    settings: Mapping[str, Any],
    packages: set[str],
    env: Mapping[str, str],
    index: Mapping[str, Any] | None = None,
) -> ImageFiles:
    """`settings` is the image's own Env and User; `env` is the recipe's, on top of them."""
    merged = parse_env(settings) | dict(env)
    stack = Stack(listings, packages)
    if index and covers(index, packages, merged):
        try:
            site = Site(**index["site"])
            stack.use_signposts(index["signposts"])
            nodes = [stack.node(root) for name in packages if (root := site.roots[name])]
            stack.load(layer for node in nodes if node for layer in node.layers)
        except (TypeError, LookupError):
            raise BadInput(f"the lock's index of {label} is damaged; run `lock --update`") from None
        return ImageFiles(label, stack, Installed(stack, site), merged)
    if index:
        say(
            f"the lock's index of {label} does not cover this recipe; `vllm-images lock` extends it"
        )
    stack.load(range(len(listings)))
    try:
        home = home_of(stack, merged, settings.get("User") or "")
        site = survey(
            stack, merged | {"HOME": home, "PWD": settings.get("WorkingDir") or "/"}, packages
        )
    except LocateError as error:
        raise Failure(f"{label}: {error}") from None
    return ImageFiles(label, stack, Installed(stack, site), merged)


def covers(index: Mapping[str, Any], packages: Iterable[str], env: Mapping[str, str]) -> bool:
    known = index.get("site", {}).get("roots", {})
    same_search = index.get("search") == _search_key(env)
    return index.get("format") == INDEX_FORMAT and same_search and set(packages) <= set(known)


def top_record(listings: list[Listing]) -> Record | None:
    """The record, from the topmost layer that has one. The base's layers are never reached."""
    for listing in reversed(listings):
        if entry := listing.entry(RECORD_PATH, frozenset()):
            return (
                json.loads(listing.content(entry.number, frozenset()))
                if entry.kind == "file"
                else None
            )
    return None


def readable(record: Record | None, label: str) -> Record | None:
    if record and record.get("format") != RECORD_FORMAT:
        raise BadInput(f"{label} was built by a newer vllm-images; upgrade to read its record")
    return record


def keep(path: str, packages: frozenset[str]) -> bool:
    if path.endswith(".py"):
        folders = path.rpartition("-packages/")[2].split("/")[:-1]
        if any(name in packages or name.startswith("vllm_") for name in folders):
            return True
    return _LOCATING.search(path[-120:]) is not None


def _search_key(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in SEARCH_VARIABLES if name in env}
