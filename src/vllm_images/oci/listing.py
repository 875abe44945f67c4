"""Cache one layer as a small database of what it would unpack to, with a few files' contents."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from vllm_images.cache import Cache
from vllm_images.errors import Failure
from vllm_images.oci.table import SCHEMA, Entry, select

_FORMAT = 1

Keep = Callable[[str, frozenset[str]], bool]  # (path, wanted folder names) -> keep its content?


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

    def names(self, folder: str, folders: frozenset[str]) -> list[str]:
        rows = self.load(folders).execute(
            "SELECT name FROM entries WHERE folder = ?", (os.fsencode(folder),)
        )
        return [os.fsdecode(name) for (name,) in rows if name]

    def content(self, number: int, folders: frozenset[str]) -> bytes:
        """A file that was not kept costs another pass over the layer, once."""
        database, query = self.load(folders), "SELECT content FROM contents WHERE number = ?"
        row = database.execute(query, (number,)).fetchone()
        if row is None:
            earlier = [name for (name,) in database.execute("SELECT folders FROM kept")]
            numbers = {each for (each,) in database.execute("SELECT number FROM contents")}
            database = self._scan(folders.union(earlier), numbers | {number})
            row = database.execute(query, (number,)).fetchone()
        return zlib.decompress(row[0])

    def _scan(self, folders: frozenset[str], numbers: set[int]) -> sqlite3.Connection:
        from vllm_images.oci.entries import walk  # a warm run needs no decompressors
        from vllm_images.oci.unpack import Unpacker

        def keep(path: str, number: int) -> bool:
            return number in numbers or self.keep(path, folders)

        with self.cache.writing(self.key) as temporary:
            try:
                with closing(sqlite3.connect(temporary)) as database:
                    database.executescript(SCHEMA)
                    database.executemany(
                        "INSERT INTO kept VALUES (?)", [(each,) for each in folders]
                    )
                    walk(self.name, self.chunks(), Unpacker(database, keep).add)
                    database.commit()
                self._database = _open(temporary)  # before it has a name that could be evicted
            except sqlite3.Error as error:
                raise Failure(f"cannot write to the cache in {self.cache.root}: {error}") from None
        return self._database


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(
        f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False
    )
    database.execute("SELECT folders FROM kept").fetchall()
    return database
