"""Work out how a patch's folder changes when a form is stored or dropped. Nothing is written."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from vllm_images.catalog import document, json_schema, text, yaml_file
from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.yaml_edit import Key, YamlEditor
from vllm_images.patchwork.edited_files import files_under
from vllm_images.patchwork.sharing import users_outside
from vllm_images.runtime.patching.forms import MERGEABLE
from vllm_images.runtime.patching.judge import content_hash
from vllm_images.runtime.patching.textdiff import file_diff
from vllm_images.runtime.patching.tree import Changes, Tree, to_bytes

Kind = Literal["diff", "files"]
_CHANGE_KEYS = (*MERGEABLE, "root")
_PLAIN_KEYS = {*_CHANGE_KEYS, "made_for", "same_as"}  # the last two mean nothing to an only form


def new_manifest(project: ProjectFiles, values: Mapping[str, object]) -> bytes:
    pointer = json_schema.pointer("patch", 3) if (project.root / "schemas").is_dir() else ""
    return (pointer + yaml_file.dump({k: value for k, value in values.items() if value})).encode()


def usual_description(paths: Iterable[str]) -> str:
    return f"Changes {', '.join(list(paths)[:3])}."


class PatchFolder:
    """A built-in patch is copied into the project, where it then takes the built-in one's place."""

    def __init__(self, project: ProjectFiles, name: str, stored: LoadedPatch | bytes) -> None:
        """Start from a stored patch, or from the manifest of a new one."""
        self.folder = project.own(f"recipes/patches/{name}")
        self._real = Path(os.path.realpath(self.folder))
        self._files: dict[Path, bytes | None] = {}
        if isinstance(stored, bytes):
            self.manifest = self.folder / "patch.yaml"
            self._files[self.manifest] = stored
        else:
            self.manifest = self.folder / stored.manifest.name
            if stored.manifest != self.manifest:
                copied = files_under(stored.manifest.parent).items()
                self._files |= {self.folder / name: file.read_bytes() for name, file in copied}
        self._pending = project.with_pending(self._files).pending
        self._editor = YamlEditor(self.manifest, self._pending)
        self._shared = users_outside(project, self._real).keys()
        self._named_at_first = self._named(self._places()) - self._shared

    @property
    def changes(self) -> dict[Path, bytes | None]:
        unused = self._named_at_first - self._named(self._places())
        gone = dict.fromkeys(each for each in unused if self._real in each.parents)
        return self._files | gone | {self.manifest: self._editor.content}

    def add_form(self, kind: Kind, before: Tree, changes: Changes, keys: dict[str, Any]) -> None:
        if not self._places():
            self._put_change((), self._stored(kind, before, changes, "fix", None))
            return
        stem = "-".join(re.findall(r"[\w.]+", keys["made_for"].rpartition("/")[2]))[:80].strip(".")
        form = keys | self._stored(kind, before, changes, stem or "form", None)
        count = len(self._at(()).get("forms") or [])
        self._editor.put(*((("forms", count), form) if count else (("forms",), [form])))

    def replace_form(self, number: int, kind: Kind, before: Tree, changes: Changes) -> None:
        at = self._places()[number]
        self._put_change(at, self._stored(kind, before, changes, "fix", at))

    def drop_form(self, number: int) -> None:
        if at := self._places()[number]:
            self._editor.remove(at)
        else:
            self._put_change((), {})
        left = self._at(())["forms"]
        if len(self._places()) == len(left) == 1 and left[0].keys() <= _PLAIN_KEYS:
            self._put_change((), {key: left[0][key] for key in _CHANGE_KEYS if key in left[0]})
            left = []
        if not left:
            self._editor.remove(("forms",))

    def _put_change(self, at: tuple[Key, ...], change: dict[str, Any]) -> None:
        old = self._at(at)
        for key in (key for key in _CHANGE_KEYS if key in old and old[key] != change.get(key)):
            self._editor.remove((*at, key))
        for key in (key for key in change if old.get(key) != change[key]):
            self._editor.put((*at, key), change[key])

    def _stored(
        self, kind: Kind, before: Tree, changes: Changes, stem: str, at: tuple[Key, ...] | None
    ) -> dict[str, Any]:
        """Add the change's files and return its keys. The form at `at` hands on its file names."""
        old = {} if at is None else self._at(at)
        others = self._named([each for each in self._places() if each != at]) | self._shared
        own = {p for p in self._named([] if at is None else [at]) if self._real in p.parents}

        def add(wanted: str, fallback: str, content: bytes) -> str:
            numbered = (fallback.replace(stem, f"{stem}-{n}", 1) for n in itertools.count(2))
            names = itertools.chain(filter(None, [wanted]), [fallback], numbered)
            name = next(each for each in names if is_free(self._path(each)))
            self._files[self._path(name)] = content
            return name

        def is_free(path: Path) -> bool:
            is_taken = text.is_file(path, self._pending) or self._real not in path.parents
            return path in own - others or not is_taken

        if kind == "diff":
            diffs = (file_diff(p, before.read(p), new, sections=True) for p, new in changes.items())
            content = to_bytes(self._preamble(old.get("diff")) + "".join(diffs))
            return {"diff": add(old.get("diff", ""), f"{stem}.diff", content)}
        names, entries = {each["file"]: each["from"] for each in _listed(old.get("files"))}, []
        for path, new in changes.items():
            entry = {"file": path, "from": add(names.get(path, ""), f"{stem}/{path}", new or b"")}
            replaces = content_hash(before.read(path))
            entries.append(entry | ({"replaces": replaces} if replaces else {}))
        return {"files": entries}

    def _preamble(self, name: str | None) -> str:
        """Return the comments or the commit message above a stored diff."""
        if not name:
            return ""
        diff = text.read_text(self._path(name), text.MAX_PATCH_BYTES, self._pending)
        return re.split(r"(?m)^(?:diff -|Index: |--- .*\n\+\+\+ )", diff, maxsplit=1)[0]

    def _places(self) -> list[tuple[Key, ...]]:
        """Return where each form is in the manifest, in the order of `forms_of`."""
        top = self._at(())
        listed = [("forms", number) for number in range(len(_listed(top.get("forms"))))]
        return [*([()] if any(top.get(kind) for kind in MERGEABLE) else []), *listed]

    def _at(self, at: tuple[Key, ...]) -> dict[str, Any]:
        edited = {Path(os.path.realpath(self.manifest)): self._editor.content}
        values: dict[str, Any] = document.load(self.manifest, edited).plain()
        return values["forms"][at[1]] if at else values

    def _named(self, places: list[tuple[Key, ...]]) -> set[Path]:
        forms = [self._at(at) for at in places]
        names = [each["from"] for form in forms for each in _listed(form.get("files"))]
        return set(map(self._path, names + [form["diff"] for form in forms if form.get("diff")]))

    def _path(self, name: str) -> Path:
        """Follow links, as a file that lies outside the folder is not ours to change."""
        return Path(os.path.realpath(self.folder / name.replace("\\", "/")))


def _listed(value: Any) -> list[dict[str, Any]]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []
