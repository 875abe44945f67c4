"""Get the small files of a model's tokenizer and chat template. Weights are never read."""

import json
import re
from pathlib import Path

from vllm_images.cache import Cache
from vllm_images.errors import Failure, NotFound, shown
from vllm_images.models.hub_settings import COMMIT, HubSettings
from vllm_images.models.places import ConfigPlace

_VOCABULARY = r"tokenizer\.(json|model.*)|tekken\.json|vocab\.\w+|.*\.tiktoken|\w*token\w*\.model"
_SETTINGS = (
    r"(generation_|tokenizer_|(pre)?processor_)?config\.json|special_tokens_map\.json|params\.json"
    r"|added_tokens\.json|merges\.txt|spiece\.model|chat_template\.(jinja|json)"
    r"|additional_chat_templates/[\w.-]+\.jinja"
)
_LARGEST = 128 << 20
_TIMEOUT_S = 15


def tokenizer_files(place: ConfigPlace, with_code: bool, cache: Cache) -> dict[str, bytes]:
    """Return them by path, from the model's folder, the model cache or the hub, in that order."""
    wanted = re.compile("|".join([_VOCABULARY, _SETTINGS, *[r"[\w-]+\.py"] * with_code]))
    if place.unreadable:
        raise NotFound(place.unreadable)
    hub = HubSettings.from_environment().at(place.endpoint)
    folder = place.folder or hub.snapshot(place.key)
    found = _in_folder(folder, wanted) if folder else {}
    if not (_has_vocabulary(found) or place.folder):
        found = _from_hub(hub, place, wanted, cache)
    if not _has_vocabulary(found):
        raise NotFound(f"{shown(place.folder) if place.folder else place.name} has no tokenizer")
    return found


def _has_vocabulary(files: dict[str, bytes]) -> bool:
    return any(re.fullmatch(rf"{_VOCABULARY}|spiece\.model", name) for name in files)


def _in_folder(folder: Path, wanted: re.Pattern[str]) -> dict[str, bytes]:
    paths = {e.relative_to(folder).as_posix(): e for e in (*folder.glob("*"), *folder.glob("*/*"))}
    files = {
        name: path for name, path in paths.items() if wanted.fullmatch(name) and path.is_file()
    }
    return {k: path.read_bytes() for k, path in files.items() if path.stat().st_size <= _LARGEST}


def _from_hub(
    hub: HubSettings, place: ConfigPlace, wanted: re.Pattern[str], cache: Cache
) -> dict[str, bytes]:
    from vllm_images.models.hub_client import fetch_file, list_files

    def entry(commit: str, name: str) -> str:
        return json.dumps(["model file", hub.endpoint, place.key.name, commit, name])

    commit = place.key.revision or ""
    listed = cache.get(entry(commit, "")) if COMMIT.fullmatch(commit) else None
    if listed is None:
        if hub.is_offline:
            raise Failure(f"the tokenizer of {place.name} is not cached, and HF_HUB_OFFLINE is set")
        commit, files = list_files(hub, place.key, _TIMEOUT_S)
        listed = json.dumps([k for k, each in files.items() if each.size <= _LARGEST]).encode()
        cache.put(entry(commit, ""), listed)
    found = {}
    for name in filter(wanted.fullmatch, json.loads(listed)):
        if (content := cache.get(entry(commit, name))) is None:
            if hub.is_offline:
                raise Failure(f"{name} of {place.name} is not cached, and HF_HUB_OFFLINE is set")
            content = fetch_file(hub, place.key, commit, name, _TIMEOUT_S)
            cache.put(entry(commit, name), content)
        found[name] = content
    return found
