"""Keep a layer's entries as rows of a table, and follow paths through them."""

import os
import sqlite3
from collections.abc import Callable
from posixpath import join, split
from typing import Any, NamedTuple

WHITEOUT_PREFIX = ".wh."
MAX_LINK_HOPS = 40
SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE entries (folder, name, kind, mode, uid, gid, mtime, link, xattrs, number, opaque,
                      PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE TABLE contents (number INTEGER PRIMARY KEY, content);
CREATE TABLE kept (folders);
"""


class Entry(NamedTuple):
    kind: str  # dir, file, symlink, whiteout, other, or hardlink for one into a lower layer
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    mtime: int = 0
    link: str = ""
    xattrs: str = ""  # JSON, of its PAX headers
    number: int = -1  # of the tar entry that holds its content
    opaque: bool = False


class Merged(NamedTuple):
    entry: Entry
    layers: tuple[int, ...]  # a file's layer, or all that a directory merges; topmost first


def follow(path: str, link_at: Callable[[str], str | None]) -> str:
    """Resolve symbolic links, never above the root."""
    done, pending, hops = "/", path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part in ("", ".", ".."):
            done = split(done)[0] if part == ".." else done
        elif (link := link_at(join(done, part))) is None or (hops := hops + 1) > MAX_LINK_HOPS:
            done = join(done, part)
        else:
            done = "/" if link.startswith("/") else done
            pending += link.split("/")[::-1]
    return done


def row_key(path: str) -> tuple[bytes, bytes]:
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return folder or b"/", name


def select(database: sqlite3.Connection, path: str) -> Entry | None:
    row = database.execute(
        "SELECT * FROM entries WHERE folder = ? AND name = ?", row_key(path)
    ).fetchone()
    return _entry(row) if row else None


def select_in(database: sqlite3.Connection, folder: str) -> dict[str, Entry]:
    rows = database.execute("SELECT * FROM entries WHERE folder = ?", (os.fsencode(folder),))
    return {os.fsdecode(row[1]): _entry(row) for row in rows if row[1]}


def _entry(row: tuple[Any, ...]) -> Entry:
    kind, mode, uid, gid, mtime, link, *rest = row[2:]
    return Entry(kind, mode, uid, gid, mtime, os.fsdecode(link), *rest)
