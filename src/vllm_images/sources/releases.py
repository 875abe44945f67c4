"""Open releases on the package index. What is read is cached, so a second run works offline."""

import functools
import json
import threading
import zipfile
from collections.abc import Collection

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from vllm_images.cache import Cache
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.progress import SILENT, Reporter
from vllm_images.sources import Source
from vllm_images.sources.pip_settings import pip_settings
from vllm_images.sources.wheel import Listed, Wheel, member_names, open_zip, read_member

_CONFIG = "vllm/config/"


class Releases:
    def __init__(
        self, cache: Cache, reporter: Reporter = SILENT, is_essential: bool = True
    ) -> None:
        self.is_essential = is_essential
        self.reporter = reporter
        self.cache = cache
        self._fresh: dict[str, list[Listed]] = {}

    def select(self, project: str, specifier: str) -> list[Listed]:
        """Return the wheels in a range, oldest first.

        `latest` is the newest final release, and `nightly` the newest development build.
        """
        if specifier == "==nightly":
            return [self._nightly(project)]
        try:
            wanted = SpecifierSet("" if specifier == "==latest" else specifier)
        except InvalidSpecifier:
            raise BadInput(
                f"{project}{specifier} is not a release or a range, such as vllm>=0.24"
            ) from None
        exact = any(each.operator == "==" and "*" not in each.version for each in wanted)
        key = _index_key(project)
        known = json.loads(self.cache.get(key) or b"[]")
        found = _matching(known, wanted, exact)
        if not (exact and found):
            known = self._refreshed(project, key, known if found else [])
            found = _matching(known, wanted, exact)
        if not found:
            newest = ", ".join(
                each["version"] for each in _matching(known, SpecifierSet(), False)[-3:]
            )
            hint = f"; the newest are {newest}" if newest else ""
            raise NotFound(f"the package index has no wheel of {project}{specifier}{hint}")
        return found[-1:] if specifier == "==latest" else found

    def seen(self, project: str) -> list[str]:
        """Return the label of every release that the index last listed, in order, asking nobody."""
        known = self._fresh.get(project) or json.loads(self.cache.get(_index_key(project)) or b"[]")
        every = _matching(known, SpecifierSet(prereleases=True), exact=True)
        return [f"{project}=={each['version']}" for each in every]

    def open(self, project: str, listed: Listed) -> Source:
        label = f"{project}=={listed['version']}"
        remote = _RemoteWheel(label, listed, self.cache, self.reporter, self.is_essential)
        wheel = Wheel(remote.names(), remote.read, remote.prefetch)
        return Source(label, wheel, wheel.plugins(), is_release=True, address=label)

    def _nightly(self, project: str) -> Listed:
        key = _index_key(project)
        known = json.loads(self.cache.get(key) or b"[]")
        known = self._refreshed(project, key, known if _nightlies(known) else [])
        if not (nightlies := _nightlies(known)):
            raise NotFound(
                f"no package index has a development build of {project}; add the one that does, "
                "as in PIP_EXTRA_INDEX_URL=URL"
            )
        newest = _matching(known, SpecifierSet(prereleases=True), exact=False)[-1]
        if newest is not nightlies[-1]:
            self.reporter.note(
                f"the newest nightly, {nightlies[-1]['version']}, has a lower version than the "
                f"release {newest['version']}, so it may be stale"
            )
        return nightlies[-1]

    def _refreshed(self, project: str, key: str, fallback: list[Listed]) -> list[Listed]:
        from vllm_images.sources import index  # slow to import, and a warm run needs none of it

        if project not in self._fresh:
            try:
                self._fresh[project] = index.list_wheels(project, self.reporter, self.is_essential)
            except Unreachable as error:
                if not fallback:
                    raise
                self.reporter.warn(f"{error}; using the cached list of releases")
                return fallback
            self.cache.put(key, json.dumps(self._fresh[project]).encode())
        return self._fresh[project]


class _RemoteWheel:
    def __init__(
        self, label: str, listed: Listed, cache: Cache, reporter: Reporter, is_essential: bool
    ) -> None:
        self.is_essential = is_essential
        self.reporter = reporter
        self.label = label
        self.listed = listed
        self.cache = cache
        self.key = f"wheel {listed['sha256'] or listed['url']}"
        self._archive: zipfile.ZipFile | None = None
        self._members: dict[str, bytes] = {}
        self._lock = threading.Lock()  # a companion is shared by every release's thread

    def names(self) -> list[str]:
        content = self.cache.get(f"{self.key} names")
        if content is None:
            content = json.dumps(member_names(self.label, self._open())).encode()
            self.cache.put(f"{self.key} names", content)
        return list(json.loads(content))

    def read(self, name: str) -> bytes:
        with self._lock:
            if name not in self._members:
                content = self.cache.get(f"{self.key} file {name}")
                if content is None:
                    self._fetch({name, *self._read_with(name)})
                else:
                    self._members[name] = content
            return self._members[name]

    def prefetch(self, names: Collection[str]) -> None:
        with self._lock:
            unread = set(names) - self._members.keys()
            if wanted := {n for n in unread if not self.cache.find(f"{self.key} file {n}")}:
                self._fetch(wanted)

    def _read_with(self, name: str) -> list[str]:
        """Return the other modules of a plugin or of vLLM's config, each read as a whole."""
        package = _CONFIG if name.startswith(_CONFIG) else name.partition("/")[0] + "/"
        if not name.endswith(".py") or package == "vllm/":
            return []
        return [n for n in self._open().namelist() if n.startswith(package) and n.endswith(".py")]

    def _fetch(self, wanted: Collection[str]) -> None:
        from vllm_images.net.retries import RetryPolicy, TransientError
        from vllm_images.net.threads import interruptibly

        retries = RetryPolicy.of(self.reporter, self.is_essential)
        while left := set(wanted) - self._members.keys():
            try:
                interruptibly(functools.partial(self._read_from, self._open(), left))
            except TransientError as fault:
                retries.wait(fault, advanced=bool(left & self._members.keys()))
                self._archive = None  # its buffer is in the middle of a broken answer

    def _read_from(self, archive: zipfile.ZipFile, wanted: Collection[str]) -> None:
        from vllm_images.sources import index

        with index.reaching(self.listed["url"]):
            for each in index.in_runs(archive, wanted):
                self._members[each] = read_member(self.label, archive, each)
                self.cache.put(f"{self.key} file {each}", self._members[each])

    def _open(self) -> zipfile.ZipFile:
        from vllm_images.net.retries import RetryPolicy
        from vllm_images.sources import index

        if self._archive is None and not self.cache.find(self.key):
            url = self.listed["url"]
            self._archive = RetryPolicy.of(self.reporter, self.is_essential).retrying(
                lambda: index.open_remote(url)
            )
            if self._archive is None:
                self.reporter.say(
                    "the package index does not support range requests, so all of "
                    f"{self.listed['file']} is downloaded"
                )
                with self.cache.writing(self.key) as path:
                    index.download(self.listed, path, self.reporter)
        self._archive = self._archive or open_zip(self.label, self.cache.path(self.key))
        return self._archive


def _nightlies(wheels: list[Listed]) -> list[Listed]:
    every = _matching(wheels, SpecifierSet(prereleases=True), exact=False)
    return [each for each in every if Version(each["version"]).is_devrelease]


def _index_key(project: str) -> str:
    return f"index {pip_settings()[:2]} {project}"


def _matching(wheels: list[Listed], wanted: SpecifierSet, exact: bool) -> list[Listed]:
    by_version = {}
    for wheel in wheels:
        try:
            by_version[Version(wheel["version"])] = wheel
        except InvalidVersion:
            continue
    offered = [version for version, wheel in by_version.items() if exact or not wheel["yanked"]]
    return [by_version[version] for version in sorted(wanted.filter(offered))]
