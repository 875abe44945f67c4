"""Make every HTTP session, so that all of them trust the same authorities."""

import requests

from vllm_images.net.trust import TrustingAdapter


def make_session(
    adapter: TrustingAdapter | None = None, *, with_netrc: bool = False
) -> requests.Session:
    session, adapter = requests.Session(), adapter or TrustingAdapter()
    if not with_netrc:
        session.auth = lambda request: request
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    return session


def read_limited(response: requests.Response, limit: int) -> bytes:
    """Return a streamed body, or a start of it that is longer than the limit."""
    content = bytearray()
    for chunk in response.iter_content(1 << 16):
        content += chunk
        if len(content) > limit:
            break
    return bytes(content)
