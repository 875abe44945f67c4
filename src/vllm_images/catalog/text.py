"""Read a file as people really save it."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from vllm_images.errors import BadInput, Where, shown

MAX_YAML_BYTES = 1 << 20
MAX_PATCH_BYTES = 16 << 20

# What a command means to write, by real path, and reads in place of the disk. None is a deletion.
Pending = Mapping[Path, bytes | None]
NOTHING: Pending = {}


def is_file(path: Path, pending: Pending = NOTHING) -> bool:
    real = Path(os.path.realpath(path)) if pending else path
    return pending[real] is not None if real in pending else os.path.isfile(path)


def read_bytes(path: Path, limit: int, pending: Pending = NOTHING) -> bytes:
    content = pending.get(Path(os.path.realpath(path))) if pending else None
    try:
        if content is None:
            with path.open("rb") as file:
                content = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{shown(path)}: {error.strerror}") from None
    if len(content) > limit:
        raise BadInput(f"{shown(path)}: larger than the limit of {limit >> 20} MB")
    return content


def decode(content: bytes, path: Path) -> str:
    """Decode UTF-8, or UTF-16 as PowerShell writes it, keeping the line ends."""
    try:
        return content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Where(path, line).error("this is not UTF-8 text; save the file as UTF-8") from None


def encoding_of(content: bytes) -> str:
    """Go by the byte-order mark alone."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"


def read_text(path: Path, limit: int = MAX_YAML_BYTES, pending: Pending = NOTHING) -> str:
    return plain_text(read_bytes(path, limit, pending), path)


def plain_text(content: bytes, path: Path) -> str:
    text = decode(content, path)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def inside(root: Path, path: Path, where: Where) -> Path:
    """Return the path with its links resolved, and require it to lie under `root`."""
    resolved = Path(os.path.realpath(path)) if "\0" not in str(path) else Path("/")
    if not resolved.is_relative_to(root):
        raise where.error(
            f"{shown(path)} leads outside {shown(root)}; copy what it names into that folder"
        )
    return resolved
