"""Decide which files of a diff can go into an installed package, and under which paths."""

import re
from dataclasses import dataclass, field
from posixpath import basename

from vllm_images.catalog.diffs import FileDiff
from vllm_images.catalog.patch_schema import package_path
from vllm_images.runtime.patching.model import DiffPart

_NOT_INSTALLED = ("tests", "test", "docs", "doc", "examples", "benchmarks", "tools", "scripts")
_PACKAGING = ("docker", "requirements")
# vLLM's own folders. `check` finds a path in any other folder, from the source itself.
_VLLM_FOLDERS = """
assets attention compilation config core cute_utils device_allocator distributed engine entrypoints
executor inputs ir kernels logging_utils lora model_executor models multimodal parser platforms
plugins profiler ray reasoning renderers snapshot third_party tilelang_utils tokenizers tool_parsers
tracing transformers_utils triton_utils usage utils v1 vllm_flash_attn worker
"""
_COMPILED_AT_RUN_TIME = ("flashinfer/data/", "aiter_meta/")
_COMPILED = re.compile(
    r"^(csrc|cmake|rust)/|(^|/)(CMakeLists\.txt|Cargo\.(toml|lock))$"
    r"|\.(c|cc|cpp|cxx|cu|cuh|h|hpp|hip|inl|rs|pyx|cmake|so)$"
)


@dataclass
class Selection:
    parts: list[DiffPart] = field(default_factory=list)
    text: str = ""  # the diff, less the dropped files
    notes: list[str] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)  # that were dropped on request


def require_rooted(diffs: list[FileDiff]) -> None:
    """Refuse a diff that may have been made inside the vllm folder, as it would patch nothing."""
    paths = [installed_path(diff.path) for diff in diffs]
    if not any(path.startswith("vllm/") for path in paths):
        for diff, path in zip(diffs, paths, strict=True):
            top = path.partition("/")[0]
            if top in _VLLM_FOLDERS.split() or (top.endswith(".py") and top != "setup.py"):
                raise diff.where.error(
                    f"{path} looks like a path inside vllm. Pass --root vllm, or the folder that "
                    "the paths start in; --root . takes them as they are"
                )


def select(diffs: list[FileDiff], root: str | None = None, python_only: bool = False) -> Selection:
    selection = Selection()
    for diff in diffs:
        path = installed_path(diff.path, root)
        if reason := why_dropped(path):
            selection.notes.append(f"dropped {path}: {reason}")
        elif _COMPILED.search(path) and not path.startswith(_COMPILED_AT_RUN_TIME):
            if not python_only:
                raise diff.where.error(
                    f"{path} is compiled source; changing it needs a source build of the base "
                    "image. If the Python part works without it, `patch new --python-only` takes "
                    "just that"
                )
            selection.compiled.append(path)
        elif diff.action == "change" and not diff.hunks and not diff.binary:
            selection.notes.append(f"dropped {path}: only its mode changes")
        else:
            selection.parts.append(_part(diff, path, root))
            selection.text += diff.text
    if not selection.parts:
        dropped = "".join(f"\n  {note}" for note in selection.notes)
        raise diffs[0].where.error(
            "the diff changes no file of an installed package, so there is nothing to "
            f"patch{dropped}"
        )
    return selection


def installed_path(path: str, root: str | None = None) -> str:
    if inside := re.search(r"(?:^|/)(?:site|dist)-packages/(.+)", path):
        return inside[1]
    path = re.sub(r"^(\./|[abiw]/|(old|new|orig|before|after)/)", "", path)
    if path.startswith("/") and (known := re.fullmatch(r".*/(vllm(?:_\w+)?/.+)", path)):
        return known[1]
    return path.removeprefix("src/") if root in (None, ".") else f"{root}/{path}"


def why_dropped(path: str) -> str | None:
    top, slash, _ = path.partition("/")
    if top in (*_NOT_INSTALLED, *_PACKAGING) or (top.startswith(".") and top != ".."):
        return "tests, docs and tooling are not installed"
    if basename(path).lower().endswith((".md", ".rst")):
        return "docs do not change what runs"
    if (
        not slash
        and not _COMPILED.search(path)
        and (path == "setup.py" or not path.endswith(".py"))
    ):
        return "it is not part of an installed package"
    return None


def _part(diff: FileDiff, path: str, root: str | None) -> DiffPart:
    if diff.binary or diff.action == "copy":
        raise diff.where.error(f"{path} is a binary file, a link or a copy; add it with `files`")
    try:
        part: DiffPart = {"file": package_path(path), "action": diff.action, "hunks": diff.hunks}
        if diff.action == "rename":
            part["renamed_from"] = package_path(installed_path(diff.old, root))
    except ValueError as error:
        raise diff.where.error(str(error)) from None
    return part | {"blobs": diff.blobs}
