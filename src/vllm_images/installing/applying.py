"""Lay wheels over a base's files, in place of old versions, and find what would then serve."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from posixpath import basename, dirname, join
from typing import Any

from vllm_images.catalog.lock import LockedWheel
from vllm_images.errors import Failure
from vllm_images.installing import NeedsDocker
from vllm_images.installing.fetching import Fetched
from vllm_images.installing.guards import disturbed, mismatched_kernels, overwritten
from vllm_images.installing.interpreter import scheme
from vllm_images.installing.inventory import files_of, installed, parse_version
from vllm_images.installing.layered import Layered
from vllm_images.installing.unpacking import unpack
from vllm_images.plan.request import BaseRequest
from vllm_images.runtime.locating.distributions import Distribution, import_name
from vllm_images.runtime.locating.interpreter import home_of
from vllm_images.runtime.locating.survey import LocateError, Site, survey
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.runtime.patching.installed import Installed
from vllm_images.sources import Combined, Source
from vllm_images.sources.copies import vetted
from vllm_images.sources.image import ImageFiles
from vllm_images.sources.wheel import Wheel, read_member

# Python runs or reads these before any import, so they can change which copy of a package serves.
START_UP = re.compile(
    r"\.pth$|(^|/)(site|user)customize(\.py|/)|/pyvenv\.cfg$|/bin/(vllm|python.*)$"
)


def apply(
    request: BaseRequest,
    base: ImageFiles,
    settings: Mapping[str, Any],
    stack: Layered,
    wheels: Sequence[tuple[LockedWheel, Fetched]],
) -> ImageFiles:
    """Write the wheels to `stack`, which lies over the base, and return the image as it then is."""
    assert request.install
    site, has = base.tree.site, installed(base.tree)
    old = [has[name] for wheel, _ in wheels if (name := import_name(wheel.name)) in has]
    old = [each for each in old if not _is_only_hidden(each, stack, site)]
    removed = set(map(import_name, request.install.values.remove))
    old += [has[name] for name in sorted(removed) if name in has]
    stack.prefetch(each.record_path for each in old)
    for distribution in old:
        uninstall(stack, distribution, base.env)
    for wheel, fetched in wheels:
        files = unpack(fetched, scheme(stack, site, wheel.name), site.python)
        for path in stale_bytecode(stack, files, base.env):
            stack.remove(path)
        for path, file in files.items():
            stack.write(path, file)
    for volume in base.volumes:
        if hidden := next((each for each in stack.files if each.startswith(f"{volume}/")), None):
            cause = f"{hidden} is inside the base's VOLUME {volume}, which would hide or drop it"
            raise Failure(f"{request.install.where}: {cause}")

    tops = {_top(path, site) for path in stack.changes}
    if _may_move_packages(stack, site, tops):
        site = _surveyed(base, settings, stack)
    tree = Installed(stack, site)
    touched = [name for name in PROTECTED if name in tops and _has(base, name)]
    lifted, below = request.install.values.replace, Layered(base.stack)
    broken = disturbed(base.tree, tree, lifted, request.platform, touched)
    broken += mismatched_kernels(base.tree, tree, lifted, base.env)
    names = {import_name(wheel.name) for wheel, _ in wheels}
    broken += overwritten(Installed(below, base.tree.site), tree, names, [*lifted, *removed])
    stack.read_below |= below.read_below
    if broken:
        raise Failure(
            "\n".join(
                [
                    f"{request.install.where}: `install` changes packages that the base depends "
                    "on:",
                    *broken,
                ]
            )
        )
    _require_found(tree, [wheel for wheel, _ in wheels])
    return dataclasses.replace(base, stack=stack, tree=tree)


def _is_only_hidden(old: Distribution, stack: Layered, site: Site) -> bool:
    """Tell whether it belongs to the system or an outer environment, where pip leaves it."""
    folders = [stack.realpath(each) for each in site.directories]
    later = folders[folders.index(site.install_dir) + 1 :] if site.install_dir in folders else []
    is_outside = not old.info.startswith(join(scheme(stack, site, "")["data"], ""))
    return is_outside and dirname(old.info) in later and dirname(old.info).endswith("-packages")


def _top(path: str, site: Site) -> str:
    """Return the name of the package or module that a path belongs to, if any."""
    for folder in (site.install_dir, *site.directories):
        if path.startswith(f"{folder}/"):
            return re.split("[/.]", path[len(folder) + 1 :])[0]
    return ""


def _has(base: ImageFiles, package: str) -> bool:
    site = base.tree.site
    in_a_folder = any(base.stack.is_dir(join(each, package)) for each in site.directories)
    return bool(site.roots.get(package)) or in_a_folder or package in installed(base.tree)


def _may_move_packages(stack: Layered, site: Site, tops: set[str]) -> bool:
    """Tell whether the base's own survey may no longer hold. A new one reads many small files."""
    if site.unknown_code or site.doubts or site.warnings or tops & site.roots.keys():
        return True
    markers = tuple(f"/{name}/__init__.py" for name in site.roots)
    if any(START_UP.search(path) or path.endswith(markers) for path in stack.changes):
        return True
    declared = (new for path, new in stack.files.items() if basename(path) == "entry_points.txt")
    return any(b"[vllm." in each.read() for each in declared)


def _surveyed(base: ImageFiles, settings: Mapping[str, Any], stack: Layered) -> Site:
    site, home = base.tree.site, home_of(stack, base.env, settings.get("User") or "")
    started = base.env | {"HOME": home, "PWD": base.workdir}
    packages = base.search.packages | (site.roots.keys() - set(site.plugins))
    try:
        site = vetted(stack, survey(stack, started, packages), settings, started, base.search)
    except LocateError as error:
        raise Failure(f"{base.label}, after `install`: {error}") from None
    # A base's vendored copies are taken to be idle, but nothing vouches for what a wheel brings.
    copies = {each for name in base.search.packages for each in stack.packages_named(name)}
    copies -= set(site.roots.values())
    new = [*site.unknown_code, *(f"{each}/__init__.py" for each in copies)] & stack.files.keys()
    if site.unknown_code and copies and new and not site.doubts:
        code, others = ", ".join(site.unknown_code), ", ".join(sorted(copies))
        return dataclasses.replace(site, doubts=[f"{code} runs code that may import {others}"])
    return site


def _require_found(tree: Installed, wheels: Sequence[LockedWheel]) -> None:
    has = installed(tree)
    for wheel in wheels:
        found = has.get(import_name(wheel.name))
        if found is None or parse_version(found.version) != parse_version(wheel.version):
            other = found.info if found else "nothing"
            raise NeedsDocker(f"Python would find {other} in place of {wheel.file}")


def with_wheels(source: Source, wheels: Sequence[Fetched]) -> Source:
    """Return the source unchanged where only an image could show what the wheels do to vLLM."""
    owners = {name: wheel for wheel in wheels for name in wheel.names}
    tree = Wheel(owners, lambda name: read_member(owners[name].file, owners[name].archive, name))
    is_moved = any(".data/purelib/" in name or ".data/platlib/" in name for name in owners)
    if tree.has_package("vllm") or is_moved or any(map(START_UP.search, owners)):
        return source
    plugins = source.plugins | tree.plugins()
    combined = Combined([tree, source.tree])
    return dataclasses.replace(source, tree=combined, plugins=plugins, has_install=True)


def uninstall(stack: Layered, distribution: Distribution, env: Mapping[str, str]) -> None:
    if not (paths := files_of(distribution, stack)):
        raise NeedsDocker(f"{distribution.info} has no RECORD to show which files are its own")
    site = dirname(distribution.info)
    paths |= set(_files_in(stack, distribution.info))
    files = [path for path in paths if (node := stack.node(path)) and node.entry.kind != "dir"]
    files += stale_bytecode(stack, files, env)
    for path in files:
        stack.remove(path)
    # pip leaves the folders outside the site, such as bin, even if they are empty.
    folders = {each for path in files for each in _above(path) if each.startswith(f"{site}/")}
    for folder in sorted(folders, reverse=True):  # so each comes before its parent
        cache = join(folder, "__pycache__")
        if stack.listdir(folder) == ["__pycache__"] and stack.realpath(cache) == cache:
            for path in [*_files_in(stack, cache), cache]:
                stack.remove(path)
        if not stack.listdir(folder):  # or Python would import it as an empty package
            stack.remove(folder)


def stale_bytecode(stack: Layered, paths: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Return what was compiled from those of the paths that are Python source."""
    stems: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            stems.setdefault(dirname(path), set()).add(basename(path).removesuffix(".py"))
    found = []
    for folder, names in stems.items():
        caches = [folder, join(folder, "__pycache__")]
        caches += [prefix + folder] if (prefix := env.get("PYTHONPYCACHEPREFIX")) else []
        for cache in map(stack.realpath, caches):
            compiled = (name for name in stack.listdir(cache) if name.endswith(".pyc"))
            found += [join(cache, name) for name in compiled if name.partition(".")[0] in names]
    return found


def _files_in(stack: Layered, folder: str) -> Iterator[str]:
    for path in (join(folder, name) for name in stack.listdir(folder)):
        node = stack.node(path)
        yield from _files_in(stack, path) if node and node.entry.kind == "dir" else [path]


def _above(path: str) -> Iterator[str]:
    while (path := dirname(path)) != "/":
        yield path
