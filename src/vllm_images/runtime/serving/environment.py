"""Make the container's environment fit to serve in. Nothing here touches installed code."""

from __future__ import annotations

import os
import pwd
import sys

from .argv import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
MORE_LIBRARIES = "LD_LIBRARY_PATH_APPEND"  # as `env` can only replace a variable of the base
_SMALL_SHM = 1 << 30
# Script names arrive as arguments, never as shell text. The scripts' output goes to stderr.
_SOURCE = """
_python=$1; shift; _scripts=("$@"); set --
for _script in "${_scripts[@]}"; do
  . "$_script" >&2 </dev/null || echo "vllm-images: warning: $_script returned $?" >&2
done
exec "$_python" -I -S -c 'import json, os; print(json.dumps(dict(os.environ)))'
"""


def note(message: str) -> None:
    print(f"vllm-images: {message}", file=sys.stderr, flush=True)


def which(name: str, env: Mapping[str, str]) -> str | None:
    folders = [""] if "/" in name else env.get("PATH", os.defpath).split(":")
    for path in (os.path.join(folder, name) for folder in folders):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def prepare(
    env: dict[str, str], scripts: list[str], plugins: list[str], caches: str | None = None
) -> dict[str, str]:
    _give_identity(env, caches)
    if scripts:
        env = _sourced(env, scripts)
    if env.get(MORE_LIBRARIES):
        folders = f"{env.get('LD_LIBRARY_PATH', '')}:{env[MORE_LIBRARIES]}".split(":")
        env["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    if "://" in env.get("VLLM_PORT", ""):
        note(f"dropped VLLM_PORT={env.pop('VLLM_PORT')}, which a Kubernetes Service set")
    if "VLLM_PLUGINS" in env:
        allowed = [name for name in env["VLLM_PLUGINS"].split(",") if name]
        if missing := [name for name in plugins if name not in allowed]:
            env["VLLM_PLUGINS"] = ",".join(allowed + missing)
            note(f"added this image's patches to VLLM_PLUGINS: {', '.join(missing)}")
    return env


def warn_of_small_shm(flags: Mapping[str, Any]) -> None:
    sizes = (flags.get(f"{kind}-parallel-size", 1) for kind in ("tensor", "pipeline", "data"))
    if any(str(size) != "1" for size in sizes) and os.path.isdir("/dev/shm"):
        shm = os.statvfs("/dev/shm")
        size = shm.f_blocks * shm.f_frsize
        if 0 < size < _SMALL_SHM:
            note(
                f"warning: /dev/shm has {size >> 20} MB, too little for parallel workers; "
                "run with --ipc host or --shm-size 16g"
            )


def shadows(env: Mapping[str, str], record: Mapping[str, Any]) -> list[str]:
    """Say how PATH or PYTHONPATH would bring in a copy that was never patched."""
    found = []
    command, built = which("vllm", env), record["command"]
    if record["files"] and command and built and not _same(command, built):
        found.append(f"PATH puts {command} ahead of the patched {built}")
    entries = env["PYTHONPATH"].split(":") if env.get("PYTHONPATH") else []
    for package, root in record["roots"].items():
        folders = (os.path.abspath(os.path.join(each, package)) for each in entries)
        first = next((each for each in folders if os.path.isfile(f"{each}/__init__.py")), root)
        if not _same(first, root):
            found.append(f"PYTHONPATH puts {first} ahead of the patched {root}")
    return found


def replaced(record: Mapping[str, Any]) -> list[str]:
    """Say which files are no longer those that were patched, as under a mount or a later layer."""
    expected = {}
    for path, sha in record["files"].items():
        package, _, rest = path.partition("/")
        if package in record["roots"]:
            expected[f"{record['roots'][package]}/{rest}"] = sha
    found = [
        f"{path} has changed since it was patched"
        for path, sha in expected.items()
        if _sha256(path) != sha
    ]
    command_hash = record.get("command_hash")
    if record["files"] and command_hash and _sha256(record["command"]) != command_hash:
        found.append(f"{record['command']} was replaced, and may start a copy that is not patched")
    return found


def sha256(content: bytes) -> str:
    try:  # hashlib would load OpenSSL, which takes longer than all the hashing
        module = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256")
    except ImportError:
        module = __import__("hashlib")
    return str(module.sha256(content).hexdigest())


def _sha256(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return sha256(file.read())
    except OSError:
        return None


def _same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _give_identity(env: dict[str, str], caches: str | None) -> None:
    """Provide the user name that torch asks for, and a HOME that can hold caches."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        env.setdefault("USER", "vllm")
        env.setdefault("LOGNAME", env["USER"])
    home = env.get("HOME", "")
    if os.access(home, os.W_OK):
        return
    scratch = next((each for each in SCRATCH_FOLDERS if os.access(each, os.W_OK)), None)
    if scratch is None:
        note("warning: no folder is writable, so caches will fail; mount a tmpfs on /tmp")
        return
    for variable, kept in (("HF_HOME", ".cache/huggingface"), ("PYTHONUSERBASE", ".local")):
        if os.path.isdir(os.path.join(home, kept)):  # mounted weights, or packages that serve
            env.setdefault(variable, os.path.join(home, kept))
    # Under Apptainer /tmp is the host's, where a cache in HOME would meet the next image.
    env["HOME"] = f"{caches}/home" if caches else f"{scratch}/vllm-home-{os.getuid()}"
    os.makedirs(env["HOME"], mode=0o700, exist_ok=True)
    if scratch != "/tmp":
        env.setdefault("TMPDIR", scratch)
    note(f"HOME ({home or 'unset'}) is not writable; using {env['HOME']}")


def _sourced(env: dict[str, str], patterns: list[str]) -> dict[str, str]:
    import glob
    import json
    import subprocess

    scripts = []
    for pattern in patterns:
        matches = sorted(glob.glob(pattern))
        if not matches and not glob.has_magic(pattern):
            raise UsageError(f"serve.source: {pattern} does not exist")
        if not matches:
            note(f"warning: serve.source: nothing matches {pattern}")
        scripts += matches
    command = ["bash", "-c", _SOURCE, "bash", sys.executable, *scripts]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False)
    if done.returncode or not done.stdout:
        raise UsageError(f"serve.source: a script ended the shell, with code {done.returncode}")
    return dict(json.loads(done.stdout))
