"""Fill a layer's table from its entries. No entry ever becomes a file on this machine."""

import json
import os
import sqlite3
import stat
from collections.abc import Callable
from posixpath import join, normpath, split

from isal import isal_zlib

from vllm_images.errors import BadInput
from vllm_images.oci.table import WHITEOUT_PREFIX, Entry, follow, row_key, select
from vllm_images.oci.tar_reader import Header

_OPAQUE = ".wh..wh..opq"
_MAX_KEPT_BYTES = 1 << 30


class Unpacker:
    """This does to a table what an engine does to the layer's own empty directory."""

    def __init__(
        self, database: sqlite3.Connection, keep: Callable[[str, int, Header], bool]
    ) -> None:
        self.database = database
        self.keep = keep
        self.folders = {"/"}
        self.links: dict[str, str] = {}
        self.whiteouts: set[str] = set()
        self.number = self.kept = 0
        self.put("/", Entry("dir"))

    def add(self, path: str, member: Header, read: Callable[[], bytes]) -> None:
        self.number += 1
        folder, name = split(path)
        folder = self.make_folder(folder)
        path = join(folder, name)
        if name == _OPAQUE:
            self.make_opaque(folder)
        elif name.startswith(WHITEOUT_PREFIX):
            self.white_out(join(folder, name.removeprefix(WHITEOUT_PREFIX)))
        elif member.kind == "hardlink":
            self.put(path, self.linked(member))
        else:
            self.put(path, _entry(member, self.number))
            if member.kind == "file" and self.keep(path, self.number, member):
                self.store(read())

    def linked(self, member: Header) -> Entry:
        folder, name = split(normpath("/" + member.link.lstrip("/")))
        target = join(self.resolved(folder), name)
        found = select(self.database, target)
        if found and found.kind not in ("dir", "whiteout"):
            return found
        return _entry(member, -1)._replace(link=target)

    def store(self, content: bytes) -> None:
        self.kept += len(content)
        if self.kept > _MAX_KEPT_BYTES:
            raise BadInput(f"its source files are over the limit of {_MAX_KEPT_BYTES >> 30} GB")
        packed = isal_zlib.compress(content, 0)
        self.database.execute("INSERT INTO contents VALUES (?, ?)", (self.number, packed))

    def white_out(self, path: str) -> None:
        if path in self.folders:  # a whiteout hides only what is in lower layers
            self.make_opaque(path)
        elif select(self.database, path) is None:
            self.put(path, Entry("whiteout"))
        self.whiteouts.add(path)

    def make_opaque(self, folder: str) -> None:
        self.database.execute(
            "UPDATE entries SET opaque = 1 WHERE folder = ? AND name = ?", row_key(folder)
        )

    def make_folder(self, folder: str) -> str:
        if folder not in self.folders:
            folder, made = self.resolved(folder), "/"
            for part in folder.split("/"):
                made = join(made, part).rstrip("/") or "/"
                if made not in self.folders:
                    above = select(self.database, split(made)[0])
                    inherited = above.mode & stat.S_ISGID if above else 0
                    self.put(made, Entry("dir", 0o755 | inherited))
        return folder

    def resolved(self, folder: str) -> str:
        """Only this layer's own links are followed while it unpacks."""
        return follow(folder, self.links.get)

    def put(self, path: str, entry: Entry) -> None:
        self.links.pop(path, None)
        if entry.kind == "dir":
            was = select(self.database, path) if path in self.folders else None
            entry = entry._replace(opaque=path in self.whiteouts or bool(was and was.opaque))
            self.folders.add(path)
        elif path == "/":
            raise BadInput("an entry replaces the root directory")
        elif path in self.folders:
            self.remove_below(path)
        if entry.kind == "symlink":
            self.links[path] = entry.link
        row = (*row_key(path), *entry[:5], os.fsencode(entry.link), *entry[6:])
        self.database.execute("INSERT OR REPLACE INTO entries VALUES (?,?,?,?,?,?,?,?,?,?,?)", row)

    def remove_below(self, folder: str) -> None:
        pending = [folder]
        while pending:
            self.folders.discard(folder := pending.pop())
            key = (os.fsencode(folder),)
            for (name,) in self.database.execute(
                "SELECT name FROM entries WHERE folder = ?", key
            ).fetchall():
                child = join(folder, os.fsdecode(name))
                self.links.pop(child, None)
                pending += [child] if child in self.folders else []
            self.database.execute("DELETE FROM entries WHERE folder = ?", key)


def _entry(member: Header, number: int) -> Entry:
    xattrs = {key: value for key, value in member.extended.items() if ".xattr." in key}
    status = (member.mode, member.uid, member.gid, member.mtime)
    return Entry(member.kind, *status, member.link, json.dumps(xattrs) if xattrs else "", number)
