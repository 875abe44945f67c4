"""A layer's bytes -> its tar entries, as a stream and within limits."""

from __future__ import annotations

import functools
import itertools
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from posixpath import normpath
from typing import Any

import zstandard
from isal import igzip, isal_zlib

from vllm_images.errors import BadInput, Failure
from vllm_images.oci.image import CHUNK
from vllm_images.oci.streams import Reader, read_ahead, stop_if_cancelled

MAX_ENTRIES = 1_000_000
MAX_UNPACKED_BYTES = 256 << 30
MAX_PATH = 4096
MAX_READ_BYTES = 16 << 20  # of one file that is read, or of one header
_UNREADABLE = (tarfile.TarError, EOFError, ValueError, RecursionError, IndexError, OverflowError)
_UNREADABLE += (igzip.BadGzipFile, isal_zlib.error, zstandard.ZstdError)  # type: ignore[assignment]

Visit = Callable[[str, tarfile.TarInfo, Callable[[], bytes]], None]


class _Bounded(Reader):
    def read(self, size: int) -> bytes:
        if size > MAX_READ_BYTES:
            raise BadInput(f"an entry or header is over the limit of {MAX_READ_BYTES >> 20} MB")
        return super().read(size)


def walk(name: str, chunks: Iterable[bytes], visit: Visit) -> None:
    """Call visit(absolute path, header, read) for each entry, then drain the stream."""
    try:
        with closing(read_ahead(_inflated(read_ahead(chunks)))) as plain:
            _walk(_Bounded(stop_if_cancelled(plain)), visit)
    except _UNREADABLE as error:
        raise Failure(f"layer {name} is corrupt or truncated: {error}") from None
    except BadInput as error:
        raise type(error)(f"layer {name}: {error}") from None


def absolute(name: str) -> str:
    if len(name) > MAX_PATH:
        raise BadInput(f"a path is over the limit of {MAX_PATH} characters")
    if ".." in name and normpath(name).partition("/")[0] == "..":
        raise BadInput(f"the entry {name!r} reaches outside the image")
    return normpath("/" + name.lstrip("/"))


def _walk(reader: Any, visit: Visit) -> None:
    tar: Any = tarfile.TarFile(fileobj=reader, encoding="utf-8")
    for count, member in enumerate(iter(tar.next, None), 1):
        tar.members.clear()  # or memory would grow with the layer
        if count > MAX_ENTRIES:
            raise BadInput(f"more than the limit of {MAX_ENTRIES} entries")
        if member.size < 0 or member.offset_data + member.size > MAX_UNPACKED_BYTES:
            raise BadInput(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB")
        visit(absolute(member.name), member, functools.partial(_content, tar, member))
    # tarfile takes a damaged header for the end. The digest, too, is checked only at the end.
    while rest := reader.read(CHUNK):
        if rest.count(0) < len(rest) or reader.tell() > tar.offset + MAX_READ_BYTES:
            raise tarfile.ReadError("there is data after the last readable entry")


def _content(tar: Any, member: tarfile.TarInfo) -> bytes:
    if member.size > MAX_READ_BYTES:
        raise BadInput(f"{member.name} is over the limit of {MAX_READ_BYTES >> 20} MB for reading")
    content = tar.extractfile(member).read() if member.sparse else tar.fileobj.read(member.size)
    return bytes(content)


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """By the first bytes, as engines do: media types are sometimes wrong."""
    first = b""
    while len(first) < 4 and (more := next(chunks, b"")):
        first += more
    whole = itertools.chain([first], chunks)
    source: Any = Reader(whole)
    stream: Any
    if first.startswith(b"\x1f\x8b"):
        stream = igzip.IGzipFile(fileobj=source, mode="rb")  # type: ignore[no-untyped-call]
    elif first.startswith(b"\x28\xb5\x2f\xfd") or first[1:4] == b"\x2a\x4d\x18":
        stream = zstandard.ZstdDecompressor().stream_reader(source, CHUNK, read_across_frames=True)
    else:
        yield from whole
        return
    yield from iter(lambda: stream.read(CHUNK), b"")
