"""List a project's wheels on a package index, and read one by range requests."""

import functools
import hashlib
import itertools
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pypi_simple
import remotezip
import requests
import urllib3

from vllm_images import atomic
from vllm_images.errors import Failure, Unreachable
from vllm_images.oci.transport import root_cause
from vllm_images.sources.pip_settings import PipSettings, pip_settings
from vllm_images.sources.wheel import Listed

_TIMEOUT_S = (10, 120)
_WORTH_A_REQUEST = 128 << 10  # bytes between two members


def list_wheels(project: str) -> list[Listed]:
    """Return one Linux wheel for each version. They differ only in their compiled parts."""
    packages = []
    for index in _indexes(pip_settings()):
        with reaching(index), suppress(pypi_simple.NoSuchProjectError):
            client = pypi_simple.PyPISimple(index, session=session(index))
            packages += client.get_project_page(project, timeout=_TIMEOUT_S).packages
    wheels = [each for each in packages if each.package_type == "wheel" and each.version]
    wheels.sort(
        key=lambda each: ("linux" in each.filename, "x86_64" in each.filename, each.filename)
    )
    newest = {each.version: each for each in wheels}
    return [
        {
            "version": str(version),
            "file": each.filename,
            "url": _without_login(each.url),
            "sha256": each.digests.get("sha256", ""),
            "yanked": each.is_yanked,
        }
        for version, each in newest.items()
    ]


def open_remote(url: str) -> zipfile.ZipFile | None:
    """Open the wheel, or return None if the server refuses ranges."""
    with reaching(url):
        try:
            archive: zipfile.ZipFile = remotezip.RemoteZip(
                url, session=session(url), timeout=_TIMEOUT_S, initial_buffer_size=4096
            )
        except remotezip.RangeNotSupported:
            return None
        except remotezip.RemoteIOError as error:
            refusal = getattr(error.__context__, "response", None)
            if refusal is not None and refusal.status_code in (400, 403, 405, 416, 501):
                return None
            raise
    return archive


def in_runs(archive: zipfile.ZipFile, names: Collection[str]) -> Iterator[str]:
    """Yield the members in an order in which one request brings all that lie close together."""
    members = sorted(archive.filelist, key=lambda each: each.header_offset)
    starts = [*(each.header_offset for each in members), archive.start_dir]
    sizes = {start: end - start for start, end in itertools.pairwise(starts)}
    wanted = [each for each in members if each.filename in names]
    reaches = dict(sizes)
    for later, earlier in itertools.pairwise(each.header_offset for each in reversed(wanted)):
        if later - earlier - sizes[earlier] < _WORTH_A_REQUEST:
            reaches[earlier] = later - earlier + reaches[later]
    set_sizes = getattr(archive.fp, "set_position_to_size", lambda _: None)  # none if downloaded
    set_sizes(reaches)
    try:
        yield from (each.filename for each in wanted)
    finally:
        set_sizes(sizes)


def download(wheel: Listed, path: Path) -> None:
    url, digest = wheel["url"], hashlib.sha256()
    with atomic.replacing(path) as temporary, temporary.open("wb") as file:
        with reaching(url), session(url).get(url, stream=True, timeout=_TIMEOUT_S) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 20):
                digest.update(chunk)
                file.write(chunk)
        if wheel["sha256"] not in ("", digest.hexdigest()):
            raise Failure(f"{wheel['file']} does not match the hash that the index gives")


@contextmanager
def reaching(url: str) -> Iterator[None]:
    faults = (requests.RequestException, urllib3.exceptions.HTTPError, remotezip.RemoteZipError)
    try:
        yield
    except (*faults, zipfile.BadZipFile, pypi_simple.UnsupportedContentTypeError) as error:
        cause = root_cause(error).partition(" for url")[0]
        host = urlsplit(_without_login(url)).netloc
        raise Unreachable(f"cannot read from the package index at {host}: {cause}") from None


def _indexes(settings: PipSettings) -> list[str]:
    return [settings.main_index or pypi_simple.PYPI_SIMPLE_ENDPOINT, *settings.extra_indexes]


def session(url: str) -> requests.Session:
    return _session_for(urlsplit(_without_login(url)).netloc, pip_settings())


@functools.cache
def _session_for(host: str, settings: PipSettings) -> requests.Session:
    session = requests.Session()
    session.verify = settings.certificate or True
    retry = urllib3.Retry(3, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=16, max_retries=retry))
    for index in _indexes(settings):
        if urlsplit(index).username and urlsplit(_without_login(index)).netloc == host:
            session.auth = requests.utils.get_auth_from_url(index)
    return session


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
