"""Read the files that somebody has edited, without what an editor did of its own accord."""

import os
import re
from pathlib import Path

from vllm_images.catalog import text
from vllm_images.errors import BadInput

_LITTER = re.compile(
    r"\..*|__pycache__|.*\.(pyc|orig|rej|bak|dist-info|egg-info)|.*~|#.*#|Thumbs\.db|desktop\.ini"
)


def is_litter(path: str) -> bool:
    return any(_LITTER.fullmatch(part) for part in path.split("/"))


def files_under(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise BadInput(f"{root} is not a directory")
    files: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not is_litter(name)]
        paths = (Path(folder, name) for name in names if not is_litter(name))
        files |= {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    return files


def read_edited(path: Path, original: bytes | None) -> bytes:
    """Return a file's content, with the original's line ends and with Python in plain UTF-8."""
    content = text.read_bytes(path, text.MAX_PATCH_BYTES)
    is_python = path.suffix == ".py"
    if content == original or not (is_python or (original and b"\0" not in original)):
        return content
    if is_python and _is_plain_utf8(original or b""):
        content = text.decode(content, path).encode()
    if b"\r" not in (original or b""):
        content = re.sub(rb"\r+\n|\r" if is_python else rb"\r\n", b"\n", content)
    return content


def _is_plain_utf8(content: bytes) -> bool:
    return content.decode("utf-8-sig", "replace").encode() == content
