"""Read a patch's folder into the value that is checked and applied."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from vllm_images.catalog import document, text
from vllm_images.catalog.diff_paths import select
from vllm_images.catalog.diffs import parse_diff
from vllm_images.catalog.patch_schema import Change, PatchFile
from vllm_images.catalog.text import NOTHING, Pending
from vllm_images.catalog.validation import validate
from vllm_images.errors import Where
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.patching.tree import to_text

_MAX_SCRIPT_FILES = 1000


@dataclass(frozen=True)
class LoadedPatch:
    spec: Patch
    manifest: Path
    files: dict[str, bytes] = field(default_factory=dict)  # a script's folder
    notes: list[str] = field(default_factory=list)
    same_as: list[list[str]] = field(default_factory=list)  # of each form; no image holds them


def load_patch(manifest: Path, root: Path, pending: Pending = NOTHING) -> LoadedPatch:
    """Load a patch, none of whose files may lie outside the project at `root`."""
    folder, node = manifest.parent, document.load(manifest, pending)
    parsed = validate(PatchFile, node)
    notes = (
        [f"the patch is only a part of the original change: {parsed.partial}"]
        if parsed.partial
        else []
    )

    def named(name: str, *key: str | int) -> Path:
        where = node.find(*key).where
        path = text.inside(root, folder / name.replace("\\", "/"), where)
        if not text.is_file(path, pending):
            raise where.error(f"there is no file {name} beside {manifest.name}")
        return path

    def read_in(change: Change, *at: str | int) -> dict[str, Any]:
        unread = {"root", "forms", "same_as", *([] if parsed.script else ["partial"])}
        dumped = change.model_dump(by_alias=True, exclude_none=True, exclude=unread)
        for index, entry in enumerate(dumped["files"]):
            path = named(entry.pop("from"), *at, "files", index, "from")
            entry["content"] = to_text(_content(path, pending))
        if change.diff:
            path = named(change.diff, *at, "diff")
            diff = text.decode(text.read_bytes(path, text.MAX_PATCH_BYTES, pending), path)
            selection = select(parse_diff(diff, path), change.root)
            dumped["diff"] = selection.parts
            notes.extend(selection.notes)
        return {key: value for key, value in dumped.items() if value != []}

    # The order of the keys is part of a recipe's hash.
    first = parsed.model_dump(include={"description", "upstream"}, exclude_none=True)
    spec = cast(Patch, first | read_in(parsed) | {"name": folder.name})
    if parsed.forms:
        forms = [read_in(form, "forms", index) for index, form in enumerate(parsed.forms)]
        spec["forms"] = cast(list[Patch], forms)
    if parsed.plugin:
        source = text.read_text(named(parsed.plugin, "plugin"), text.MAX_PATCH_BYTES)
        spec["plugin"] = source.rstrip() + "\n"
    files = {}
    if parsed.script:
        where = node.find("script", "path").where
        path = text.inside(folder.resolve(), named(parsed.script.path, "script", "path"), where)
        files = _script_folder(manifest, root, where)
        spec["script"]["path"] = path.relative_to(folder.resolve()).as_posix()
        spec["script"]["files"] = {name: content_hash(content) for name, content in files.items()}
    same_as = [list[str]()] * bool(parsed.kinds) + [each.same_as for each in parsed.forms]
    return LoadedPatch(spec, manifest, files, notes, same_as)


def _content(path: Path, pending: Pending = NOTHING) -> bytes:
    if path.suffix in (".py", ".sh"):
        return text.read_text(path, text.MAX_PATCH_BYTES, pending).encode()
    return text.read_bytes(path, text.MAX_PATCH_BYTES, pending)


def _script_folder(manifest: Path, root: Path, where: Where) -> dict[str, bytes]:
    """Read the folder without its hidden files, so that a stray .env reaches no layer."""
    files: dict[str, bytes] = {}
    for folder, subfolders, names in os.walk(manifest.parent):
        subfolders[:] = [name for name in subfolders if name[0] != "." and name != "__pycache__"]
        for path in (Path(folder, name) for name in names if name[0] != "."):
            if path != manifest:
                name = path.relative_to(manifest.parent).as_posix()
                files[name] = _content(text.inside(root, path, where))
            if len(files) > _MAX_SCRIPT_FILES:
                raise where.error(
                    f"its folder has more than the limit of {_MAX_SCRIPT_FILES} files"
                )
    return dict(sorted(files.items()))
