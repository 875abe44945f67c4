"""Read a tar stream's headers, within limits.

Not `tarfile`: that takes several times as long over each header, which leaves the inflating
thread waiting, and it takes a damaged header for the end of the archive.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vllm_images.errors import BadInput
from vllm_images.runtime.patching.tree import to_text

MAX_ENTRIES = 1_000_000
MAX_UNPACKED_BYTES = 256 << 30
MAX_READ_BYTES = 16 << 20  # of one file that is read, or of one extended header
_BLOCK = 512
_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s6s82x155s12x")
_KINDS = {b"0": "file", b"\0": "file", b"7": "file", b"1": "hardlink", b"2": "symlink", b"5": "dir"}
_LONG_FIELDS = {b"L": "path", b"K": "linkpath"}  # GNU's, under their PAX names
_NO_CONTENT = b"123456"


class ChunkReader:
    """This file can only move forward, and skipping copies nothing."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._chunk = b""
        self._at = 0
        self._position = 0

    def read(self, size: int) -> bytes:
        if self._at + size <= len(self._chunk):
            self._advance(size)
            return self._chunk[self._at - size : self._at]
        parts = []
        while size > 0 and self._fill():
            parts.append(self._chunk[self._at : self._at + size])
            size -= self._advance(len(parts[-1]))
        return b"".join(parts)

    def readinto(self, buffer: memoryview) -> int:
        self._fill()
        part = memoryview(self._chunk)[self._at : self._at + len(buffer)]
        buffer[: len(part)] = part
        return self._advance(len(part))

    def seek(self, position: int, whence: int = 0) -> int:
        if whence or position < self._position:
            raise ValueError("a stream cannot go back")
        while self._position < position and self._fill():
            self._advance(min(position - self._position, len(self._chunk) - self._at))
        return self._position

    def tell(self) -> int:
        return self._position

    def _fill(self) -> bool:
        if self._at == len(self._chunk):
            self._chunk, self._at = next(filter(None, self._chunks), b""), 0
        return bool(self._chunk)

    def _advance(self, count: int) -> int:
        self._at += count
        self._position += count
        return count


class Header(NamedTuple):
    name: str
    kind: str  # file, dir, symlink, hardlink or other
    mode: int
    uid: int
    gid: int
    mtime: int
    size: int
    link: str
    extended: dict[str, str]


def headers(reader: ChunkReader) -> Iterator[Header]:
    """Yield each header with the reader at its entry's content. Damage raises ValueError."""
    extended: dict[str, str] = {}
    for _ in range(MAX_ENTRIES + 1):  # extended headers count too
        block = reader.read(_BLOCK)
        if block.count(0) == len(block):
            return _require_end(reader)
        header, flag = _header(block, extended)
        end = reader.tell() + header.size
        if end > MAX_UNPACKED_BYTES:
            raise BadInput(
                f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB, so this image "
                "cannot be used"
            )
        if flag == b"x":
            extended = _records(content(reader, header))
        elif flag in _LONG_FIELDS:
            extended[_LONG_FIELDS[flag]] = _text(content(reader, header))
        elif flag != b"g":  # engines ignore global headers
            if flag == b"S" or "GNU.sparse.size" in extended or "GNU.sparse.name" in extended:
                raise BadInput(f"{header.name} is a sparse file; use the docker builder")
            yield header
            extended = {}
        if reader.seek(end + -end % _BLOCK) < end:
            raise ValueError(f"it ends inside {header.name!r}")
    raise BadInput(f"more than the limit of {MAX_ENTRIES} entries")


def content(reader: ChunkReader, header: Header) -> bytes:
    if header.size > MAX_READ_BYTES:
        raise BadInput(
            f"the file {header.name} has to be read, but is over the limit of "
            f"{MAX_READ_BYTES >> 20} MB; use an image in which it is smaller"
        )
    return reader.read(header.size)


def _header(block: bytes, extended: dict[str, str]) -> tuple[Header, bytes]:
    if len(block) < _BLOCK:
        raise ValueError("it ends inside a header")
    name, *numbers, checksum, flag, link, magic, prefix = _HEADER.unpack(block)
    if _number(checksum) != sum(block) - sum(checksum) + 8 * ord(" "):
        raise ValueError("a header's checksum is wrong")
    mode, uid, gid, size, mtime = map(_number, numbers)
    path = f"{_text(prefix)}/{_text(name)}" if prefix[0] and magic == b"ustar\0" else _text(name)
    target = _text(link)
    if extended and flag not in b"xgLK":
        path, target = extended.get("path", path), extended.get("linkpath", target)
        size, uid, gid = (
            int(extended.get(key, old)) for key, old in (("size", size), ("uid", uid), ("gid", gid))
        )
        mtime = int(extended.get("mtime", str(mtime)).partition(".")[0])
    if size < 0:
        raise ValueError("a size is negative")
    kind = "dir" if flag == b"\0" and path.endswith("/") else _KINDS.get(flag, "other")
    size = 0 if flag in _NO_CONTENT else size
    return Header(path, kind, mode & 0o7777, uid, gid, mtime, size, target, extended), flag


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # base 256, for what octal cannot hold
        return int.from_bytes(field if field[0] == 0xFF else field[1:], signed=field[0] == 0xFF)
    return int(field.strip(b" \0") or b"0", 8)


def _text(field: bytes) -> str:
    return to_text(field.partition(b"\0")[0])


def _records(data: bytes) -> dict[str, str]:
    """Each is "LENGTH KEY=VALUE" and a line feed, with LENGTH counting all of it."""
    records, at = {}, 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        key, equals, value = data[space + 1 : max(end - 1, 0)].partition(b"=")
        if not equals or end > len(data):
            raise ValueError("an extended header is damaged")
        records[to_text(key)], at = to_text(value), end
    return records


def _require_end(reader: ChunkReader) -> None:
    """This also drains the stream, at whose end the digest is checked."""
    rest = reader.read(MAX_READ_BYTES + 1)
    if rest.count(0) < len(rest) or len(rest) > MAX_READ_BYTES:
        raise ValueError("there is data after the last entry")
