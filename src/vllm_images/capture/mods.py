"""Capture the mods of a spark-vllm-docker recipe, each on top of those before it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vllm_images.capture.capturing import base_image, captured, stored_files
from vllm_images.capture.parts import mod_parts
from vllm_images.capture.script import Script
from vllm_images.errors import Failure
from vllm_images.importing.spark_recipe import Mod
from vllm_images.progress import Remark
from vllm_images.workspace import Workspace


class Modded(NamedTuple):
    values: dict[str, Any]  # of the recipe
    files: dict[Path, bytes | None]
    modes: dict[Path, int]
    notes: list[Remark]


def with_mods(
    workspace: Workspace, values: dict[str, Any], mods: Sequence[Mod], how: Script | None
) -> Modded:
    """Run them with the options of `how`. A mod that cannot be run here is named as lacking."""
    done, base = Modded(dict(values), {}, {}, []), values["base"]
    found = [each for each in mods if how and each.script.is_file()]
    try:
        if found:
            base_image(workspace, workspace.image_name(base))
    except Failure as error:
        done.notes.append(Remark.warning(f"the recipe's mods were not imported: {error.cause}"))
        found = []
    earlier: dict[str, bytes] = {}
    for mod in found:
        assert how
        script, name = replace(how, path=mod.script), _free(workspace, mod.name, done)
        with captured(workspace, script, workspace.image_name(base), True, earlier) as (run, _):
            parts = mod_parts(run, name, how.allow_partial)
        files, modes = stored_files(workspace, parts, f"The spark-vllm-docker mod {mod.typed}.")
        done.files.update(files)
        done.modes.update(modes)
        done.notes.extend(parts.notes)
        changes = parts.edits.changes
        earlier |= {parts.edits.places[p]: new for p, new in changes.items() if new is not None}
        _add(done.values, parts.values | ({"patches": [name]} if changes else {}))
    if lacking := [each for each in mods if each not in found]:
        note = f"It lacks that recipe's mods: {', '.join(each.typed for each in lacking)}."
        done.values["evidence"] = values["evidence"] | {"note": note}
        done.notes.extend(Remark.note(each.advice(base)) for each in lacking)
    return done


def _free(workspace: Workspace, name: str, done: Modded) -> str:
    """Another recipe may have the same mod, captured on another base."""
    names = (name if n == 1 else f"{name}-{n}" for n in range(1, 1000))
    recipes = workspace.files.root / "recipes"

    def is_taken(folder: Path) -> bool:
        return folder.exists() or any(folder in each.parents for each in done.files)

    return next(
        n for n in names if not any(is_taken(recipes / k / n) for k in ("patches", "files"))
    )


def _add(values: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            _add(values[key], value)
        else:
            values[key] = values.get(key, []) + value if isinstance(value, list) else value
