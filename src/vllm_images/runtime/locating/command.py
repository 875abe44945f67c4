"""Follow a command through its wrappers to the Python that it runs on, from files alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname, join

from .filesystem import Filesystem, read_text
from .interpreter import Environment, programs
from .shell import OPAQUE, Shell

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_PASS_ON = ("exec", "env", "tini", "dumb-init", "docker-init", "nohup")
_MAX_HOPS = 12
# How pip and uv write a long or relocatable path.
_POLYGLOT = re.compile(r"""#!/bin/sh\n\'\'\'exec' .*?([^\s"']*python[\d.]*t?)["']? """)
_INTERACTIVE = re.compile(r"(?m)^(.*\$\{?PS1.*\breturn\b|case \$- in)")
_REDIRECTS = re.compile(r"sys\.(path|meta_path|modules)|addsitedir|PYTHONPATH|os\.exec|runpy")


@dataclass
class Start:
    """This is how a command starts Python."""

    env: dict[str, str]  # with the effect of Python's own options written into it
    python: str | None = None  # None where no Python is reached
    scripts: list[str] = field(default_factory=list)  # that run on the way, other than `vllm`
    is_sure: bool = True  # nothing on the way may change the import path unseen


def trace(filesystem: Filesystem, env: Environment, command: Sequence[str]) -> Start:
    start, words = Start(dict(env)), list(command)
    for _ in range(_MAX_HOPS):
        words = _without_prefixes(words, start.env)
        path = _which(filesystem, start.env, words[0]) if words else None
        if words and basename(words[0]) in _SHELLS:
            words = _through_shell(filesystem, start, *words)
        elif path and (text := filesystem.script(path)):
            polyglot, shebang = _POLYGLOT.match(text), text.partition("\n")[0][2:].split()
            folder = dirname(filesystem.realpath(path))
            words = [*([join(folder, polyglot[1])] if polyglot else shebang), path, *words[1:]]
        elif path and basename(path).startswith("python"):
            start.python = path
            _through_python(filesystem, start, words[1:])
            return start
        elif handed_on := _handed_on(filesystem, start.env, words):
            start.is_sure &= basename(words[0]) not in OPAQUE
            words = handed_on
        else:
            return start
    start.is_sure = False
    return start


def for_scripts(text: str) -> str:
    """Return a start-up file as far as a shell that is not interactive reads it."""
    return _INTERACTIVE.split(text)[0]


def _without_prefixes(words: list[str], env: dict[str, str]) -> list[str]:
    while words and (basename(words[0]) in _PASS_ON or re.match(r"-|\w+=", words[0])):
        if assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL):
            env[assignment[1]] = assignment[2]
        words = words[1:]
    return words


def _handed_on(filesystem: Filesystem, env: Environment, words: list[str]) -> list[str]:
    """Return the command among the arguments of a program such as gosu or numactl."""
    for at, word in enumerate(words[1:], 1):
        name, path = basename(word), _which(filesystem, env, word)
        is_known = name in (*_SHELLS, *_PASS_ON, "vllm") or name.startswith("python")
        if is_known or (path and filesystem.script(path)):
            return words[at:]
    return []


def _which(filesystem: Filesystem, env: Environment, name: str) -> str | None:
    if "/" not in name:
        return next(iter(programs(filesystem, env, name)), None)
    path = join(env.get("PWD", "/"), name)
    return path if "\0" not in path and filesystem.is_file(path) else None


def _through_shell(filesystem: Filesystem, start: Start, name: str, *given: str) -> list[str]:
    options, words = "", list(given)
    while words and words[0].startswith("-"):
        word = words.pop(0).replace("--login", "-l")
        options += "" if word.startswith("--") else word
        words = words[1:] if re.fullmatch(r"-\w*[oO]", word) else words  # as in -o pipefail
    start.is_sure &= not {"l", "i"} & set(options)  # it reads more
    if not words:
        return []
    shell = Shell(filesystem, start.env, exports_all="a" in options)
    if basename(name) == "bash" and (first := start.env.get("BASH_ENV")):
        path = join(start.env.get("PWD", "/"), first)
        shell.is_sure = "$" not in path
        shell.run(for_scripts(read_text(filesystem, path)), [])
        start.scripts += [path] if filesystem.is_file(path) else []
    if "c" in options:
        text, arguments = words[0], words[2:]
    else:
        path = _which(filesystem, start.env, words[0]) or join(start.env.get("PWD", "/"), words[0])
        text, arguments = read_text(filesystem, path), words[1:]
        start.scripts += [path] if basename(path) != "vllm" else []
        shell.parts = _parts(filesystem, dirname(path), text)
    command = shell.run(text, arguments)
    start.env, start.is_sure = shell.env, start.is_sure and shell.is_sure
    start.scripts += shell.sourced
    return command


def _parts(filesystem: Filesystem, folder: str, text: str) -> list[str]:
    """Return the scripts in each `.d` folder that a script beside it names, as NVIDIA's does."""
    named = (name for name in filesystem.listdir(folder) if name.endswith(".d") and name in text)
    found = (
        join(folder, name, each)
        for name in named
        for each in filesystem.listdir(join(folder, name))
    )
    return sorted(each for each in found if each.endswith(".sh"))


def _through_python(filesystem: Filesystem, start: Start, words: list[str]) -> None:
    options, env = "", start.env
    while words and re.match(r"-[A-Za-z]", words[0]) and not {"m", "c"} & set(options):
        word = words.pop(0)
        options += "" if word[1] in "WX" else word[1:]
        words = words[1:] if word in ("-W", "-X") else words
    if {"E", "I"} & set(options):
        start.env = env = {name: value for name, value in env.items() if name[:6] != "PYTHON"}
    if {"s", "I"} & set(options):
        env["PYTHONNOUSERSITE"] = "1"
    is_module = bool({"m", "c"} & set(options))
    script = join(env.get("PWD", "/"), words[0]) if words and not is_module else ""
    is_safe = {"I", "P"} & set(options) or env.get("PYTHONSAFEPATH")
    if (is_module or script) and not is_safe and basename(script) != "vllm":
        first = dirname(filesystem.realpath(script)) if script else env.get("PWD", "/")
        env["PYTHONPATH"] = ":".join(filter(None, [first, env.get("PYTHONPATH")]))
    code = read_text(filesystem, script) if script and "\0" not in script else " ".join(words)
    start.scripts += [script] if script and basename(script) != "vllm" else []
    start.is_sure &= "S" not in options and not _REDIRECTS.search(code)
