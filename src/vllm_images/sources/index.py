"""List a project's wheels on a package index, and read one by range requests."""

import functools
import hashlib
import itertools
import os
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
from vllm_images.net.download import download as resumed
from vllm_images.net.retries import RetryPolicy, TransientError, innermost, may_pass, root_cause
from vllm_images.net.sessions import make_session
from vllm_images.net.trust import TrustingAdapter
from vllm_images.progress import SILENT, Reporter
from vllm_images.sources.pip_settings import PipSettings, pip_settings
from vllm_images.sources.wheel import Listed

_TIMEOUT_S = (5, 120)
_NO_SUCH_RANGE = (400, 403, 404, 405, 416, 501)
_AS_STORED = {"Accept-Encoding": "identity"}
_WORTH_A_REQUEST = 128 << 10  # bytes between two members
_answered: set[str] = set()  # the hosts that are known to be reachable


def list_wheels(
    project: str, reporter: Reporter = SILENT, is_essential: bool = True
) -> list[Listed]:
    """Return one Linux wheel for each version. They differ only in their compiled parts."""
    packages = []
    for index in usual_indexes():
        listed = functools.partial(project_files, index, project)
        packages += RetryPolicy.of(reporter, is_essential).retrying(listed)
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


def usual_indexes() -> list[str]:
    """Return the indexes of pip's settings, the main one first."""
    return _indexes(pip_settings())


def project_files(
    index: str, project: str, may_deny: bool = False
) -> list[pypi_simple.DistributionPackage]:
    """With `may_deny`, 403 means that the project is absent, as it does from a bucket."""
    with reaching(index), suppress(pypi_simple.NoSuchProjectError):
        try:
            client = pypi_simple.PyPISimple(index, session=_session(index))
            return client.get_project_page(project, timeout=_TIMEOUT_S).packages
        except requests.HTTPError as error:
            if not (may_deny and _status(error) == 403):
                raise
    return []


def links_on(page: str) -> list[str]:
    with reaching(page):
        response = _session(page).get(page, timeout=_TIMEOUT_S)
        response.raise_for_status()
        found = pypi_simple.RepositoryPage.from_html(response.content, response.url)
    return [link.url for link in found.links]


def open_remote(url: str) -> zipfile.ZipFile | None:
    """Open the wheel, or return None if the server refuses ranges."""
    with reaching(url):
        # Nexus serves ranges, but answers 404 to one that counts from the end.
        for from_the_end in (True, False):
            try:
                archive: zipfile.ZipFile = remotezip.RemoteZip(
                    url,
                    session=_session(url),
                    timeout=_TIMEOUT_S,
                    initial_buffer_size=4096,
                    support_suffix_range=from_the_end,
                )
                return archive
            except remotezip.RemoteZipError as error:
                is_network = isinstance(error, remotezip.RemoteIOError)
                if is_network and _status(error) not in _NO_SUCH_RANGE:
                    raise
    return None


def in_runs(archive: zipfile.ZipFile, names: Collection[str]) -> Iterator[str]:
    """Yield the members in an order in which one request brings all that lie close together."""
    if len(names) == 1:
        yield from names
        return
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


def download(wheel: Listed, path: Path, reporter: Reporter = SILENT) -> None:
    url, digest, done, total = wheel["url"], hashlib.sha256(), 0, 0

    def get(headers: dict[str, str]) -> requests.Response:
        nonlocal total
        with reaching(url):
            request = functools.partial(_session(url).get, url, stream=True, timeout=_TIMEOUT_S)
            response = request(headers=_AS_STORED | headers)
            if headers and response.status_code in _NO_SUCH_RANGE:
                response.close()
                response = request(headers=_AS_STORED)
            response.raise_for_status()
        if response.status_code == 200:
            total = response.raw.length_remaining or 0
        return response

    with atomic.replacing(path) as temporary, temporary.open("wb") as file:
        for chunk in resumed(get, wheel["file"], RetryPolicy(reporter)):
            digest.update(chunk)
            done += file.write(chunk)
            reporter.transfer(f"downloading {wheel['file']}", done, total)
        if wheel["sha256"] not in ("", digest.hexdigest()):
            raise Failure(
                f"{wheel['file']} does not match the hash that the index gives; the download is "
                "damaged, so try again"
            )


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn a fault into Unreachable, or into TransientError if another try may help."""
    network = (requests.RequestException, urllib3.exceptions.HTTPError, remotezip.RemoteIOError)
    content = (
        remotezip.RemoteZipError,
        zipfile.BadZipFile,
        pypi_simple.UnsupportedContentTypeError,
    )
    try:
        yield
    except (*network, *content) as error:
        host, status = urlsplit(_without_login(url)).netloc, _status(error)
        cause = root_cause(error).partition(" for url")[0]
        message = f"cannot read from the package index at {host}: {cause}"
        if (answer := _answer(error)) is not None and may_pass(status):
            raise TransientError(message, answer.headers.get("Retry-After", "")) from None
        if not status and isinstance(error, network) and host in _answered:
            raise TransientError(message) from None
        raise Unreachable(message) from None


def _answer(error: BaseException) -> requests.Response | None:
    cause = innermost(error)
    return cause.response if isinstance(cause, requests.HTTPError) else None


def _status(error: BaseException) -> int:
    answer = _answer(error)
    return 0 if answer is None else answer.status_code


def _indexes(settings: PipSettings) -> list[str]:
    return [settings.main_index or pypi_simple.PYPI_SIMPLE_ENDPOINT, *settings.extra_indexes]


def _session(url: str) -> requests.Session:
    return _session_for(urlsplit(_without_login(url)).netloc, pip_settings())


@functools.cache
def _session_for(host: str, settings: PipSettings) -> requests.Session:
    adapter = TrustingAdapter([Path(settings.certificate)] if settings.certificate else [])
    # These few quick tries are all that a host gets until it has answered once.
    adapter.max_retries = urllib3.Retry(2, backoff_factor=0.2, respect_retry_after_header=False)
    session = make_session(adapter, with_netrc=True)
    session.hooks["response"].append(lambda *_, **__: _answered.add(host))
    for index in _indexes(settings):
        if urlsplit(index).username and urlsplit(_without_login(index)).netloc == host:
            session.auth = requests.utils.get_auth_from_url(index)
    return session


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


os.register_at_fork(after_in_child=_session_for.cache_clear)  # two processes cannot share a socket
