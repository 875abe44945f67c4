"""Find a patch to a kernel's source that a prebuilt module would keep from taking effect."""

import re
from collections.abc import Collection, Iterator, Mapping
from posixpath import basename, dirname, join, normpath
from typing import NamedTuple

from vllm_images.check.problems import (
    ERROR,
    OUR_RULE,
    UNCHECKED,
    WARNING,
    Problem,
    of_entry,
    softened,
)
from vllm_images.runtime.patching.installed import Installed
from vllm_images.runtime.patching.tree import package_of, to_text
from vllm_images.sources import Source
from vllm_images.sources.browsing import all_files, read_all

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".inc", ".inl")
_INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*[<"]([^>"]+)')
_SHOWN = 3


class _Library(NamedTuple):
    """It compiles a module on first use, but only if it finds no prebuilt one."""

    packages: str  # matches the packages that hold its sources and its modules
    inputs: tuple[str, ...]  # how the paths of all that goes into a module start
    own_sources: tuple[str, ...] = ()  # the folders of those that are not vendored
    specs: str = ""  # the folder in which it says what each module is made from
    spec: str = ""  # matches a module's name there, and the list of its sources
    rebuild: str = ""  # the variable that makes it compile every module again


_LIBRARIES = (
    _Library(
        r"flashinfer(_jit_cache\w*)?",
        ("flashinfer/data/", "flashinfer/jit/"),
        ("flashinfer/data/csrc", "flashinfer/data/include"),
        "flashinfer/jit",
        r'gen_jit_spec\(\s*"(\w+)",\s*\[([^\]]*)',
    ),
    _Library(
        "aiter(_meta)?",
        ("aiter_meta/csrc/", "aiter_meta/3rdparty/", "aiter/jit/optCompilerConfig.json"),
        ("aiter_meta/csrc",),
        "aiter/jit",
        r'"(\w+)":\s*\{\s*"srcs":\s*\[([^\]]*)',
        "AITER_REBUILD",
    ),
)


def prebuilt_problems(
    patched: Mapping[str, Collection[str]], env: Mapping[str, str], source: Source, steps: str
) -> Iterator[Problem]:
    """`patched` has each patch's files, and `steps` names what has yet to run in the build."""
    for name, paths in patched.items():
        by_library: dict[_Library, list[str]] = {}
        for path in paths:
            if library := _library_of(path):
                by_library.setdefault(library, []).append(path)
        for library, own in by_library.items():
            subject = ("patches", name)
            if source.image.packages is None:
                cause = (
                    "cannot tell whether a prebuilt kernel module overrides its change to "
                    f"{own[0]}; check against the image to find out"
                )
                yield of_entry(UNCHECKED, subject, cause, "hidden-patch")
            elif env.get(library.rebuild, "0") in ("", "0"):
                for each in _hidden(library, own, source.image.packages(library.packages), subject):
                    yield softened(each, UNCHECKED, f"{steps} may do that") if steps else each


def _library_of(path: str) -> _Library | None:
    known = next((each for each in _LIBRARIES if path.startswith(each.inputs)), None)
    other = _Library(re.escape(package_of(path)), ())
    return known or (other if path.endswith(_COMPILED) else None)


def _hidden(
    library: _Library, paths: list[str], tree: Installed, subject: tuple[str, str]
) -> Iterator[Problem]:
    files = [path for package in tree.site.roots for path in all_files(tree, package)]
    modules = [each for each in files if each.endswith(".so")]
    if not modules:
        return
    sources = _including(library, paths, files, tree)
    names = {k for k, made_of in _specs(library, files, tree) if any(_names(made_of, sources))}
    stale = [each for each in modules if basename(each).removesuffix(".so") in names]
    places = [str(tree.place(each)) for each in stale or modules]
    listed = ", ".join(places[:_SHOWN]) + (
        f" and {len(places) - _SHOWN} more" * bool(places[_SHOWN:])
    )
    remedy = (
        "delete that module in a template's `before_patches` block, so that it is compiled at "
        "the start"
    )
    if library.rebuild:
        remedy += f", or set {library.rebuild}=1 under `env` to compile every module again"
    if stale:
        cause = f"its change to {paths[0]} has no effect, as the prebuilt {listed} is loaded"
        yield of_entry(ERROR, subject, f"{OUR_RULE}{cause}; {remedy}", "hidden-patch")
    else:
        cause = f"its change to {paths[0]} has no effect on a module that is prebuilt"
        doubt = f"cannot tell whether it is part of {listed}"
        yield of_entry(WARNING, subject, f"{cause}, and {doubt}; if so, {remedy}", "hidden-patch")


def _specs(library: _Library, files: list[str], tree: Installed) -> Iterator[tuple[str, list[str]]]:
    """Yield each module that has a fixed name, with the ends of its sources' paths."""
    own = [e for e in files if e.startswith(f"{library.specs}/") and e.endswith((".py", ".json"))]
    for text in read_all(tree, own).values():
        for name, sources in re.findall(library.spec, to_text(text)):
            yield name, re.findall(r"\w[\w/]*\.\w+(?=[\"'])", sources)


def _names(ends: list[str], paths: Collection[str]) -> Iterator[str]:
    return (path for path in paths for end in ends if path.endswith(f"/{end}"))


def _including(library: _Library, paths: list[str], files: list[str], tree: Installed) -> set[str]:
    """Return these files, and all the library's own that include one, directly or not."""
    folders = tuple(f"{each}/" for each in library.own_sources)
    own = [each for each in files if each.startswith(folders) and each.endswith(_COMPILED)]
    by_name: dict[str, list[str]] = {}
    for path in {*own, *paths}:
        by_name.setdefault(basename(path), []).append(path)
    includers: dict[str, list[str]] = {}
    for path, text in read_all(tree, own).items():
        for name in _INCLUDE.findall(to_text(text)):
            alike, beside = by_name.get(basename(name), []), normpath(join(dirname(path), name))
            meant = [beside] if beside in alike else list(_names([name], alike))
            if len(meant) == 1:
                includers.setdefault(meant[0], []).append(path)
    found = list(paths)
    for path in found:
        found += includers.pop(path, [])
    return set(found)
