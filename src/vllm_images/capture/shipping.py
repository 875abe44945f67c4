"""Gather the files that go under a recipe's `files`, and account for those that do not."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vllm_images.capture.run import ScriptRun
from vllm_images.capture.wording import listed
from vllm_images.catalog.files import MAX_BYTES, MAX_FILES, as_added, why_refused
from vllm_images.errors import BadInput
from vllm_images.progress import Remark
from vllm_images.runtime.patching.tree import to_text

_LITTER = re.compile(r".*(\.(log|out|err|pid|lock|pyc|orig|rej|bak|tmp|swp)|~)|.*/\.git/.*")
_TEMPORARY = re.compile(r"/(tmp|var/(tmp|log|cache)|run)/.*|.*/\.cache/.*")


class Shipment:
    def __init__(self, run: ScriptRun, folder: str) -> None:
        """Start an empty one, whose files are kept in `folder`, a path from the recipe."""
        self.run, self.folder = run, folder
        self.entries: dict[str, Any] = {}  # the recipe's `files`
        self.contents: dict[str, bytes] = {}  # by path from the recipe
        self.programs: set[str] = set()
        self.notes: list[Remark] = []
        self._converted: list[str] = []
        self._folders: list[str] = []  # that were shipped, though perhaps not whole
        self._settled: set[str] = set()  # shipped, or left out with a note of their own

    def is_litter(self, path: str) -> bool:
        return bool(_LITTER.fullmatch(path)) or self.run.own_files[path]["is_open"]

    def is_temporary(self, path: str) -> bool:
        is_in_context = path.startswith(self.run.outcome["context"] + "/")
        return self.is_litter(path) or is_in_context or bool(_TEMPORARY.fullmatch(path))

    def within(self, folder: str) -> list[str]:
        """Return the script's own files in a folder, less litter and hidden files such as .env."""
        real = self.run.real(folder).rstrip("/") + "/"
        found = (path for path in self.run.own_files if path.startswith(real))
        shown = (path for path in found if "/." not in path[len(real) - 1 :])
        return [path for path in shown if not (self.is_litter(path) or self.run.package_path(path))]

    def loose_modules(self) -> list[str]:
        """Return what the script put beside the installed packages, where Python will find it."""
        sites = self.run.outcome["sites"]
        return [path for site in sites for path in self.within(site) if "-info/" not in path]

    def add(self, named: str, paths: Iterable[str]) -> None:
        """Ship the files that make up the file or folder at an absolute path, if they fit."""
        run, real = self.run, self.run.real(named)
        # Through a link of the script's own, only the name that the command uses is needed.
        start = real if run.before.exists(named) and named not in run.own_files else named
        wanted = {start + path[len(real) :]: path for path in paths}
        wanted = {place: path for place, path in wanted.items() if not self._has(place)}
        self._settled.update([named, *wanted.values()])
        size = sum(run.own_files[path]["size"] for path in wanted.values())
        size += sum(map(len, self.contents.values()))
        if size > MAX_BYTES or len(wanted) + len(self.contents) > MAX_FILES:
            self.notes.append(
                Remark.warning(
                    f"left out {named}, as `files` holds at most {MAX_BYTES >> 20} MB in "
                    f"{MAX_FILES:,} files; mount it with run.mounts"
                )
            )
            return
        if real not in run.own_files:
            self._folders.append(real)
        is_new = not run.before.exists(start)
        for place, path in wanted.items():
            content = run.content(path) or b""
            old = None if is_new else run.before.read(place)
            if held := run.secrets.added_to_file(place, to_text(old or b""), to_text(content)):
                self.notes.append(
                    Remark.warning(
                        f"left {place} out of the image, as it contains {held}; mount it with "
                        "run.mounts"
                    )
                )
            elif content != old and (added := self._as_added(place, content)) is not None:
                self._put(place, added, run.own_files[path]["is_program"])
                is_whole = is_new and not any(each.startswith(f"{start}/") for each in self.entries)
                is_whole &= "/." not in place[len(start) :]  # a folder's entry skips hidden files
                self._list(start if is_whole else place, overwrite=old is not None)

    def add_each(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (real := self.run.real(path)) in self.run.own_files:
                self.add(path, [real])

    def account(self) -> list[Remark]:
        """Return the notes, with every change that neither this nor the patch holds."""
        run = self.run
        links = self._lost_links()
        rest = [path for path in run.outcome["changed"] if not run.package_path(path)]
        rest = [path for path in rest if path not in self._settled and path not in links]
        context = run.outcome["context"] + "/"
        deleted = (path for path in run.outcome["deleted"] if not run.package_path(path))
        folders = tuple(f"{each}/" for each in self._folders)
        skipped = (p for p in run.outcome["copied"] if p.startswith(folders) and "/.git/" not in p)
        said = {
            Remark.note(
                "left these out of a folder that the command names; add any that the server "
                "needs under `files`"
            ): [path for path in skipped if path not in self._settled],
            Remark.note(
                "converted these files to UTF-8 with Unix line ends for the image"
            ): self._converted,
            Remark.note("left these out of the image, as they look like logs or temporary files"): [
                re.sub(r"(?<=/\.cache/).*", "...", p) for p in rest if self.is_temporary(p)
            ],
            Remark.warning(
                f"{run.subject} also wrote these, which the command does not name; add any that "
                "the server needs under `files`"
            ): [p for p in rest if not self.is_temporary(p)],
            Remark.warning(
                f"{run.subject} made these links, which `files` cannot hold; add `RUN ln -s` in "
                "a Dockerfile template under templates/"
            ): links,
            Remark.warning(f"{run.subject} deleted these, which a recipe cannot do"): [
                p for p in deleted if not (p.startswith(context) or _TEMPORARY.fullmatch(p))
            ],
        }
        return self.notes + [
            Remark(level, f"{what}: {listed(paths)}")
            for (level, what), paths in said.items()
            if paths
        ]

    def _lost_links(self) -> list[str]:
        """Return the script's links, less those that are temporary or have become copies."""
        run, context = self.run, self.run.outcome["context"] + "/"
        return [
            link
            for link in run.outcome["linked"]
            if not (link.startswith(context) or _TEMPORARY.fullmatch(link))
            and not (run.package_path(link) and link in run.outcome["changed"])
            and not any(f"{each}/".startswith(f"{link}/") for each in self._settled)
        ]

    def _as_added(self, place: str, content: bytes) -> bytes | None:
        """Return what `files` would put there, or nothing if it would refuse, and say so."""
        cause = why_refused(place) or self.run.outcome["refused"].get(place)
        try:
            added = as_added(content, Path(place), place)
        except BadInput:
            cause = cause or "is not UTF-8 text"
        if cause:
            self.notes.append(
                Remark.warning(f"`files` cannot hold {place}, so it is left out: it {cause}")
            )
            return None
        self._converted += [place] * (added != content)
        return added

    def _has(self, place: str) -> bool:
        return self.folder + place in self.contents

    def _put(self, place: str, content: bytes, is_program: bool) -> None:
        self.contents[self.folder + place] = content
        if is_program:
            self.programs.add(self.folder + place)

    def _list(self, place: str, overwrite: bool) -> None:
        folder = place
        while folder != "/" and folder not in self.entries:
            folder = posixpath.dirname(folder)
        if folder == "/" or "/." in place[len(folder) :]:  # a folder's entry skips hidden files
            source = self.folder + place
            self.entries[place] = {"from": source, "overwrite": True} if overwrite else source
