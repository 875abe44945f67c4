"""These are the values of patching. The dictionaries are also JSON files inside an image."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from .tree import Changes

State = Literal["needed", "present", "drifted", "blocked", "error", "unchecked"]
Action = Literal["change", "add", "delete", "rename", "copy"]
Side = Literal["old", "new"]
Condition = TypedDict(
    "Condition",
    {
        "file": str,
        "contains": str,
        "lacks": str,
        "class": str,
        "inherits": str,
        "package": str,
        "version": str,
        "any_of": "list[Condition]",
    },
    total=False,
)


class EditPart(TypedDict):
    file: str
    find: str
    replace: str


class FilePart(TypedDict, total=False):
    file: str
    content: str
    replaces: str  # the SHA-256 of the file that is there


class Hunk(TypedDict, total=False):
    old: list[str]
    new: list[str]
    old_at: int  # the stated line, from 0
    new_at: int
    first: bool  # missing context ties it to the start of the file
    last: bool
    section: str  # the definition that its header names


class DiffPart(TypedDict, total=False):
    file: str
    action: Action
    renamed_from: str
    hunks: list[Hunk]
    blobs: dict[Side, str]  # git's hashes of the file


class ScriptPart(TypedDict, total=False):
    path: str
    target: str
    check: list[str]
    apply: list[str]
    exit: dict[State, int]
    timeout: int
    files: dict[str, str | None]  # the SHA-256 of each file in its folder


class Patch(TypedDict, total=False):
    """This is a patch.yaml with its files read in."""

    name: str
    description: str
    upstream: str
    requires: list[Condition]
    fixed_when: list[Condition]
    edits: list[EditPart]
    diff: list[DiffPart]
    files: list[FilePart]
    plugin: str
    script: ScriptPart
    partial: str  # the script may leave hunks out
    forms: "list[Patch]"  # each has a change, and may have conditions and the two keys below
    made_for: str
    when: list[Condition]


class RecordedPatch(TypedDict):
    name: str
    digest: str
    description: str
    upstream: str | None
    state: State
    retire: bool
    files: list[str]
    diff: str


class Addition(TypedDict):
    """This is one file of a recipe's `files`."""

    sha256: str
    size: int
    mode: int
    overwrite: bool


class Record(TypedDict, total=False):
    """An image remembers this of how it differs from its base."""

    format: int
    command: str | None
    python: str
    roots: dict[str, str]
    patches: list[RecordedPatch]
    files: dict[str, str | None]  # the SHA-256 of each changed file; None if it was deleted
    command_hash: str | None
    source: list[str]  # the scripts of `serve.source` in the images that this one is built on
    added: dict[str, Addition]  # by path in the image


@dataclass(frozen=True)
class Verdict:
    name: str
    state: State
    detail: str = ""
    changes: Changes = field(default_factory=dict)
    before: Changes = field(default_factory=dict)
    retire: bool = False  # the base has the fix of its own
    form: int = 0  # which of the patch's forms this is about

    @property
    def failed(self) -> bool:
        return self.state in ("drifted", "blocked", "error")
