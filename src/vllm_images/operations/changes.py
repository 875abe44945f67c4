"""Tell what any image changed in its base."""

from typing import Any, NamedTuple

from vllm_images.bases.resolving import resolve_base
from vllm_images.capture.layers import Compared, compare
from vllm_images.capture.run import package_path
from vllm_images.capture.secrets import typed_secrets
from vllm_images.capture.wheels import earlier_version
from vllm_images.catalog.lock import pin_of
from vllm_images.oci.image import parse_env
from vllm_images.plan.request import BaseRequest
from vllm_images.running.named import open_any
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.serving.secrecy import is_secret, is_secret_variable
from vllm_images.workspace import Workspace

_SETTINGS = {"User": "user", "WorkingDir": "workdir"}


class Change(NamedTuple):
    """A side is None where that image does not have the thing."""

    before: Any
    after: Any


class Changes(NamedTuple):
    image: str
    base: str
    layers: int  # above the base
    diffs: dict[str, str | None]  # of Python files; None if the image has only the edited one
    packages: dict[str, Change]  # their versions
    system_packages: dict[str, Change]
    files: dict[str, str]  # any other, as added, changed or removed
    env: dict[str, Change]
    settings: dict[str, Change]  # command, user and workdir

    def as_json(self) -> dict[str, Any]:
        keys = ("packages", "system_packages", "env", "settings")
        pairs = {k: {name: v._asdict() for name, v in getattr(self, k).items()} for k in keys}
        return self._asdict() | pairs


def compared(workspace: Workspace, image: str, base: str, published: bool = False) -> Compared:
    name, found = open_any(workspace, image, published)
    base = workspace.image_name(base)
    pin = pin_of(workspace.planner.pins, base, found.platform)
    resolved = resolve_base(workspace, BaseRequest(base, found.platform, pin))
    return compare(workspace, name, found, resolved)


def inspect_changes(
    workspace: Workspace, image: str, base: str, *, published: bool = False
) -> Changes:
    """Compare any image with its base. Only its own layers are read, and what they replace."""
    found = compared(workspace, image, base, published)
    stack, diffs, files = found.stack, dict[str, str | None](), {}
    packages = {root: name for name, root in found.roots.items()}
    changed = sorted({*found.written, *found.deleted, *found.edited})
    stack.below.prefetch(path for path in found.deleted if path.endswith(".py"))
    for path in changed:
        node, name = stack.node(path), package_path(packages, path)
        is_text = node is None or (node.entry.kind == "file" and found.is_small(node))
        if path.endswith(".py") and is_text and (name or stack.below.is_file(path)):
            is_edited, name = path in found.edited, name or path.lstrip("/")
            old = earlier_version(found, path) if is_edited else stack.below.read(path)
            is_known = old is not None or not is_edited
            diffs[name] = file_diff(name, old, stack.read(path)) if is_known else None
        else:
            was_there = path in found.edited or stack.below.node(path)
            files[path] = "removed" if node is None else "changed" if was_there else "added"
    versions = [{k: each.version for k, each in e.items()} for e in (found.gone, found.added)]
    sides = (found.base_settings, found.settings)
    return Changes(
        image,
        base,
        len(stack.own),
        diffs,
        {k: Change(*(e.get(k) for e in versions)) for k in sorted({*found.gone, *found.added})},
        {name: Change(*pair) for name, pair in found.system.versions.items()},
        files,
        {k: _masked(k, v) for k, v in _differing(*map(parse_env, sides)).items()},
        _differing(*map(_settings, sides)),
    )


def _differing(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Change]:
    pairs = {key: Change(old.get(key), new.get(key)) for key in sorted({*old, *new})}
    return {key: each for key, each in pairs.items() if each.before != each.after}


def _masked(name: str, change: Change) -> Change:
    return Change(*("***" if e and is_secret_variable(name, e) else e for e in change))


def _settings(settings: Any) -> dict[str, Any]:
    words = [*(settings.get("Entrypoint") or ()), *(settings.get("Cmd") or ())]
    for at, word in enumerate(words):
        flag, equals, _ = word.partition("=")
        if flag.startswith("--") and is_secret(flag):
            words[at : at + 2 - bool(equals)] = [f"{flag}=***"] if equals else [flag, "***"]
    for value in typed_secrets(" ".join(words)):  # inside a shell's line
        words = [word.replace(value, "***") for word in words]
    return {"command": words} | {name: settings.get(k) or None for k, name in _SETTINGS.items()}
