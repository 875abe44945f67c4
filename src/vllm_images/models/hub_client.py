"""Ask the hub for a config.json or for a repository's files, and say what its answer means.

huggingface_hub's own calls retry, have no limit on size and write to the user's cache.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import requests

from vllm_images.catalog.lock import ModelKey
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.models.config_file import (
    MAX_BYTES,
    NAME,
    QUANTISATION_NAME,
    Answer,
    lacks_quantisation,
    no_answer,
    parse,
    with_quantisation,
)
from vllm_images.models.hub_settings import COMMIT, HubSettings
from vllm_images.models.mtp import declares_mtp
from vllm_images.models.shards import weight_map
from vllm_images.models.sizes import INDEX, has_several_sets, listed_files
from vllm_images.net.retries import TransientError, may_pass
from vllm_images.net.sessions import make_session, read_limited

_NOT_A_HUB = (ValueError, LookupError, TypeError, AttributeError)  # in reading its JSON
_MAX_PAGES = 200
_MAX_INDEX_BYTES = 128 << 20


class HubFile(NamedTuple):
    path: str
    size: int
    blob: str  # the name of its content in the cache


class HubListing(NamedTuple):
    commit: str
    files: dict[str, HubFile]


def list_files(hub: HubSettings, key: ModelKey, timeout: float) -> HubListing:
    if re.search(r"^/|\.\.", key.revision or ""):  # it becomes a path in the cache
        raise BadInput(f"{key.revision} is not a valid revision for {key.name}")
    commit = fetch_commit(hub, key, timeout)
    path, query = f"api/models/{key.name}/tree/{commit}", "recursive=true&expand=false"
    try:
        return HubListing(commit, _tree(hub, key, path, query, timeout))
    except _NOT_A_HUB:
        raise _not_a_hub(hub, key) from None


def fetch_commit(hub: HubSettings, key: ModelKey, timeout: float) -> str:
    with suppress(*_NOT_A_HUB):
        if COMMIT.fullmatch(commit := _fetch_info(hub, key, timeout)["sha"]):
            return str(commit)
    raise _not_a_hub(hub, key)


def _fetch_info(hub: HubSettings, key: ModelKey, timeout: float) -> Any:
    return _ask(hub, key, "GET", f"api/models/{key.name}/revision/{_revision(key)}", timeout).json()


def _not_a_hub(hub: HubSettings, key: ModelKey) -> Unreachable:
    return Unreachable(f"{hub.host} sent a reply that is not the Hugging Face API's for {key.name}")


def fetch_model(
    hub: HubSettings, key: ModelKey, timeout: float, attempt: Callable[[Callable[[], Any]], Any]
) -> Iterator[Answer]:
    """Yield an answer after each request, the most needed first, as time may run out."""
    answer: Answer = attempt(lambda: _fetch_config(hub, key, timeout, NAME))
    yield answer
    if (config := answer.config) is None:
        return
    sizes = attempt(lambda: _fetch_sizes(hub, key, timeout))
    has_index = 0 < sizes.get(INDEX, 0) <= _MAX_INDEX_BYTES
    needs_index = has_index and has_several_sets(sizes)
    index = attempt(lambda: _fetch_index(hub, key, timeout)) if needs_index else {}
    yield (answer := answer._replace(files=listed_files(config, sizes, index, is_whole=True)))
    if QUANTISATION_NAME in sizes and lacks_quantisation(config):
        other = attempt(lambda: _fetch_config(hub, key, timeout, QUANTISATION_NAME))
        yield (answer := with_quantisation(answer, other))
    if has_index and not needs_index and declares_mtp(config):
        index = attempt(lambda: _fetch_index(hub, key, timeout))
        yield (answer := answer._replace(files=listed_files(config, sizes, index, is_whole=True)))
    # A quantised checkpoint's 32-bit tensors are scales, which vLLM keeps as they are.
    if lacks_quantisation(answer.config) and (size := answer.files.weight_bytes):
        f32_bytes = attempt(lambda: _fetch_f32_bytes(hub, key, timeout, size))
        yield answer._replace(files=answer.files.model_copy(update={"f32_bytes": f32_bytes}))


def _revision(key: ModelKey) -> str:
    return quote(key.revision or "main", safe="")


def _inside(key: ModelKey, name: str) -> str:
    return f"{key.subfolder}/{name}" if key.subfolder else name


def _fetch_sizes(hub: HubSettings, key: ModelKey, timeout: float) -> dict[str, int]:
    prefix = _inside(key, "")
    path = f"api/models/{key.name}/tree/{_revision(key)}/{quote(prefix)}".rstrip("/")
    try:
        files = _tree(hub, key, path, "expand=false", timeout)
    except _NOT_A_HUB:
        raise Unreachable(f"{hub.host} did not list the files of {key.name}") from None
    return {k.removeprefix(prefix): v.size for k, v in files.items() if k.startswith(prefix)}


def _fetch_index(hub: HubSettings, key: ModelKey, timeout: float) -> dict[str, str]:
    path = f"{key.name}/resolve/{_revision(key)}/{quote(_inside(key, INDEX))}"
    return weight_map(_ask(hub, key, "GET", path, timeout).content)


def _fetch_f32_bytes(hub: HubSettings, key: ModelKey, timeout: float, size: int) -> int | None:
    """The hub counts the parameters of each type. That holds only if it adds up to these files."""
    try:
        counts = _fetch_info(hub, key, timeout)["safetensors"]["parameters"]
        wide, narrow = 4 * int(counts.get("F32", 0)), counts.get("BF16", 0) + counts.get("F16", 0)
        return min(wide, size) if wide >= 0 and 0.98 < (wide + 2 * narrow) / size < 1.02 else None
    except (NotFound, OverflowError, *_NOT_A_HUB):
        return None


def _tree(
    hub: HubSettings, key: ModelKey, path: str, query: str, timeout: float
) -> dict[str, HubFile]:
    files: dict[str, HubFile] = {}
    for _ in range(_MAX_PAGES):
        page = _ask(hub, key, "GET", f"{path}?{query}", timeout)
        files |= {each["path"]: _file(each) for each in page.json() if each["type"] == "file"}
        if "next" not in page.links:
            return files
        # A mirror's link may lead to another host, which must not get the token.
        query = urlsplit(page.links["next"]["url"]).query
    raise Unreachable(f"{hub.host} sent an endless list of files for {key.name}")


def require_access(hub: HubSettings, key: ModelKey, commit: str, path: str, timeout: float) -> None:
    """Ask for one file's headers, as the hub lists a gated model's files for anyone."""
    _ask(hub, key, "HEAD", f"{key.name}/resolve/{commit}/{quote(path)}", timeout)


def fetch_file(hub: HubSettings, key: ModelKey, commit: str, path: str, timeout: float) -> bytes:
    return _ask(hub, key, "GET", f"{key.name}/resolve/{commit}/{quote(path)}", timeout).content


def _file(entry: dict[str, Any]) -> HubFile:
    return HubFile(entry["path"], int(entry["size"]), str((entry.get("lfs") or entry)["oid"]))


def _ask(
    hub: HubSettings, key: ModelKey, method: str, path: str, timeout: float
) -> requests.Response:
    url = f"{hub.endpoint}/{path}"
    try:
        with _session(hub) as session:
            response = session.request(
                method, url, timeout=timeout, allow_redirects=method == "GET"
            )
            is_own = not session.should_strip_auth(url, response.url)
    except (OSError, ValueError) as error:  # only the kind, as its text may quote the token
        kind = type(error).__name__
        raise Unreachable(f"{hub.host} could not be reached for {key.name} ({kind})") from None
    if response.ok:
        return response
    _, lack, cause, *_ = _refusal(hub, key, response, is_own)
    if lack == "gated":
        page = f"{hub.host}/{key.name}"
        whose = "the token in use has no access" if hub.token else "no token was sent"
        cause = (
            f"{key.name} is gated, and {whose}: accept its terms at {page}, "
            "and set HF_TOKEN to a token of that account"
        )
    if hub.is_token_withheld and response.status_code in (401, 403, 404):
        cause += ". The recipe's HF_ENDPOINT gets your token only if you export the same one"
    raise (NotFound if lack in ("missing", "no revision") else Unreachable)(cause)


def _fetch_config(hub: HubSettings, key: ModelKey, timeout: float, name: str) -> Answer:
    file = _inside(key, name)
    url = f"{hub.endpoint}/{key.name}/resolve/{_revision(key)}/{quote(file)}"
    try:
        with _session(hub) as session, session.get(url, timeout=timeout, stream=True) as response:
            if response.status_code != 200:
                return _refusal(
                    hub, key, response, not session.should_strip_auth(url, response.url)
                )
            content = read_limited(response, MAX_BYTES)
    except (OSError, ValueError) as error:  # only the kind, as its text may quote the token
        return no_answer(f"{hub.host} could not be reached for {key.name} ({type(error).__name__})")
    if content.lstrip().startswith(b"<"):  # a proxy's or a portal's
        return no_answer(
            f"{hub.host} sent a web page instead of the files of {key.name}; check HF_ENDPOINT "
            "and your proxy"
        )
    return parse(content, f"{key.name}/{file}")


def _session(hub: HubSettings) -> requests.Session:
    session = make_session()
    if hub.token:  # requests drops this header on a redirect to another host or port
        session.headers["Authorization"] = f"Bearer {hub.token}"
    return session


def _refusal(hub: HubSettings, key: ModelKey, response: requests.Response, is_own: bool) -> Answer:
    """Only the hub's own codes are definite, as a proxy or a mirror may answer 403 or 404 too."""
    code, status, name = response.headers.get("X-Error-Code"), response.status_code, key.name
    answered = f"{hub.host} answered HTTP {status} for {name}"
    if may_pass(status):
        raise TransientError(answered, response.headers.get("Retry-After", ""), status)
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
        return no_answer(f"{hub.host} refused the token when asked for {name}; check HF_TOKEN")
    return no_answer(answered)
