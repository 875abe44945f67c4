"""Ask the hub for a repository's files and their sizes.

`run` asks this too, and cannot wait for huggingface_hub's import and its retries.
"""

from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import requests

from vllm_images.catalog.lock import ModelKey
from vllm_images.errors import BadInput, NotFound, Unreachable
from vllm_images.models.download import refusal
from vllm_images.models.hub_settings import COMMIT, HubSettings

_MAX_PAGES = 200


class File(NamedTuple):
    path: str
    size: int
    blob: str  # the name of its content in the cache


class Listing(NamedTuple):
    commit: str
    files: dict[str, File]


def list_files(hub: HubSettings, key: ModelKey, timeout: float) -> Listing:
    if ".." in (key.revision or ""):  # it becomes a path in the cache
        raise BadInput(f"{key.revision} cannot be a revision of {key.name}")
    api, query = f"api/models/{key.name}", "recursive=true&expand=false"
    files: dict[str, File] = {}
    try:
        revision = quote(key.revision or "main", safe="")
        commit = _ask(hub, key, "GET", f"{api}/revision/{revision}", timeout).json()["sha"]
        if not COMMIT.fullmatch(commit):
            raise ValueError(commit)
        for _ in range(_MAX_PAGES):
            page = _ask(hub, key, "GET", f"{api}/tree/{commit}?{query}", timeout)
            files |= {each["path"]: _file(each) for each in page.json() if each["type"] == "file"}
            if "next" not in page.links:
                return Listing(commit, files)
            # A mirror's link may lead to another host, which must not get the token.
            query = urlsplit(page.links["next"]["url"]).query
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unreachable(f"{hub.host} did not answer as a hub does for {key.name}") from None
    raise Unreachable(f"{hub.host} lists files of {key.name} without end")


def require_access(hub: HubSettings, key: ModelKey, commit: str, path: str, timeout: float) -> None:
    """Ask for one file's headers, as the hub lists a gated model's files for anyone."""
    _ask(hub, key, "HEAD", f"{key.name}/resolve/{commit}/{quote(path)}", timeout)


def _file(entry: dict[str, Any]) -> File:
    return File(entry["path"], int(entry["size"]), str((entry.get("lfs") or entry)["oid"]))


def _ask(
    hub: HubSettings, key: ModelKey, method: str, path: str, timeout: float
) -> requests.Response:
    url = f"{hub.endpoint}/{path}"
    headers = {"Authorization": f"Bearer {hub.token}"} if hub.token else {}
    try:
        with requests.Session() as session:
            session.auth = lambda request: request  # or requests would send ~/.netrc's login
            response = session.request(
                method, url, headers=headers, timeout=timeout, allow_redirects=method == "GET"
            )
            is_own = not session.should_strip_auth(url, response.url)
    except (OSError, ValueError) as error:  # only the kind, as its text may quote the token
        kind = type(error).__name__
        raise Unreachable(f"{hub.host} could not be asked for {key.name} ({kind})") from None
    if response.ok:
        return response
    _, lack, cause, _ = refusal(hub, key, response, is_own)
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
