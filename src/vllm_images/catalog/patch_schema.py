"""These are the keys of a patch.yaml."""

from __future__ import annotations

import re
from typing import Annotated, Self, cast

from pydantic import AfterValidator, Field, model_validator

from vllm_images.catalog.validation import Line, Prose, Strict, matching, or_single
from vllm_images.runtime.patching.versions import satisfies

ROOT = r"\.|[A-Za-z_]\w*(/\w+)*"
KINDS = ("edits", "diff", "files", "plugin", "script")


def package_path(path: str) -> str:
    package, *rest = path.split("/")
    odd = {"", ".", ".."} & set(rest) or any(part.startswith(".wh.") for part in rest)
    if not package.isidentifier() or not rest or odd or re.search(r"[\\\x00-\x1f]", path):
        raise ValueError(f"{path!r} is not a path inside a package, such as vllm/envs.py")
    return path


def _version_range(text: str) -> str:
    satisfies("0", text)
    return text


PackagePath = Annotated[str, AfterValidator(package_path)]
Text = Annotated[str, Field(min_length=1)]
Sha256 = Annotated[
    str,
    AfterValidator(lambda text: text.lower().removeprefix("sha256:")),
    matching("[0-9a-f]{64}", "a SHA-256 hash"),
]


class Condition(Strict):
    file: PackagePath | None = Field(None, description="A file, which must exist.")
    contains: Text | None = Field(None, description="Text that the file has.")
    lacks: Text | None = Field(None, description="Text that the file does not have.")
    class_: Text | None = Field(None, alias="class", description="A class in the file.")
    inherits: Text | None = Field(None, description="A parent of that class.")
    package: Annotated[str, matching(r"[\w.-]+", "a package's name")] | None = Field(
        None, description="An installed package."
    )
    version: Annotated[str, AfterValidator(_version_range)] | None = Field(
        None, description="A range that its version is in."
    )
    any_of: list[Condition] | None = Field(None, min_length=1, description="One must hold.")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = self.model_fields_set
        forms: tuple[tuple[set[str], set[str]], ...] = (
            ({"file"}, {"contains", "lacks"}),
            ({"file", "class_"}, {"inherits"}),
            ({"package"}, {"version"}),
            ({"any_of"}, set()),
        )
        if not any(needed <= given <= needed | optional for needed, optional in forms):
            raise ValueError(
                "a condition is `file` (alone, with `contains` or `lacks`, or with `class` and "
                "`inherits`), `package` with `version`, or `any_of`"
            )
        return self


class Edit(Strict):
    file: PackagePath = Field(description="The file to change.")
    find: Text = Field(description="Exact text, which must occur once.")
    replace: str = Field(description="The new text.")

    @model_validator(mode="after")
    def _recognisable(self) -> Self:
        if not self.replace.strip():
            raise ValueError("to delete text, keep a neighbouring line in both find and replace")
        if self.find == self.replace:
            raise ValueError("find and replace are the same, so this edit changes nothing")
        return self


class File(Strict):
    file: PackagePath = Field(description="Where the file goes.")
    from_: Line = Field(alias="from", description="The file in the patch's folder.")
    replaces: Sha256 | None = Field(None, description="The SHA-256 of the file that it replaces.")


class ExitCodes(Strict):
    present: int = Field(description="Of check, when the fix is there.")
    needed: int = Field(description="Of check, when it is not.")
    drifted: int | None = Field(None, description="Of check, when it cannot be applied.")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({self.present, self.needed, self.drifted}) < 3:
            raise ValueError("each state needs its own exit code")
        return self


class Script(Strict):
    path: Line = Field(description="A Python or .sh script in the patch's folder.")
    target: PackagePath | None = Field(None, description="Its installed path replaces {target}.")
    check: list[Line] = Field([], description="The arguments that make it check, if any.")
    apply: list[Line] = Field([], description="The arguments that make it apply.")
    # With no null in its JSON Schema, which keeps the shape that it was released with.
    exit: ExitCodes = Field(
        default=cast(ExitCodes, None), description="What check's exit codes mean."
    )
    timeout: int = Field(300, ge=1, description="Seconds allowed for each run.")

    @model_validator(mode="after")
    def _target_is_given(self) -> Self:
        if not self.target and any("{target}" in each for each in self.check + self.apply):
            raise ValueError("the arguments use {target}, but the script has no `target` key")
        return self

    @model_validator(mode="after")
    def _check_has_codes(self) -> Self:
        if len({"check", "exit"} & self.model_fields_set) == 1:
            raise ValueError("a script needs both `check` and `exit`, or neither")
        return self


Conditions = Annotated[list[Condition], or_single(Condition)]


class Change(Strict):
    requires: Conditions = Field([], description="All must hold, or the patch cannot help.")
    fixed_when: Conditions = Field([], description="If all hold, the base has the whole fix.")
    edits: Annotated[list[Edit], or_single(Edit)] = Field([], description="Exact replacements.")
    diff: Line | None = Field(None, description="A unified or git diff in the patch's folder.")
    root: Annotated[str, matching(ROOT, "a folder such as vllm/v1")] | None = Field(
        None, description="The folder that the diff's paths start in."
    )
    files: Annotated[list[File], or_single(File)] = Field([], description="Whole files.")

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if getattr(self, kind, None)]

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.kinds) > 1:
            raise ValueError(f"a patch has one kind of change, not {' and '.join(self.kinds)}")
        if self.root and not self.diff:
            raise ValueError(
                "`root` applies only to a diff; remove it, and start each path with the "
                "package's name"
            )
        return self


class Form(Change):
    made_for: Line | None = Field(None, description="The base that it was written for.")
    when: Conditions = Field(
        [], description="If true, earlier forms are ignored. If false, this one is."
    )
    same_as: list[Annotated[str, matching("[0-9a-f]{12}", "a form's hash")]] = Field(
        [], description="The hashes of the forms that it was derived from, and then its own."
    )

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.kinds:
            raise ValueError("a form needs one of edits, diff, files")
        return self


class PatchFile(Change):
    description: Prose = Field(description="What breaks without it, in one sentence.")
    upstream: Line | None = Field(None, description="The pull request or issue.")
    plugin: Line | None = Field(None, description="A Python file with a register() function.")
    script: Script | None = Field(None, description="An existing script that makes the change.")
    partial: Prose | None = Field(
        None, description="What it is known to lack of the original change."
    )
    forms: list[Form] = Field([], description="The same fix, written for other bases.")

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.forms and (self.plugin or self.script):
            raise ValueError("a plugin or a script patch cannot have `forms`")
        if not (self.kinds or self.forms or self.requires or self.fixed_when):
            raise ValueError(f"a patch needs one of {', '.join(KINDS)}, or conditions to assert")
        return self
