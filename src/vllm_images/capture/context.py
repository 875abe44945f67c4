"""Copy a script's surroundings into an archive."""

import os
import re
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.capture.inside.protocol import CONTEXT
from vllm_images.capture.wording import listed
from vllm_images.catalog import text
from vllm_images.containers.container import add_file
from vllm_images.errors import BadInput, shown
from vllm_images.progress import Remark

_LARGEST_FILE = 256 << 20
_MAX_BYTES = 1 << 30
_MAX_FILES = 50_000
_SKIPPED = {".git", "__pycache__", "node_modules"}
_SHELL_SUFFIXES = (".sh", ".bash", ".env")
_COMMENT = re.compile(r"""(\\.|'[^'\n]*'|"(?:\\.|[^"\\\n])*")|(?<![^\s;])#.*""")
_MESSAGE = re.compile(r"""\b(?:echo|printf) +(?:'[^'\n]*'|"[^"`(\n]*"|[^;&|()`'"\n])*""")
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#!.*\b(ba)?sh\b")


@dataclass
class Copy:
    hollow: dict[str, int] = field(default_factory=dict)  # files too large to copy, and their size
    shell: dict[str, str] = field(default_factory=dict)  # each shell file, less its comments
    notes: list[Remark] = field(default_factory=list)

    def sources(self, script: str) -> str:
        """Return the text of the script, and of each shell file that it names, and so on."""
        found = {script: self.shell.get(script, "")}
        while more := {
            path: content
            for path, content in self.shell.items()
            if path not in found and any(_names(each, path) for each in found.values())
        }:
            found |= more
        return "\n".join(found.values())


def _names(script: str, path: str) -> bool:
    name = os.path.basename(path)
    pattern = rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"
    return name in script and re.search(pattern, _MESSAGE.sub("", script)) is not None


def copy_context(tar: tarfile.TarFile, context: Path, script: Path) -> Copy:
    copy, converted, left_out = Copy(), [], []
    for path in _paths(context):
        name = path.relative_to(context).as_posix()
        entry = tarfile.TarInfo(f"{CONTEXT}/{name}".lstrip("/"))
        if path.is_symlink() and (real := Path(os.path.realpath(path))).is_relative_to(context):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.path.relpath(real, path.parent)
            tar.addfile(entry)
        elif path.is_symlink() or not os.access(path, os.R_OK):
            left_out.append(name)
        elif path.is_dir():
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(entry)
        elif path.is_file() and path.stat().st_size > _LARGEST_FILE:
            copy.hollow[name] = path.stat().st_size
            tar.addfile(entry)
        elif path.is_file():
            content = path.read_bytes()
            if (
                path == context / script
                or name.endswith(_SHELL_SUFFIXES)
                or _SHEBANG.match(content)
            ):
                plain = _plain(content, path)
                converted += [name] * (plain != content)
                content = plain
                copy.shell[name] = _COMMENT.sub(r"\1", plain.decode("utf-8", "replace"))
            add_file(tar, entry.name, content, 0o755 if path.stat().st_mode & 0o100 else 0o644)
    if (context / ".git").exists():
        # An empty repository lets a script find its checkout, and holds no history or login.
        for name in ("HEAD", "objects/.keep", "refs/.keep"):
            add_file(tar, f"{CONTEXT}/.git/{name}", b"ref: refs/heads/main\n")
    said = {
        "converted these files to UTF-8 with Unix line ends before the script ran": converted,
        "the script ran without these files, which cannot be read or link outside the --context "
        "folder": left_out,
        "these files were replaced with zeros for the script, as each is over "
        f"{_LARGEST_FILE >> 20} MB": copy.hollow,
    }
    copy.notes = [Remark.note(f"{what}: {listed(names)}") for what, names in said.items() if names]
    return copy


def _paths(context: Path) -> list[Path]:
    paths, total = [], 0
    for folder, subfolders, names in os.walk(context):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name not in _SKIPPED and not os.path.exists(Path(folder, name, "pyvenv.cfg"))
        )
        found = [Path(folder, name) for name in (*subfolders, *sorted(names)) if name != ".git"]
        paths += found
        total += sum(size for each in found if (size := each.lstat().st_size) <= _LARGEST_FILE)
        if len(paths) > _MAX_FILES or total > _MAX_BYTES:
            raise BadInput(
                f"{shown(context)} is over the limit of {_MAX_FILES:,} files or {_MAX_BYTES >> 30} "
                "GB for a script's context; name a smaller folder with --context"
            )
    return paths


def _plain(content: bytes, path: Path) -> bytes:
    """Undo what a Windows editor does to a script, which bash cannot read."""
    try:
        content = text.decode(content, path).encode()
    except BadInput:
        return content  # bash takes any bytes, and this may hold an archive
    return re.sub(rb"\r+\n", b"\n", content) if b"\n" in content else content.replace(b"\r", b"\n")
