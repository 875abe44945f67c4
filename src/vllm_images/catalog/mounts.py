"""Read a mount, as `run.mounts` and `--mount` write it."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from vllm_images.errors import BadInput

_MOUNT = re.compile(
    r"(?:(?P<host>~|~?/[^:]*|[A-Za-z0-9][\w.-]+):)?(?P<path>/[^:]*)(?::(?P<mode>r[ow]))?", re.ASCII
)


class Mount(NamedTuple):
    host: str  # an absolute path, a path that starts with ~, or a volume's name
    path: str  # in the container
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> Mount:
        if not (match := _MOUNT.fullmatch(text)):
            raise BadInput(
                f"{text!r} is not a mount: write /PATH, /HOST:/PATH, ~/HOST:/PATH or "
                "VOLUME:/PATH, with :ro if wanted"
            )
        return cls(match["host"] or match["path"], match["path"], match["mode"] == "ro")

    def __str__(self) -> str:
        return f"{self.host}:{self.path}{':ro' if self.read_only else ''}"

    @property
    def is_in_home(self) -> bool:
        return self.host.startswith("~")

    @property
    def is_volume(self) -> bool:
        return not self.host.startswith(("/", "~"))

    def expanded(self) -> Mount:
        """Return the mount with this user's home folder in place of ~."""
        return self._replace(host=os.path.expanduser(self.host))


def checked_mount(text: str) -> str:
    """Return the text as it was typed, if it is a mount."""
    Mount.parse(text)
    return text
