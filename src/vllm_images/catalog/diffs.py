"""Read a unified or git diff. Anything that could hide a dropped change is an error."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.errors import Where
from vllm_images.runtime.patching.model import Action, Hunk, Side
from vllm_images.runtime.patching.tree import split_lines

_HUNK = re.compile(r"@@ -([0-9]{1,9})(?:,([0-9]{1,9}))? \+([0-9]{1,9})(?:,([0-9]{1,9}))? @@")
_GIT = re.compile(r'diff --git ("(?:[^"\\]|\\.)*"|.+?) ("(?:[^"\\]|\\.)*"|b/.+|\S+)$')
_INDEX = re.compile(r"index ([0-9a-f]{7,40})\.\.([0-9a-f]{7,40})\b")
_DEV_NULL = "/dev/null"
_ACTIONS: dict[str, Action] = {
    "new": "add",
    "deleted": "delete",
    "rename": "rename",
    "copy": "copy",
}
_SIDES: dict[str, tuple[Side, ...]] = {" ": ("old", "new"), "-": ("old",), "+": ("new",)}


@dataclass
class FileDiff:
    where: Where
    old: str
    new: str
    action: Action = "change"
    binary: bool = False
    blobs: dict[Side, str] = field(default_factory=dict)
    hunks: list[Hunk] = field(default_factory=list)
    text: str = ""  # its own lines of the diff

    @property
    def path(self) -> str:
        return self.old if self.action == "delete" else self.new


def parse_diff(text: str, path: Path) -> list[FileDiff]:
    # A CR on a header means that the diff was saved with CRLF. Otherwise a CR is content.
    if re.search(r"(?m)^(@@ -[0-9,]+ \+[0-9,]+ @@|\+\+\+ .*|diff --git .*)\r$", text):
        text = text.replace("\r\n", "\n")
    elif "\n" not in text:
        text = text.replace("\r", "\n")
    reader = _Reader(split_lines(text if text.endswith("\n") else text + "\n"), path)
    files = reader.files()
    if not files:
        raise Where(path, 1).error(
            "this is not a diff: expected `--- old` and `+++ new` lines, then hunks"
        )
    return files


class _Reader:
    def __init__(self, lines: list[str], path: Path) -> None:
        self.lines = lines
        self.path = path
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else ""

    @property
    def where(self) -> Where:
        return Where(self.path, min(self.at + 1, len(self.lines)))

    def at_names(self) -> bool:
        return self.peek().startswith("--- ") and self.peek(1).startswith("+++ ")

    def files(self) -> list[FileDiff]:
        files = []
        in_prose = True  # a mail's header and message may hold anything
        while line := self.peek():
            if line.startswith("diff --git ") or self.at_names():
                files.append(self.file())
                in_prose = False
                continue
            if line.rstrip() == "--" or re.match(r"(From|commit) [0-9a-f]{40}\b", line):
                in_prose = True
            elif re.match(r"Binary files .* differ|Only in .*: ", line):
                raise self.where.error(
                    "the diff names this file but lacks its content; make the diff again with "
                    "`diff -ruN`"
                )
            elif line.startswith("@@ -") or (not in_prose and line[0] in "@+- " and line.strip()):
                raise self.where.error(
                    "this line is outside any hunk; check the line counts in the hunk header above"
                )
            self.at += 1
        return files

    def file(self) -> FileDiff:
        start, diff = self.at, FileDiff(self.where, "", "")
        if not self.at_names():
            self.git_header(diff)
        if self.at_names():
            old, new = _name(self.peek()[4:]), _name(self.peek(1)[4:])
            self.at += 2
            diff.old, diff.new = old, new
            while not diff.hunks or self.peek().startswith("@@"):
                diff.hunks.append(self.hunk(diff.hunks[-1] if diff.hunks else None))
            if _is_absent(old, self.lines[start], diff.hunks[0]["old"]):
                diff.action = "add"
            if _is_absent(new, self.lines[start + 1], diff.hunks[0]["new"]):
                diff.action = "delete"
        diff.text = "".join(self.lines[start : self.at])
        return diff

    def git_header(self, diff: FileDiff) -> None:
        names = _GIT.match(self.peek().rstrip("\n"))
        if not names:
            raise self.where.error("expected two paths after `diff --git`")
        diff.old, diff.new = _name(names[1]), _name(names[2])
        self.at += 1
        headers = (
            r"(new|deleted) file |(rename|copy) (from|to) |(old|new) mode |\w*similarity |index "
        )
        while header := re.match(headers, line := self.peek()):
            if header[1] or header[2]:
                diff.action = _ACTIONS[header[1] or header[2]]
            if re.search(r"\b(120000|160000)$", line) and not header[2]:
                diff.binary = True  # a link or a submodule
            if blobs := _INDEX.match(line):
                diff.blobs = {"old": blobs[1], "new": blobs[2]}
            self.at += 1
        if self.peek().startswith(("Binary files ", "GIT binary patch")):
            diff.binary = True
            self.at += 1

    def hunk(self, above: Hunk | None) -> Hunk:
        opened, header = self.where, _HUNK.match(self.peek())
        if not header:
            raise opened.error(
                f"broken hunk header {self.peek().strip()!r}; expected @@ -1,2 +1,3 @@"
            )
        sizes: dict[Side, int] = {"old": int(header[2] or 1), "new": int(header[4] or 1)}
        old_at = max(int(header[1]) - bool(sizes["old"]), 0)  # an empty side names the line above
        new_at = max(int(header[3]) - bool(sizes["new"]), 0)
        hunk = Hunk(old=[], new=[], old_at=old_at, new_at=new_at, first=False, last=False)
        marks = ""
        self.at += 1
        while any(len(hunk[side]) < size for side, size in sizes.items()):
            line = self.peek()
            line = " " + line if line in ("\n", "\r\n") else line  # editors strip a lone space
            sides = _SIDES.get(line[:1], ())
            if not sides or any(len(hunk[side]) == sizes[side] for side in sides):
                cause = (
                    f"the hunk at line {opened.line} does not have as many lines as its @@ "
                    "header says; make the diff again"
                )
                raise self.where.error(cause)
            unended = self.peek(1).startswith("\\")
            for side in sides:
                hunk[side].append(line[1:-1] if unended else line[1:])
            marks += line[0]
            self.at += 2 if unended else 1
        if hunk["old"] == hunk["new"]:
            raise opened.error("this hunk changes nothing; remove it")
        if above and hunk["old_at"] < above["old_at"] + len(above["old"]):
            raise opened.error("this hunk overlaps the one above it; make the diff again")
        whole = not (hunk["old"] and hunk["new"])
        if whole and (hunk["old_at"] or hunk["new_at"]):
            raise opened.error(
                "this hunk has no context lines, so its position cannot be checked; make the "
                "diff again with `diff -u`"
            )
        hunk["first"] = whole or (marks[0] != " " and hunk["old_at"] == 0)
        hunk["last"] = whole or (marks[-1] != " " and " " in marks)
        if section := header.string[header.end() :].strip():
            hunk["section"] = section
        return hunk


def _is_absent(name: str, header: str, lines: list[str]) -> bool:
    # `diff -N` marks an absent file with the date of the epoch.
    return name == _DEV_NULL or bool(re.search(r"\t(1970-01-01|1969-12-31) ", header) and not lines)


def _name(text: str) -> str:
    """Return a path without its timestamp, and with git's quoting undone."""
    if quoted := re.match(r'"((?:[^"\\]|\\[\\"tn]|\\[0-3][0-7]{2})*)"', text):
        return codecs.escape_decode(quoted[1].encode())[0].decode("utf-8", "replace")
    return re.split(r"\t| +\d{4}-\d\d-\d\d ", text)[0].strip()
