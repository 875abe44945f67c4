"""Ask the hub for one config.json, and say what its answer means.

huggingface_hub's own download retries, has no limit on size, and writes to the user's cache.
"""

from urllib.parse import quote

import requests

from vllm_images.catalog.lock import ModelKey
from vllm_images.models.config_file import MAX_BYTES, NAME, Answer, no_answer, parse
from vllm_images.models.hub_settings import HubSettings
from vllm_images.net.trust import TrustingAdapter


def download(hub: HubSettings, key: ModelKey, timeout: float) -> Answer:
    file = f"{key.subfolder}/{NAME}" if key.subfolder else NAME
    revision = quote(key.revision or "main", safe="")
    url = f"{hub.endpoint}/{key.name}/resolve/{revision}/{quote(file)}"
    # requests drops this header on a redirect to another host or port.
    headers = {"Authorization": f"Bearer {hub.token}"} if hub.token else {}
    try:
        with requests.Session() as session:
            session.auth = lambda request: request  # or requests would send ~/.netrc's login
            session.mount("https://", TrustingAdapter())
            with session.get(url, headers=headers, timeout=timeout, stream=True) as response:
                if response.status_code != 200:
                    is_own = not session.should_strip_auth(url, response.url)
                    return refusal(hub, key, response, is_own)
                content = _limited(response)
    except (OSError, ValueError) as error:  # only the kind, as its text may quote the token
        return no_answer(f"{hub.host} could not be asked for {key.name} ({type(error).__name__})")
    if content.lstrip().startswith(b"<"):  # a proxy's or a portal's
        return no_answer(f"{hub.host} answered with a web page for {key.name}")
    return parse(content, f"{key.name}/{file}")


def _limited(response: requests.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(1 << 16):
        content += chunk
        if len(content) > MAX_BYTES:
            break
    return bytes(content)


def refusal(hub: HubSettings, key: ModelKey, response: requests.Response, is_own: bool) -> Answer:
    """Only the hub's own codes are definite, as a proxy or a mirror may answer 403 or 404 too."""
    code, status, name = response.headers.get("X-Error-Code"), response.status_code, key.name
    if code == "GatedRepo":
        remedy = "this token has no access" if hub.token else "set HF_TOKEN to a token with access"
        return Answer(None, "gated", f"{name} is gated on {hub.host}; {remedy}")
    if code == "RevisionNotFound":
        cause = f"{name} has no revision {key.revision or 'main'} on {hub.host}"
        return Answer(None, "no revision", cause)
    if code == "EntryNotFound" and key.subfolder:
        return Answer(None, "missing", f"{key.subfolder}/{NAME} is missing from {name}")
    if code == "EntryNotFound":
        return no_answer(f"{name} has no {NAME}; it may be in the Mistral or GGUF format")
    # With no token the hub answers 401, so as not to tell a missing model from a private one.
    if code == "RepoNotFound" or (status == 401 and is_own and not hub.token):
        reader = "this token cannot see it" if hub.token else "no HF_TOKEN is set"
        return Answer(None, "missing", f"{name} is missing on {hub.host}, or private and {reader}")
    if status == 401 and is_own:
        return no_answer(f"{hub.host} refused the token when asked for {name}")
    return no_answer(f"{hub.host} answered HTTP {status} for {name}")
