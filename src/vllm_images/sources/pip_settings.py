"""Find the package index that pip is set to use. pip itself need not be installed."""

import configparser
import os
import sys
from pathlib import Path
from typing import NamedTuple

from vllm_images.errors import BadInput


class PipSettings(NamedTuple):
    main_index: str | None  # None is the default index
    extra_indexes: tuple[str, ...]
    certificate: str | None


def pip_settings() -> PipSettings:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_config_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise BadInput(f"cannot read pip's settings: {str(error).splitlines()[0]}") from None
    values = {
        key.replace("_", "-"): value
        for section in ("global", "install", "download")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }

    def setting(key: str) -> str:
        return os.environ.get("PIP_" + key.upper().replace("-", "_")) or values.get(key, "")

    extras = tuple(url for url in setting("extra-index-url").split() if url.startswith("http"))
    return PipSettings(setting("index-url") or None, extras, setting("cert") or None)


def _config_files() -> list[Path]:
    """Return pip's configuration files, of which a later one wins."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [
        *(Path(folder, "pip/pip.conf") for folder in shared),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        Path.home() / "Library/Application Support/pip/pip.conf",
        user / "pip/pip.conf",
        Path(sys.prefix, "pip.conf"),
        *([Path(named)] if named else []),
    ]
