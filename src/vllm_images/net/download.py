"""Stream one file over HTTP, and after a break carry on from the same byte."""

import re
from collections.abc import Callable, Iterator

import requests
import urllib3

from vllm_images.net.retries import RetryPolicy, TransientError, root_cause
from vllm_images.net.threads import interruptible, stop_if_cancelled

CHUNK = 1 << 20
Get = Callable[[dict[str, str]], requests.Response]  # from headers, to a streaming 2xx answer


def download(
    get: Get, what: str, retries: RetryPolicy, offset: int = 0, size: int | None = None
) -> Iterator[bytes]:
    """Yield the file's bytes from an offset. `what` names the file and its host in messages."""
    return interruptible(_resuming(get, what, retries, offset, size))


def body(response: requests.Response, what: str, piece: int = CHUNK) -> Iterator[bytes]:
    try:
        yield from response.raw.stream(piece, decode_content=False)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise TransientError(f"the download of {what} broke off: {root_cause(error)}") from None


def _resuming(
    get: Get, what: str, retries: RetryPolicy, done: int, size: int | None
) -> Iterator[bytes]:
    piece = CHUNK
    while size is None or done < size:
        start = done
        try:
            for chunk in stop_if_cancelled(_from(get, what, done, piece)):
                done += len(chunk)
                yield chunk
            if size is None or done >= size:
                return
            raise TransientError(f"{what} came truncated")
        except TransientError as fault:
            retries.wait(fault, advanced=done > start)
        # A reset loses the piece that was being read, which may be all that a connection brings.
        piece = CHUNK if done - start > CHUNK else CHUNK // 16


def _from(get: Get, what: str, offset: int, piece: int) -> Iterator[bytes]:
    with get({"Range": f"bytes={offset}-"} if offset else {}) as response:
        first = 0  # Range is optional
        if response.status_code == 206:
            stated = re.match(r"bytes[ =](\d+)-", response.headers.get("Content-Range", ""))
            first = int(stated[1]) if stated else offset
        if first > offset:
            raise TransientError(f"{what} came from byte {first}, not from byte {offset}")
        skip = offset - first
        for chunk in body(response, what, piece):
            if skip < len(chunk):
                yield chunk[skip:]
            skip = max(skip - len(chunk), 0)
