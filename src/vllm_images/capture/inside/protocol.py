"""These are the places and the JSON values that the host and the container share."""

from typing import Literal, TypedDict

HOME = "/.vllm-images-capture"
CONTEXT = f"{HOME}/context"  # until it is moved to its place
REQUEST = f"{HOME}/request.json"
OUTCOME = f"{HOME}/outcome.json"
STATE = f"{HOME}/state.json"
EVENTS = f"{HOME}/events"
EXITS = f"{EVENTS}/exits"
AS_INSTALLED = f"{HOME}/as-installed"  # copies of files, from before anything could edit them
HOSTNAME = "vllm-images-capture"
LARGEST_FILE = 16 << 20  # that a patch can hold

Role = Literal["accelerator", "model", "download", "wait", "answer", "installer", "patcher"]


class ScriptRequest(TypedDict):
    script: str  # relative to the context, as `folder` is
    arguments: list[str]
    folder: str
    places: list[str]  # for the context; the first that is free is taken
    env: dict[str, str]  # the base's own
    given: dict[str, str]
    user: str
    workdir: str
    volumes: list[str]
    answers: dict[str, str]
    hollow: dict[str, int]  # the size of each file of the context that is too large to copy
    has_network: bool
    timeout: int
    expects_server: bool


class State(TypedDict):
    """The driver tells the stand-ins this."""

    python: str
    log: int  # the inode of the script's output
    sites: list[str]
    programs: dict[str, str]  # each stand-in's name, by its path


class RecordedServer(TypedDict):
    arguments: list[str]  # those after `vllm serve`
    env: dict[str, str]
    folder: str


class Call(TypedDict):
    role: Role
    argv: list[str]
    folder: str
    code: int
    is_read: bool  # its output went to a pipe or a file, and not to the log
    stdin: str  # the file that it read, if any


class Exit(TypedDict):
    """A program that the script started has ended."""

    name: str  # empty if the shell could not start it
    argv: list[str]
    code: int  # negative for a signal


class InstalledPackage(TypedDict):
    name: str
    version: str
    origin: str  # the text of its direct_url.json, if it has one


class ChangedFile(TypedDict):
    size: int
    is_program: bool
    is_open: bool  # something was still writing to it


class ScriptOutcome(TypedDict, total=False):
    problem: str  # why the script could not be started
    code: int | None  # none if it was stopped
    timed_out: bool
    log: str
    context: str
    start_env: dict[str, str]
    servers: list[RecordedServer]
    calls: list[Call]
    exits: list[Exit] | None  # none where the engine allows no tracing
    left_running: list[str]
    roots: dict[str, str]  # the folder of each installed package
    sites: list[str]
    installed: list[InstalledPackage]
    removed: list[str]
    guarded: list[str]  # packages whose change needs `install.replace`, besides the protected
    edited: list[str]  # files that were installed and then changed or deleted
    changed: dict[str, ChangedFile]  # by the script, and not by an installer
    refused: dict[str, str]  # why `files` could not hold each of those
    deleted: list[str]
    copied: dict[str, ChangedFile]  # the context's files that are as they were
    linked: list[str]  # the symbolic links that the script made
    links: dict[str, str]  # where each symbolic link really leads
