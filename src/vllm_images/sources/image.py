"""Read an image's serving packages from its layers, with no pull."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from posixpath import basename, join
from typing import TYPE_CHECKING, Any

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.image import Image, parse_env
from vllm_images.oci.listing import Listing
from vllm_images.oci.stack import Stack
from vllm_images.progress import Reporter
from vllm_images.runtime import PLUGIN_PREFIX
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES, home_of
from vllm_images.runtime.locating.survey import LocateError, Site, survey
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Record
from vllm_images.runtime.patching.record import FORMAT as RECORD_FORMAT
from vllm_images.runtime.patching.record import RECORD_PATH
from vllm_images.sources import Source

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage

INDEX_FORMAT = 1
_NONE: frozenset[str] = frozenset()  # of the packages whose files a listing keeps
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
        return _parse_record(self.stack.read(RECORD_PATH), self.label)

    def source(self) -> Source:
        site = self.tree.site
        return Source(self.label, self.tree, site.plugins, self.record, notes=site.warnings)

    def index(self) -> dict[str, Any]:
        """Return what `lock` records, so that a later run reads only the packages' layers."""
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


def layer_listings(image: Image | LocalImage, cache: Cache, reporter: Reporter) -> list[Listing]:
    if not isinstance(image, Image):  # an engine gives the whole filesystem as one tar
        return [Listing(image.id, functools.partial(image.export, reporter), cache, _keep)]
    listings = {
        layer: Listing(layer.digest, functools.partial(image.chunks, layer, reporter), cache, _keep)
        for layer in image.layers
    }
    return [listings[layer] for layer in image.layers]


def open_files(
    label: str,
    image: Image | LocalImage,
    packages: set[str],
    env: Mapping[str, str],
    cache: Cache,
    reporter: Reporter,
    index: Mapping[str, Any] | None = None,
) -> ImageFiles:
    """Locate the packages in an image, with the recipe's `env` on top of the image's own."""
    listings, settings = layer_listings(image, cache, reporter), image.settings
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
        reporter.say(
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


def top_files(
    image: Image | LocalImage, path: str, cache: Cache, reporter: Reporter
) -> dict[str, bytes]:
    """Read a file, or a folder's files, from the topmost layer that has it, and from no other."""
    if not isinstance(image, Image):
        return image.read_files(path)
    for listing in reversed(layer_listings(image, cache, reporter)):
        if listing.entry(path, _NONE):
            paths = [path, *(join(path, name) for name in listing.names(path, _NONE))]
            entries = {basename(each): listing.entry(each, _NONE) for each in paths}
            files = {name: each for name, each in entries.items() if each and each.kind == "file"}
            return {name: listing.content(each.number, _NONE) for name, each in files.items()}
    return {}


def image_record(
    label: str, image: Image | LocalImage, cache: Cache, reporter: Reporter
) -> Record | None:
    files = top_files(image, RECORD_PATH, cache, reporter)
    return _parse_record(files.get(basename(RECORD_PATH)), label)


def _parse_record(content: bytes | None, label: str) -> Record | None:
    record: Record | None = json.loads(content) if content else None
    if record and record.get("format") != RECORD_FORMAT:
        raise BadInput(f"{label} was built by a newer vllm-images; upgrade to read its record")
    return record


def _keep(path: str, packages: frozenset[str]) -> bool:
    if path.endswith(".py"):
        folders = path.rpartition("-packages/")[2].split("/")[:-1]
        if any(name in packages or name.startswith("vllm_") for name in folders):
            return True
    return _LOCATING.search(path[-120:]) is not None


def _search_key(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in SEARCH_VARIABLES if name in env}
