"""Work out the files that installing a wheel writes, with its scripts and metadata."""

import configparser
import hashlib
import io
import os
import warnings
import zipfile
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from posixpath import join, normpath, relpath
from typing import TYPE_CHECKING, BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from vllm_images.errors import BadInput
from vllm_images.installing.fetching import Fetched
from vllm_images.installing.layered import Member, NewFile
from vllm_images.oci.table import WHITEOUT_PREFIX

if TYPE_CHECKING:
    from installer.scripts import ScriptSection

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, configparser.Error)
# `installer` asserts on a bad entry point, and looks a missing file up by its name.
_BAD_FORM = (InstallerError, InvalidRecordEntry, ValueError, KeyError, AssertionError)


def unpack(wheel: Fetched, scheme: Mapping[str, str], python: str) -> dict[str, NewFile]:
    """Return the files by absolute path. Large ones stay in the wheel."""
    destination = _Destination(wheel, scheme, python)
    try:
        with warnings.catch_warnings(action="ignore"):  # of bytecode in the wheel, left out
            installer.install(
                WheelFile(wheel.archive), destination, {"INSTALLER": b"vllm-images\n"}
            )
    except (*_DAMAGE, *_BAD_FORM) as error:
        cause = str(error) or "it has a bad entry point"
        raise BadInput(f"{wheel.file} is not a valid wheel: {cause}") from None
    return destination.files


class _Destination(WheelDestination):
    def __init__(self, wheel: Fetched, scheme: Mapping[str, str], python: str) -> None:
        self.wheel, self.scheme, self.python = wheel, scheme, python
        self.files: dict[str, NewFile] = {}

    def write_script(
        self, name: str, module: str, attr: str, section: "ScriptSection"
    ) -> RecordEntry:
        name, text = Script(name, module, attr, section).generate(self.python, "posix")
        return self._add("scripts", name, io.BytesIO(text), True)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if scheme != "scripts":
            return self._add(scheme, os.fspath(path), stream, is_executable)
        with fix_shebang(stream, self.python) as fixed:
            return self._add(scheme, os.fspath(path), fixed, True)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(other: Scheme) -> str | None:
            way = relpath(self.scheme[other], self.scheme[scheme])
            return None if way == "." else f"{way}/"

        with construct_record_file(records, prefix) as record:
            self._add(scheme, record_file_path, io.BytesIO(record.read()), False)

    def _add(self, scheme: str, path: str, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        place = normpath(join(self.scheme[scheme], path))
        if not place.startswith(join(self.scheme[scheme], "")):
            raise ValueError(f"{path} reaches outside its folder")
        if f"/{WHITEOUT_PREFIX}" in place:
            raise ValueError(f"{path} has a name that marks a deleted file in an image layer")
        digest, size = hashlib.sha256(), 0
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
        content = (
            stream.getvalue() if isinstance(stream, io.BytesIO) else Member(self.wheel, stream.name)
        )
        self.files[place] = NewFile(content, size, 0o755 if is_executable else 0o644)
        value = urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", value), size)
