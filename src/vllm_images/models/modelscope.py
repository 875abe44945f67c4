"""Say where ModelScope keeps a model. From its version 1.38 it writes another layout."""

import os
import shlex
from pathlib import Path

from vllm_images.catalog.lock import ModelKey

# Every version reads the layout that these write.
_OLD_CLIENT = ["uvx", "--from", "modelscope<1.38", "modelscope"]


def usual_cache() -> Path:
    """Before 1.38, the default was one folder further down."""
    root = Path.home() / ".cache/modelscope"
    is_old = os.path.isdir(root / "hub/models") and not os.path.isdir(root / "models")
    return Path(os.environ.get("MODELSCOPE_CACHE") or (root / "hub" if is_old else root))


def folders(key: ModelKey, cache: Path, is_download_dir: bool) -> list[Path]:
    """Return the folder that every version reads, and then those that only later ones do."""
    owner, _, name = key.name.rpartition("/")
    old = Path(owner, name.replace(".", "___"))
    shared = cache if is_download_dir else cache / "models"
    first = shared / key.name if os.path.isdir(shared / key.name) else shared / old
    snapshot = cache / f"models/{owner}--{name}/snapshots" / (key.revision or "master")
    return [each / (key.subfolder or "") for each in (first, cache / "hub/models" / old, snapshot)]


def command(key: ModelKey, cache: Path, is_download_dir: bool) -> str:
    words = [*_OLD_CLIENT, "download", "--model", key.name]
    words += ["--revision", key.revision] if key.revision else []
    if is_download_dir:
        return shlex.join([*words, "--cache_dir", str(cache)])
    return f"MODELSCOPE_CACHE={shlex.quote(str(cache))} {shlex.join(words)}"
