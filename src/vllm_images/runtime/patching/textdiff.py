"""Make diffs for people to read, of what a patch changed."""

import difflib
import hashlib
import re

from .tree import split_lines, to_text


def blob_id(content: bytes | None) -> str:
    """Return git's name for a file's content, as on a diff's `index` line."""
    if content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def file_diff(path: str, before: bytes | None, after: bytes | None, sections: bool = False) -> str:
    """Return one file's change, in git's format."""
    header = f"diff --git a/{path} b/{path}\n"
    if before is None or after is None:
        header += f"{'new' if before is None else 'deleted'} file mode 100644\n"
    header += f"index {blob_id(before)[:12]}..{blob_id(after)[:12]}\n"
    if b"\0" in (before or b"") + (after or b""):
        return f"{header}Binary files a/{path} and b/{path} differ\n"
    old = split_lines(to_text(before or b""))
    lines = difflib.unified_diff(
        old,
        split_lines(to_text(after or b"")),
        "/dev/null" if before is None else f"a/{path}",
        "/dev/null" if after is None else f"b/{path}",
    )
    lines = (_with_section(line, old) for line in lines) if sections else lines
    unended = "\n\\ No newline at end of file\n"
    return header + "".join(line if line.endswith("\n") else line + unended for line in lines)


def _with_section(line: str, old: list[str]) -> str:
    """Name in a hunk's header the last line above it that is not indented, as git does."""
    if not (header := re.match(r"@@ -(\d+)", line)):
        return line
    above = [each for each in old[: max(int(header[1]) - 1, 0)] if re.match(r"[A-Za-z_]", each)]
    return f"{line.rstrip()} {above[-1].strip()[:80]}\n" if above else line
