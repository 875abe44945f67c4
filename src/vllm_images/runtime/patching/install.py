"""Add a recipe's `install` packages without disturbing the accelerator stack."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from typing import Any
from urllib.parse import quote, unquote

from ..locating.distributions import import_name, versions_and_plugins
from ..locating.filesystem import Disk, read_text
from ..locating.interpreter import import_paths

# The index has only CUDA or CPU builds of these, which would quietly replace the base's.
PROTECTED = ("torch", "torch_npu", "torchaudio", "torchvision", "triton", "vllm", "vllm_ascend")
CONSTRAINT_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT")


def install(folder: str, python: str, env: dict[str, str]) -> str | None:
    """Install the packages, and return what went wrong if anything did."""
    wanted = json.loads(read_text(Disk(), os.path.join(folder, "install.json")))
    installer = _installer(python)
    if installer is None:
        return f"{python} has no pip, and the base has no uv"
    replaced = set(map(import_name, wanted["replace"]))
    before = _versions(python, env, set(PROTECTED) - replaced)
    kept = ", ".join(f"{name} {version}" for name, version in before.items())
    hint = f"the base's {kept} must stay, unless named under install.replace"
    if not _remove(installer, wanted, python, env):
        return "the packages under install.remove could not be uninstalled"
    command = [*installer, "install", "--no-cache-dir"]
    command += ["--python", python] if installer[0] == "uv" else []
    command += ["--index-url", wanted["index"]] if wanted.get("index") else []
    if locked := Disk().read(os.path.join(folder, "lock.json")):
        if not _install_locked(command, folder, wanted, json.loads(locked)):
            return "the locked packages could not be installed"
        return hint if _versions(python, env, set(before)) != before else None
    if wanted.get("extra_indexes") or wanted.get("find_links"):
        # pip would take the highest version from any of them, whoever had published it.
        return "extra_indexes and find_links need `vllm-images lock`, and then `render`"
    inherited = [each for each in _base_constraints(python) if _named(each[1]) not in replaced]
    lines = [f"{name}=={version}" for name, version in before.items()]
    command += [] if wanted["deps"] else ["--no-deps"]
    constraints = [*lines, *(line for _, line in inherited)]
    code, output = 0, ""
    if wanted["packages"]:
        code, output = _run([*command, *wanted["packages"]], folder, constraints)
    # The installer may have brought a removed package back, as another's requirement.
    if not code and _remove(installer, wanted, python, env):
        return hint if _versions(python, env, set(before)) != before else None
    complaint = import_name(re.split(r"(?m)^(?=ERROR|\s*×)", output, maxsplit=1)[-1])
    for file, line in inherited:
        if _named(line) and re.search(rf"\b{_named(line)}\b", complaint):
            remedy = f"to allow that, list {_named(line)} under install.replace"
            return (
                f"the packages could not be installed: the base's {file} holds `{line}`; {remedy}"
            )
    return "the packages could not be installed" + (f"; note that {hint}" if kept else "")


def install_system_packages(names: list[str]) -> str | None:
    """Install them with apt, and return what went wrong if anything did."""
    if not shutil.which("apt-get"):
        return "`apt` needs a Debian or Ubuntu base, and this one has no apt-get"
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    install = ["install", "--yes", "--no-install-recommends", "--no-remove", *names]
    for step in (["update"], install, ["clean"]):
        if subprocess.run(["apt-get", *step], env=env, check=False).returncode:
            return f"`apt-get {step[0]}` failed; check the names under `apt`, and the network"
    shutil.rmtree("/var/lib/apt/lists", ignore_errors=True)
    os.makedirs("/var/lib/apt/lists", exist_ok=True)
    return None


def _remove(installer: list[str], wanted: dict[str, Any], python: str, env: dict[str, str]) -> bool:
    """Uninstall what is there of `remove`, and tell whether all of it is gone."""
    names = set(map(import_name, wanted.get("remove", [])))
    if there := _versions(python, env, names):
        how = ["--python", python] if installer[0] == "uv" else ["--yes"]
        _run([*installer, "uninstall", *how, *there], "/", [])
    return not _versions(python, env, names)


def file_in(package: str) -> str:
    """Return the name of the file that a URL leads to."""
    return unquote(re.split("[?#]", package)[0].rpartition("/")[2])


def _install_locked(
    command: list[str], folder: str, wanted: dict[str, Any], wheels: list[dict[str, str]]
) -> bool:
    """Install just these files. Their hashes make it safe to take them from any source."""
    here = {name: f"file://{folder}/{quote(name)}" for name in os.listdir(folder)}
    if all(each["file"] in here for each in wheels):
        urls, sources = {}, ["--no-index", "--find-links", folder]
    else:
        found = (re.search(r"https?://[^#]+", each) for each in wanted["packages"])
        urls = {file_in(each[0]): each[0] for each in found if each} | here
        sources = [f"--extra-index-url={each}" for each in wanted.get("extra_indexes", [])]
        sources += [f"--find-links={url}" for url in wanted.get("find_links", []) if "://" in url]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as listed:
        for each in wheels:
            which = f" @ {urls[each['file']]}" if each["file"] in urls else f"=={each['version']}"
            print(f"{each['name']}{which} --hash=sha256:{each['sha256']}", file=listed, flush=True)
        # The embedded builder cannot write bytecode, and both must give the same files.
        exactly = ["--require-hashes", "--no-deps", "--force-reinstall", "--no-compile"]
        failed = wheels and _run([*command, *sources, *exactly, "-r", listed.name], folder, [])[0]
    for name in here:
        if name.endswith(".whl"):
            os.unlink(os.path.join(folder, name))
    return not failed


def _run(command: list[str], folder: str, constraints: list[str]) -> tuple[int, str]:
    """Return the exit code and the output, which is also shown as it comes."""
    output = ""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        print(*constraints, sep="\n", file=file, flush=True)
        # As variables, so that these take the place of the base's own constraints.
        env = os.environ | dict.fromkeys(CONSTRAINT_VARIABLES, file.name)
        env |= {"PIP_BREAK_SYSTEM_PACKAGES": "1", "UV_BREAK_SYSTEM_PACKAGES": "1"}
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            for line in process.stdout or ():
                print(text := line.decode("utf-8", "replace"), end="", flush=True)
                output += text
    return process.returncode, output


def _base_constraints(python: str) -> list[tuple[str, str]]:
    """Return each line of the constraint files that the base gives its installer, with its file."""
    listed = subprocess.run(
        [python, "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    )
    configured = re.findall(r"(?m)^(?:global|install)\.constraint='(.*)'", listed.stdout)
    named = [os.environ[name] for name in CONSTRAINT_VARIABLES if name in os.environ] or configured
    found = []
    for file in dict.fromkeys(" ".join(named).replace("\\n", " ").split()):
        lines = [line.strip() for line in read_text(Disk(), file).splitlines()]
        is_plain = os.path.isfile(file) and not any(line.startswith("-") for line in lines)
        found += [
            (file, line)
            for line in (lines if is_plain else [f"--constraint {file}"])
            if line[:1] not in "#"
        ]
    return found


def _named(constraint: str) -> str:
    name = re.match(r"\w[\w.-]*", constraint)
    return import_name(name[0]) if name else ""


def _installer(python: str) -> list[str] | None:
    pip = [python, "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True, check=False).returncode == 0:
        return pip
    return ["uv", "pip"] if shutil.which("uv") else None


def _versions(python: str, env: dict[str, str], names: set[str]) -> dict[str, str]:
    versions, _ = versions_and_plugins(Disk(), import_paths(Disk(), env, python).directories)
    return {name: versions[name] for name in sorted(names) if name in versions}
