"""Read a layer's tar entries from its bytes, as a stream and within limits."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from posixpath import normpath
from typing import BinaryIO, cast

import zstandard
from isal import igzip, isal_zlib

from vllm_images.errors import BadInput, Failure
from vllm_images.net.threads import read_ahead, stop_if_cancelled
from vllm_images.oci.image import CHUNK
from vllm_images.oci.tar_reader import ChunkReader, Header, content, headers

MAX_PATH = 4096
_INFLATED_AHEAD = 8  # chunks: enough to keep inflating through a run of small files
_INFLATING = (igzip.BadGzipFile, cast(type[Exception], isal_zlib.error), zstandard.ZstdError)
_DAMAGE = (EOFError, ValueError, OverflowError, *_INFLATING)

Visit = Callable[[str, Header, Callable[[], bytes]], None]


def walk(name: str, chunks: Iterable[bytes], visit: Visit) -> None:
    """Call visit(absolute path, header, read) for each entry, then drain the stream."""
    try:
        with closing(read_ahead(_inflated(read_ahead(chunks, 2)), _INFLATED_AHEAD)) as plain:
            reader = ChunkReader(stop_if_cancelled(plain))
            for header in headers(reader):
                visit(absolute(header.name), header, functools.partial(content, reader, header))
    except _DAMAGE as error:
        raise Failure(f"layer {name} is corrupt or truncated: {error}") from None
    except BadInput as error:
        raise type(error)(f"layer {name}: {error}") from None


def absolute(name: str) -> str:
    if len(name) > MAX_PATH:
        raise BadInput(f"a path is over the limit of {MAX_PATH} characters")
    if ".." in name and normpath(name).partition("/")[0] == "..":
        raise BadInput(f"the entry {name!r} reaches outside the image")
    return normpath("/" + name.lstrip("/"))


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Tell the compression by the first bytes, as engines do: media types are sometimes wrong."""
    first = b""
    while len(first) < 4 and (more := next(chunks, b"")):
        first += more
    whole = itertools.chain([first], chunks)
    source = cast(BinaryIO, ChunkReader(whole))  # the decompressors only read
    stream: igzip.IGzipFile | zstandard.ZstdDecompressionReader
    if first.startswith(b"\x1f\x8b"):
        stream = igzip.IGzipFile(fileobj=source, mode="rb")  # type: ignore[no-untyped-call]
    elif first.startswith(b"\x28\xb5\x2f\xfd") or first[1:4] == b"\x2a\x4d\x18":
        stream = zstandard.ZstdDecompressor().stream_reader(source, CHUNK, read_across_frames=True)
    else:
        yield from whole
        return
    yield from iter(lambda: stream.read(CHUNK), b"")
