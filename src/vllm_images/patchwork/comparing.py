"""Find how an edited directory differs from its original, which is a directory or a source."""

import filecmp
from collections.abc import Mapping
from pathlib import Path

from vllm_images.catalog import text
from vllm_images.errors import BadInput
from vllm_images.patchwork.edited_files import files_under, read_edited
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Tree, package_of
from vllm_images.sources.browsing import read_all


def directories_diff(original: Path, edited: Path) -> str:
    """Return the diff of two checkouts, site-packages folders or copies of one package."""
    before, after = files_under(original), files_under(edited)
    prefix = f"{_package_name(original, edited)}/" if "__init__.py" in after else ""
    diffs = []
    for name in sorted(before.keys() | after.keys()):
        is_in_both = name in before and name in after
        if not (is_in_both and filecmp.cmp(before[name], after[name], shallow=False)):
            old = text.read_bytes(before[name], text.MAX_PATCH_BYTES) if name in before else None
            diffs.append(_diff(prefix + name, old, after.get(name)))
    return "".join(diffs)


def package_files(edited: Path, root: str | None) -> dict[str, Path]:
    """Return a directory's files by paths that start with their package, less compiled ones."""
    files = files_under(edited)
    if root in (None, ".") and "__init__.py" in files:
        root = _package_name(edited, edited)
    prefix = "" if root in (None, ".") else f"{root}/"
    return {prefix + name: file for name, file in files.items() if ".so" not in file.suffixes}


def source_diff(original: Tree, files: Mapping[str, Path]) -> str:
    """Return the diff of these files alone, as they may be all that was copied out."""
    paths = sorted(path for path in files if original.has_package(package_of(path)))
    if not paths:
        raise BadInput(
            "no edited file is in a package of the original; paths start with the package's "
            "name, or --root names the folder that they are in"
        )
    before = read_all(original, paths)
    return "".join(_diff(path, before.get(path), files[path]) for path in paths)


def _diff(path: str, old: bytes | None, edited: Path | None) -> str:
    new = read_edited(edited, old) if edited else None
    return "" if old == new else file_diff(path, old, new, sections=True)


def _package_name(original: Path, edited: Path) -> str:
    if (edited / "envs.py").is_file() and (edited / "sampling_params.py").is_file():
        return "vllm"
    shorter, longer = sorted((original.resolve().name, edited.resolve().name), key=len)
    if shorter.isidentifier() and longer.startswith(shorter):  # as with yue2 and yue2.orig
        return shorter
    raise BadInput(
        f"cannot tell which package the folder {edited} is a copy of; give both folders the "
        "package's name, as in a/vllm and b/vllm"
    )
