"""Cache one layer as a small database of what it would unpack to, with a few files' contents."""

import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.cache import Cache
from vllm_images.errors import Failure
from vllm_images.oci.table import SCHEMA, Entry, select, select_in
from vllm_images.oci.tar_reader import Header

if TYPE_CHECKING:
    from vllm_images.oci.entries import Visit

_FORMAT = 2
_LARGEST_SCRIPT = 1 << 17
_LIBRARY = re.compile(r"-packages/|^/usr/(share|include)/|\.so(\.|$)")

Keep = Callable[[str, frozenset[str]], bool]  # (path, wanted folder names) -> keep its content?
KeepEntry = Callable[[str, int, Header], bool]  # the same, by its path, number and header


class Listing:
    def __init__(
        self, name: str, chunks: Callable[[], Iterable[bytes]], cache: Cache, keep: Keep
    ) -> None:
        self.name = name
        self.chunks = chunks
        self.cache = cache
        self.keep = keep
        self.key = f"layer {_FORMAT} {name}"
        self._database: sqlite3.Connection | None = None

    def load(self, folders: frozenset[str]) -> sqlite3.Connection:
        if self._database is None and (path := self.cache.find(self.key)):
            try:
                self._database = _open(path)
            except sqlite3.Error:  # just evicted
                self._database = None
        return self._database or self._scan(folders, set())

    def entry(self, path: str, folders: frozenset[str]) -> Entry | None:
        return select(self.load(folders), path)

    def entries_in(self, folder: str, folders: frozenset[str]) -> dict[str, Entry]:
        return select_in(self.load(folders), folder)

    def folders_with(self, ending: str, folders: frozenset[str]) -> list[str]:
        """Return each folder that holds a path's last two parts, such as vllm/__init__.py."""
        parent, _, name = map(os.fsencode, ending.partition("/"))
        rows = self.load(folders).execute("SELECT folder FROM entries WHERE name = ?", (name,))
        return [os.fsdecode(folder) for (folder,) in rows if folder.endswith(b"/" + parent)]

    def kept(self, number: int, folders: frozenset[str]) -> bytes | None:
        query = "SELECT content FROM contents WHERE number = ?"
        row = self.load(folders).execute(query, (number,)).fetchone()
        return zlib.decompress(row[0]) if row else None

    def content(self, number: int, folders: frozenset[str]) -> bytes:
        """A file that was not kept costs another pass over the layer, once."""
        if (content := self.kept(number, folders)) is None:
            self.keep_too({number}, folders)
            content = self.kept(number, folders)
        return content or b""

    def keep_too(self, wanted: set[int], folders: frozenset[str]) -> None:
        database = self.load(folders)
        numbers = {each for (each,) in database.execute("SELECT number FROM contents")}
        if wanted - numbers:
            earlier = [name for (name,) in database.execute("SELECT folders FROM kept")]
            self._scan(folders.union(earlier), numbers | wanted)

    def visitor(self, database: sqlite3.Connection, keep: KeepEntry) -> "Visit":
        """Return what fills the database from the layer's entries."""
        from vllm_images.oci.unpack import Unpacker

        return Unpacker(database, keep).add

    def _scan(self, folders: frozenset[str], numbers: set[int]) -> sqlite3.Connection:
        from vllm_images.oci.entries import walk  # a warm run needs no decompressors

        def keep(path: str, number: int, header: Header) -> bool:
            is_program = header.mode & 0o111 or path.endswith(".sh")
            is_script = is_program and header.size <= _LARGEST_SCRIPT and not _LIBRARY.search(path)
            return number in numbers or is_script or self.keep(path, folders)

        with self.cache.writing(self.key) as temporary:
            try:
                with closing(sqlite3.connect(temporary)) as database:
                    database.executescript(SCHEMA)
                    database.executemany(
                        "INSERT INTO kept VALUES (?)", [(each,) for each in folders]
                    )
                    walk(self.name, self.chunks(), self.visitor(database, keep))
                    database.commit()
                self._database = _open(temporary)  # before it has a name that could be evicted
            except sqlite3.Error as error:
                raise Failure(
                    f"cannot write to the cache in {self.cache.root}: {error}; make room there, "
                    "or name another folder in VLLM_IMAGES_CACHE"
                ) from None
        return self._database


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(
        f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False
    )
    database.execute("SELECT folders FROM kept").fetchall()
    return database
