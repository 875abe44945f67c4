"""Follow pasted commands up to the one that starts the server, keeping track of the variables."""

import itertools
import re
from pathlib import Path

from vllm_images.errors import BadInput
from vllm_images.importing.docker_command import MOUNT_OPTIONS, DockerCommand, read_docker_run
from vllm_images.importing.shell import HOME, USE_SCRIPT, ShellCommand, ShellVariables, Word
from vllm_images.runtime.serving.secrecy import is_secret

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_BEFORE_A_PROGRAM = re.compile(r"if|elif|then|else|do|builtin|command|[!{(]|\S*\)|\w+=.*")
_HERE = r"\$\(pwd\)|`pwd`|\$PWD\b|\$\{PWD\}"
_CHANGES = re.compile(r"sed|patch|git|cp|mv|uv|bash|sh|(pip|python)[\d.]*|.*\.(sh|py)")


class PastedScript:
    def __init__(self, folder: Path = Path()) -> None:
        self.folder = folder  # in which its relative paths start
        self.variables = ShellVariables()
        self.chained: dict[str, Word] = {}  # set only if the commands before them in a chain pass
        self.has_run = False  # whether the chain holds a command that may fail
        self.exported: list[str] = []
        self.exports_all = False
        self.notes: list[str] = []
        self.found: DockerCommand | None = None
        self.start = Word("", 1)  # of the command that was found
        self.before: list[str] = []  # that command's words ahead of `vllm serve`
        self.skipped: list[str] = []  # the programs of the commands that were left out
        self.is_inexact = False  # a variable was left out

    def read(self, command: ShellCommand) -> None:
        words = command.words
        first, texts = words[0], [word.text for word in words]
        if command.after != "&&":
            self.variables.values |= self.chained
            self.chained, self.has_run = {}, False
        is_certain = not command.is_nested and command.after != "||"
        if self.found and first.text.startswith("-"):
            raise first.error(
                f"{first.text} starts a new command; does the line above lack its \\ ?"
            )
        docker, serve = _after(texts, ("docker", "podman"), "run"), serve_start(texts)
        if self.found is None and (start := docker or serve):
            if not is_certain:
                raise first.needs_shell("tell whether this command runs", "pass only that command")
            # Assignments in front of a command do not reach its own arguments.
            arguments = self._expand(words[start:])
            self.assign(words[:start], export=True)
            self.start, self.before = first, texts[: start - 2]
            self.found = (
                read_docker_run(arguments, first, self.folder)
                if docker
                else DockerCommand("", arguments, self._environment(), entrypoint=["vllm", "serve"])
            )
        elif self.found is None and is_certain and _only_assigns(texts):
            self.assign(words, export=first.text == "export" or self.exports_all)
            self.chained |= dict.fromkeys(_names_set(texts), first) if self.has_run else {}
        else:
            self._leave_out(first, texts)

    def assign(self, words: list[Word], export: bool) -> None:
        values = self.variables.values
        for word in words:
            name, equals, value = re.sub(r"""^(["'])(\w+=)""", r"\2\1", word.text).partition("=")
            if equals and name.endswith("+"):
                values[name[:-1]] = word
            if name not in values and re.search(
                rf"\$\{{?{re.escape(name)}(\}}|\b(?!:?[-=?]))", value
            ):
                self.notes.append(
                    f"left {name} out of the recipe, as it extends the base's own value; set it "
                    "in a serve.source script"
                )
                self.is_inexact = True
                continue
            if equals and name.isidentifier():
                # A secret's value is never needed, and is often a variable that is not here.
                values[name] = "" if is_secret(name) else self._value(word._replace(text=value))
                self.variables.set_since.add(name)
            if export and name in values:
                self.exported.append(name)

    def _value(self, word: Word) -> str | BadInput:
        """Return an assigned value, or an error that counts only if the value is used."""
        if word.text.startswith("("):
            return word.needs_shell("expand an array", "put its items in the command")
        try:
            return word.value(self.variables)
        except BadInput as error:
            return error

    def _leave_out(self, first: Word, texts: list[str]) -> None:
        names = _names_set(texts)
        self.variables.values |= dict.fromkeys(names, first)
        self.exported += names if "export" in texts else []
        self.has_run = True
        self.skipped.append(texts[0])
        if texts[0] == "set" and (mode := re.search(r" ([-+])(\w*a|o allexport)", " ".join(texts))):
            self.exports_all = mode[1] == "-"
        note = f"line {first.line}, which starts with `{first.text}`, was not imported"
        if self.found is None and _may_set_anything(texts):
            self.variables.sourced, self.variables.set_since = first, set()
            note += "; the recipe lacks any variable that it sets or changes"
        if self.found is None and (_may_set_anything(texts) or _CHANGES.fullmatch(texts[0])):
            note += f"; to keep what it does, {USE_SCRIPT}"
        self.notes.append(note)

    def _environment(self) -> dict[str, str | None]:
        env: dict[str, str | None] = {}
        for name in self.exported:
            env[name] = value = self.start._replace(text=f"${name}").value(self.variables)
            if HOME in value:
                raise _home_error(self.start, name)
        return env

    def _expand(self, words: list[Word]) -> list[str]:
        arguments: list[str] = []
        for word in words:
            if arguments and arguments[-1] in (*MOUNT_OPTIONS, "--mount"):
                word = word._replace(text=re.sub(_HERE, ".", word.text))
            secret = re.match(r"[\"']?((?:--env=)?[\w-]+)=", word.text)
            follows = arguments and arguments[-1].startswith("--") and "=" not in arguments[-1]
            if secret and is_secret(secret[1]):
                arguments.append(f"{secret[1]}=secret")
            elif follows and is_secret(arguments[-1]) and word.text[0] != "-":
                arguments.append("secret")
            else:
                for each in word.expand(self.variables):
                    arguments.append(_with_tilde(each, arguments[-1] if arguments else "", word))
        return arguments


def _with_tilde(argument: str, previous: str, word: Word) -> str:
    """Write $HOME as ~ where a mount starts with it, the one place where a recipe can say it."""
    option, equals, _ = argument.partition("=")
    start = len(option) + 1 if equals and option in MOUNT_OPTIONS else 0
    if (start or previous in MOUNT_OPTIONS) and argument.startswith(
        (f"{HOME}/", f"{HOME}:"), start
    ):
        argument = argument.replace(HOME, "~", 1)
    if HOME in argument:
        raise _home_error(word, word.text)
    return argument


def _home_error(word: Word, user: str) -> BadInput:
    return word.error(
        f"{user} needs $HOME, which a recipe can hold only at the start of a mount; "
        "put HOME=... on a line above, or write the path that the container will see"
    )


def _only_assigns(texts: list[str]) -> bool:
    is_export = texts[0] == "export" and not _may_set_anything(texts)
    return is_export or all(map(_ASSIGNMENT.match, texts))


def _may_set_anything(texts: list[str]) -> bool:
    """Tell whether a command takes variables from a file or from another command."""
    program, *rest = [*itertools.dropwhile(_BEFORE_A_PROGRAM.fullmatch, texts)] or [""]
    is_computed = any(re.match(r'"?[$`]', text) for text in rest)
    return program.lstrip("(") in ("source", ".", "eval") or (program == "export" and is_computed)


def _names_set(texts: list[str]) -> list[str]:
    """Return the variables that a command may set or unset."""
    assigned = (re.match(r"[({]*([A-Za-z_]\w*)(\[.*\])?\+?=", text) for text in texts)
    is_listing = {"unset", "read", "for", "select", "getopts"} & set(texts[:2])
    listed = [text for text in texts if text.isidentifier()] if is_listing else []
    if texts[0] == "let" or texts[0].startswith("(("):
        listed = re.findall(r"[A-Za-z_]\w*", " ".join(texts))
    defaulted = re.findall(r"\$\{(\w+):?=", " ".join(texts)) if texts[0] == ":" else []
    return [*(match[1] for match in assigned if match), *listed, *defaulted]


def _after(texts: list[str], programs: tuple[str, ...], word: str) -> int | None:
    for at, (program, following) in enumerate(itertools.pairwise(texts)):
        if program.rpartition("/")[2] in programs and following.endswith(word):
            return at + 2
    return None


def serve_start(texts: list[str]) -> int | None:
    """Return the place where the server's own arguments begin."""
    programs = ("vllm", "vllm.entrypoints.cli.main")
    return _after(texts, programs, "serve") or _after(texts, ("-m",), ".api_server")
