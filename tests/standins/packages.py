"""The Python files and metadata of an image's packages, from the index and cached."""

from __future__ import annotations

import email
import json
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tests.standins.wheels import CACHE, made_once
from vllm_images.net.retries import RetryPolicy
from vllm_images.progress import SILENT
from vllm_images.sources import index
from vllm_images.sources.wheel import Listed

_KEPT = re.compile(r"\.(py|pth|jinja)$|\.dist-info/[^/]+$")
_OF_AN_SDIST = re.compile(r"[^/]+/(docker/|requirements|Dockerfile|.+\.jinja$)")
_AT_ONCE = 8
_PLUGINS_WITH_NO_WHEEL = ("arctic-inference",)  # whose last wheel changes vLLM in other ways


def sdist(project: str, version: str) -> Path:
    """Return a folder with the release's Dockerfiles, requirements and chat templates."""

    def unpack(folder: Path) -> None:
        (file,) = (e for e in _files(project) if (e.package_type, e.version) == ("sdist", version))
        with TemporaryDirectory() as scratch:
            index.download(_listed(file), archive := Path(scratch, file.filename))
            with tarfile.open(archive, "r|gz") as tar:
                for member in (each for each in tar if _OF_AN_SDIST.match(each.name)):
                    if member.isfile() and ".." not in member.name:
                        member.name = member.name.partition("/")[2]
                        tar.extract(member, folder, set_attrs=False)

    return made_once(CACHE / "sdist-files" / f"{project}-{version}", unpack)


def requirements_in(file: Path) -> Iterator[Requirement]:
    for line in (each.partition(" #")[0].strip(" \\") for each in file.read_text().splitlines()):
        if line.startswith("-r "):
            yield from requirements_in(file.parent / line[3:])
        with suppress(InvalidRequirement):
            yield Requirement(line)


def installed(
    name: str,
    wanted: Iterable[Requirement],
    pins: Iterable[Requirement],
    python: str,
    left_out: str,
) -> list[Path]:
    """Return a folder for each package that these need, and remember the choice under a name.

    Each package is taken in the version that was first asked for, or the nearest that the index
    has. A real resolver would refuse, as the index lacks an image's own builds.
    """

    def choose(folder: Path) -> None:
        pinned = {_name(each): each for each in pins}
        where = {"python_version": python, "python_full_version": f"{python}.0"}
        chosen: dict[str, Path | None] = {}
        pending = [each for each in wanted if _applies(each, where, ())]
        while pending := [e for e in pending if not re.fullmatch(left_out, _name(e))]:
            new = {_name(e): e for e in reversed(pending) if _name(e) not in chosen}
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                found = pool.map(python_files, (pinned.get(k, v) for k, v in new.items()))
                chosen |= zip(new, found, strict=True)
            pending = [
                need
                for each in pending
                if (files := chosen[_name(each)]) and (_name(each) in new or each.extras)
                for need in _needs(files)
                if _applies(need, where, each.extras) and _name(need) not in chosen
            ]
        names = {key: files and files.name for key, files in sorted(chosen.items())}
        (folder / "chosen.json").write_text(json.dumps(names, indent=1))

    names = json.loads((made_once(CACHE / "chosen" / name, choose) / "chosen.json").read_text())
    return [CACHE / "python-files" / each for each in names.values() if each]


def python_files(wanted: Requirement) -> Path | None:
    """Return the wheel unpacked as in site-packages, less all that is compiled."""
    if _name(wanted) in _PLUGINS_WITH_NO_WHEEL:
        return _from_sdist(wanted)
    if (file := _nearest_wheel(wanted)) is None:
        return None

    def unpack(folder: Path) -> None:
        with TemporaryDirectory() as scratch:
            archive = index.open_remote(file.url)
            if archive is None:
                index.download(_listed(file), Path(scratch, file.filename))
                archive = zipfile.ZipFile(Path(scratch, file.filename))
            with index.reaching(file.url):
                for name in index.in_runs(archive, set(filter(_KEPT.search, archive.namelist()))):
                    archive.extract(name, folder)
        for library in folder.glob("*.data/*lib"):
            shutil.copytree(library, folder, dirs_exist_ok=True)

    place = CACHE / "python-files" / f"{_name(wanted)}-{file.version}"
    return made_once(place, lambda folder: RetryPolicy(SILENT).retrying(lambda: unpack(folder)))


def _from_sdist(wanted: Requirement) -> Path:
    files = {e.version or "": e for e in _files(wanted.name) if e.package_type == "sdist"}
    file = files[max(wanted.specifier.filter(files), key=Version)]
    package = _name(wanted).replace("-", "_")

    def unpack(folder: Path) -> None:
        with TemporaryDirectory() as scratch:
            index.download(_listed(file), archive := Path(scratch, file.filename))
            shutil.unpack_archive(archive, scratch, filter="data")
            top = Path(scratch, file.filename.removesuffix(".tar.gz"))
            shutil.copytree(top / package, folder / package)
            about = folder / f"{package}-{file.version}.dist-info"
            shutil.copytree(top / f"{package}.egg-info", about)
            (about / "PKG-INFO").rename(about / "METADATA")

    return made_once(CACHE / "python-files" / f"{_name(wanted)}-{file.version}", unpack)


def _nearest_wheel(wanted: Requirement) -> DistributionPackage | None:
    by_version = {}
    for each in sorted(_files(wanted.name), key=lambda each: "linux" in each.filename):
        if re.search(r"(-any|linux\w*_x86_64)\.whl$", each.filename) and not each.is_yanked:
            with suppress(InvalidVersion):
                by_version[Version(each.version or "")] = each
    public = Requirement(re.sub(r"\+[\w.]+", "", f"any{wanted.specifier}")).specifier
    final = [each for each in by_version if not each.is_prerelease]
    versions = list(public.filter(by_version)) or final or list(by_version)
    return by_version[max(versions)] if versions else None


def _files(project: str) -> list[DistributionPackage]:
    main = index.usual_indexes()[0]
    return RetryPolicy(SILENT).retrying(lambda: index.project_files(main, project, may_deny=True))


def _listed(file: DistributionPackage) -> Listed:
    sha256, version = file.digests.get("sha256", ""), file.version or ""
    return Listed(version=version, file=file.filename, url=file.url, sha256=sha256, yanked=False)


def _needs(files: Path) -> list[Requirement]:
    metadata = email.message_from_bytes(next(files.glob("*.dist-info/METADATA")).read_bytes())
    return list(map(Requirement, metadata.get_all("Requires-Dist") or ()))


def _applies(wanted: Requirement, where: Mapping[str, str], extras: Iterable[str]) -> bool:
    marker = wanted.marker
    return not marker or any(marker.evaluate({**where, "extra": each}) for each in ("", *extras))


def _name(wanted: Requirement) -> str:
    return canonicalize_name(wanted.name)
