"""Read a file as people really save it."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from vllm_images.errors import BadInput, Where, shown

MAX_YAML_BYTES = 1 << 20
MAX_PATCH_BYTES = 16 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)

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
    """Decode UTF-8, or UTF-16 or UTF-32 as Windows tools write them, keeping the line ends."""
    try:
        return content.decode(_encoding(content)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Where(path, line).error("this is not UTF-8 text; save the file as UTF-8") from None


def encode_like(text: str, model: bytes) -> bytes:
    """Encode as another file is, with a byte-order mark if that has one."""
    encoding = _encoding(model)
    mark = "\ufeff".encode(encoding)
    return mark * model.startswith(mark) + text.encode(encoding)


def _encoding(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and content[:4].count(0) == 2:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return encoding


def read_text(path: Path, limit: int = MAX_YAML_BYTES, pending: Pending = NOTHING) -> str:
    text = decode(read_bytes(path, limit, pending), path)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def inside(root: Path, path: Path, where: Where) -> Path:
    """Return the path with its links resolved, and require it to lie under `root`."""
    resolved = Path(os.path.realpath(path)) if "\0" not in str(path) else Path("/")
    if not resolved.is_relative_to(root):
        raise where.error(f"{shown(path)} reaches outside {shown(root)}")
    return resolved
