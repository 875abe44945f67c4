"""Read an image's serving packages from its layers, with no pull."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename, dirname, join
from typing import TYPE_CHECKING

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.image import Image, parse_env
from vllm_images.oci.listing import Listing
from vllm_images.oci.stack import Stack
from vllm_images.oci.summary import Summary
from vllm_images.progress import Reporter
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.locating.distributions import versions_and_plugins
from vllm_images.runtime.locating.interpreter import home_of, import_paths
from vllm_images.runtime.locating.survey import LocateError, Site, copies_on, survey
from vllm_images.runtime.patching import adding
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.model import Addition, Record
from vllm_images.runtime.patching.record import FORMAT as RECORD_FORMAT
from vllm_images.runtime.patching.record import (
    RECORD_PATH,
    base_record,
    packages_in,
)
from vllm_images.sources import ImageFacts, Source, base_index, bashrc
from vllm_images.sources.copies import dropped, vetted
from vllm_images.sources.inputs import SOURCE_SUFFIXES, Place, Search, locate
from vllm_images.sources.summaries import Pinned, store, summarise

if TYPE_CHECKING:
    from vllm_images.containers.image import LocalImage

_NONE: frozenset[str] = frozenset()  # of the packages whose files a listing keeps
# What the locator reads. Any other file is fetched on demand, so this affects only speed.
_LOCATING = re.compile(
    r"(\.pth|/pyvenv\.cfg|/entry_points\.txt|/bin/vllm|/etc/passwd|/python3[\d.t]+/site\.py"
    r"|-packages/[^/]+(/__init__)?\.py|customize\.py|/vllm[^/]*-info/(METADATA|PKG-INFO)"
    rf"|{re.escape(IMAGE_DIR)}/(record|image)\.json|\.bashrc)$"
)
# What `install` reads to resolve its packages and to remove their old versions.
_INSTALLING = re.compile(
    r"(-info/(METADATA|RECORD|PKG-INFO)|/libc(\.so\.6|-2\.\d+\.so)|/patchlevel\.h|/pip\.conf"
    r"|constraints?\.txt)$"
)


@dataclass(frozen=True)
class ImageFiles:
    label: str
    stack: Stack
    tree: Installed
    env: dict[str, str]
    volumes: list[str]
    search: Search
    workdir: str
    for_a_shell: bashrc.Settings

    @functools.cached_property
    def _checked_record(self) -> tuple[Record | None, list[str]]:
        return base_record(_parse_record(self.stack.read(RECORD_PATH), self.label), self.tree)

    @property
    def record(self) -> Record | None:
        return self._checked_record[0]

    def source(self) -> Source:
        site, (record, lost) = self.tree.site, self._checked_record
        doubt = " and ".join(site.doubts)
        hints = bashrc.hints(self.for_a_shell, self.search.env, self.search.scripts)
        facts = ImageFacts(
            record,
            self.env,
            doubt,
            site.is_only_copy,
            self.volume_over,
            self.tree.place,
            self.locate,
            self.misplaced,
            self.has_module,
            self.packages,
            list(filter(None, site.roots.values())),
        )
        notes = site.warnings + dropped(site, self.search) + hints + lost
        return Source(self.label, self.tree, site.plugins, notes=notes, image=facts)

    def misplaced(self, additions: Mapping[str, Addition]) -> dict[str, str]:
        site = self.tree.site
        return adding.misplaced(additions, self.stack, site, self.env, self.record, self.volumes)

    def locate(self, pattern: str) -> Place:
        place = locate(self.stack, self.workdir, pattern)
        folder, name = basename(dirname(pattern)), basename(pattern)
        if place.exists or not folder or "." not in name or pattern not in self.search.paths:
            return place
        others = (e for e in self.stack.folders_with(folder, name) if "-packages/" not in e)
        return place._replace(elsewhere=next((join(each, name) for each in others), ""))

    def has_module(self, name: str) -> bool:
        return name in self._top_names() or bool(self._copies(name))

    def packages(self, pattern: str) -> Installed:
        names = {*self._top_names(), *self.tree.site.roots, *re.findall(r"^\w+", pattern)}
        copies = {each: self._copies(each) for each in sorted(names) if re.fullmatch(pattern, each)}
        roots: dict[str, str | None] = {name: each[0] for name, each in copies.items() if each}
        return Installed(self.stack, replace(self.tree.site, roots=roots))

    def _top_names(self) -> set[str]:
        folders = self.tree.site.directories
        return {each.partition(".")[0] for at in folders for each in self.stack.listdir(at)}

    def _copies(self, name: str) -> list[str]:
        env = {"HOME": "/root", "PWD": self.workdir} | self.env  # only its import hooks count
        paths = import_paths(self.stack, env, self.tree.site.python)
        return copies_on(self.stack, paths, name)

    def volume_over(self, path: str) -> str | None:
        """Return the VOLUME that a package's file lies in."""
        place = self.stack.realpath(self.tree.place(path) or "/")
        return next((each for each in self.volumes if f"{place}/".startswith(f"{each}/")), None)

    def summarised(self, files: list[str], cache: Cache) -> Pinned:
        """Put the image's summary in the cache. `files` are absolute, or start with a package."""
        places = (each if each.startswith("/") else self.tree.place(each) for each in files)
        return store(summarise(self.stack, self.tree.site, filter(None, places)), files, cache)

    def index_entry(self, cache: Cache) -> base_index.Index:
        # An `install` may have to locate the packages again. Every summary has the entry points.
        located = {each for each in self.stack.were_read if basename(each) != "entry_points.txt"}
        summary = self.summarised(sorted(self.search.files | located), cache)
        site, binaries = self.tree.site, self.stack.binaries
        return base_index.entry(self.search, site, binaries, summary, self.for_a_shell)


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
    search: Search,
    cache: Cache,
    reporter: Reporter,
    known: tuple[base_index.Index, Summary] | None = None,
) -> ImageFiles:
    """Locate the packages in an image, unless an entry of the lock's index has done so."""
    listings, settings = layer_listings(image, cache, reporter), image.settings
    env = parse_env(settings) | dict(search.env)
    indexed, summary = known or (None, None)
    stack = Stack(listings, search.packages | search.files, summary)
    workdir = settings.get("WorkingDir") or "/"
    if indexed:
        site, for_a_shell = Site(**indexed["site"]), indexed.get("bashrc", {})
        stack.binaries.update(indexed.get("binaries", ()))
        stack.folders |= set(indexed["summary"]["files"])
        if isinstance(site.plugins, list):  # an earlier lock has only their names
            plugins = versions_and_plugins(stack, site.directories)[1] if site.plugins else {}
            site = replace(site, plugins=plugins)
    else:
        stack.load(range(len(listings)))
        home = home_of(stack, env, settings.get("User") or "")
        started = env | {"HOME": home, "PWD": workdir}
        for_a_shell = bashrc.shell_settings(stack, parse_env(settings) | {"HOME": home})
        packages = search.packages | packages_in(_parse_record(stack.read(RECORD_PATH), label))
        try:
            site = vetted(stack, survey(stack, started, packages), settings, started, search)
        except LocateError as error:
            raise Failure(f"{label}: {error}") from None
    stack.folders |= set(site.plugins)  # or each of a plugin's files could cost a pass of its own
    volumes = [stack.realpath(each).rstrip("/") for each in settings.get("Volumes") or ()]
    tree = Installed(stack, site)
    return ImageFiles(label, stack, tree, env, volumes, search, workdir, for_a_shell)


def top_files(
    image: Image | LocalImage, path: str, cache: Cache, reporter: Reporter
) -> dict[str, bytes]:
    """Read a file, or a folder's files, from the topmost layer that has it, and from no other."""
    if not isinstance(image, Image):
        return image.read_files(path)
    for listing in reversed(layer_listings(image, cache, reporter)):
        if listing.entry(path, _NONE):
            entries = {
                basename(path): listing.entry(path, _NONE),
                **listing.entries_in(path, _NONE),
            }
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
        raise BadInput(
            f"{label} was built by a newer vllm-images; upgrade to read its record of patches"
        )
    return record


def _keep(path: str, wanted: frozenset[str]) -> bool:
    """`wanted` holds the names of packages, and the ends of other files' paths."""
    if path.endswith(SOURCE_SUFFIXES):
        folders = path.rpartition("-packages/")[2].split("/")[:-1]
        if any(name in wanted or name.startswith("vllm_") for name in folders):
            return True
    is_needed = _LOCATING.search(path[-120:]) or _INSTALLING.search(path[-24:])
    return bool(is_needed) or path.endswith(_path_ends(wanted))


@functools.lru_cache(8)
def _path_ends(wanted: frozenset[str]) -> tuple[str, ...]:
    return tuple(each for each in wanted if "/" in each)
