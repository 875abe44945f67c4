"""Keep compile caches across restarts, in a folder that no other image uses."""

from __future__ import annotations

import json
import os
import sys

from .environment import note, sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

ROOT = "COMPILE_CACHE_ROOT"  # vLLM warns of any VLLM_ variable that is not its own
IMAGE_ID = "_IMAGE_ID"  # the plan's hash and the base's digest, as no process can read a label
# AITER_JIT_DIR is left out, as it would hide the kernels that the base has built. So is
# TORCH_EXTENSIONS_DIR, where a killed build leaves a lock on which the next start waits for ever.
FOLDERS = {
    "VLLM_CACHE_ROOT": "vllm",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TILELANG_CACHE_DIR": "tilelang",
    "CUDA_CACHE_PATH": "cuda",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "AMD_COMGR_CACHE_DIR": "comgr",
    "ASCEND_CACHE_PATH": "ascend",
}


def make_folder(
    env: Mapping[str, str], image: Mapping[str, Any], record: Mapping[str, Any], rank: str
) -> str | None:
    """Return the folder of this image, user and node, or None if no caches can be kept."""
    if not env.get(ROOT):
        return None
    if "sha256:" not in env.get(IMAGE_ID, ""):
        note(
            "warning: compile caches are not kept between starts, as this image does not record "
            "its base's digest"
        )
        return None
    identity = json.dumps([env[IMAGE_ID], image, record, _packages()], sort_keys=True)
    root = os.path.abspath(env[ROOT])
    # Nodes that write to one cache on a shared disk lose each other's files.
    folder = f"{root}/{image['target']}-{sha256(identity.encode())[:16]}-user{_user()}-rank{rank}"
    try:
        _make_root(root)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        for name in FOLDERS.values():
            os.makedirs(f"{folder}/{name}", exist_ok=True)
    except OSError:
        pass
    else:
        if os.access(folder, os.W_OK):
            note(f"compile caches are kept in {folder}")
            return folder
    note(
        f"warning: compile caches are not kept between starts, as {root} is not writable; set "
        f"{ROOT} to a writable folder"
    )
    return None


def point_at(folder: str, env: dict[str, str]) -> None:
    """Set each variable that the image, its scripts and its starter have left unset."""
    # Some bases keep the kernels that they downloaded there.
    has_kernels = os.path.isdir(f"{env.get('HOME')}/.cache/flashinfer/cubins")
    for variable, name in FOLDERS.items():
        if not env.get(variable) and not (name == "flashinfer" and has_kernels):
            env[variable] = f"{folder}/{name}"


def _make_root(root: str) -> None:
    """Give it its parent's owner and mode, so that a run as root locks no other user out."""
    if os.path.isdir(root):
        return
    os.makedirs(root, exist_ok=True)
    parent = os.stat(os.path.dirname(root))
    try:
        os.chmod(root, parent.st_mode & 0o7777)
        os.chown(root, parent.st_uid, parent.st_gid)
    except OSError:  # only root may give a folder away
        return


def _packages() -> list[str]:
    """List what is installed, which a later layer or an unpinned dependency may have changed."""
    library = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}"
    prefix = os.path.dirname(os.path.dirname(sys.executable))
    folders = (f"{prefix}/{library}/site-packages", f"/usr/local/{library}/dist-packages")
    names = (name for each in folders if os.access(each, os.R_OK) for name in os.listdir(each))
    return sorted(name for name in names if name.endswith("-info"))


def _user() -> str:
    """Return the user's id on the host, as enroot and rootless engines call every user root."""
    own = str(os.getuid())
    try:
        with open("/proc/self/uid_map", encoding="ascii") as file:
            ranges = [line.split() for line in file]
    except OSError:
        return own
    return next((outer for inner, outer, count in ranges if (inner, count) == (own, "1")), own)
