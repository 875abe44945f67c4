"""Parse image references and platforms into values."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from vllm_images.errors import BadInput

DOCKER_HUB = "docker.io"
LAYOUT_PREFIX = "oci:"
DIGEST = r"sha256:[0-9a-f]{64}"

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::[0-9]{{1,5}})?"
_COMPONENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
_LONGEST = 512


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Reference:
        def invalid(cause: str) -> BadInput:
            return BadInput(f"{text[:_LONGEST]!r} is not an image reference: {cause}")

        if re.match(r"\s*(\$ )?(sudo )?(docker|podman) ", text):
            raise invalid("it is a command; give only the image's name")
        if "://" in text:
            raise invalid(f"leave out {text.partition('://')[0][:20]}://")
        if len(text) > _LONGEST or not re.fullmatch(r"[!-~]+", text):
            raise invalid("it must be short, not empty, and have no spaces or special characters")
        name, at, digest = text.partition("@")
        if at and not re.fullmatch(DIGEST, digest):
            raise invalid("a digest is sha256: and 64 hexadecimal digits")
        first, slash, rest = name.partition("/")
        has_host = slash and (first == "localhost" or "." in first or ":" in first)
        registry, path = (first, rest) if has_host else (DOCKER_HUB, name)
        repository, colon, tag = path.partition(":")
        if not re.fullmatch(_HOST, registry):
            raise invalid(f"{registry!r} is not a host")
        if not all(re.fullmatch(_COMPONENT, part) for part in repository.split("/")):
            raise invalid("a name has lower-case letters and digits, joined by . _ - or /")
        if colon and not re.fullmatch(TAG, tag):
            raise invalid("a tag has up to 128 letters, digits and . _ -")
        if registry in ("index.docker.io", "registry-1.docker.io"):
            registry = DOCKER_HUB
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, tag or (None if digest else "latest"), digest or None)

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return self.name + tag + digest

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def version(self) -> str:
        """Return the digest or tag to ask the registry for."""
        return self.digest or self.tag or "latest"

    def pinned(self, digest: str) -> Reference:
        return self._replace(digest=digest)


def names_archive(text: str) -> bool:
    """Tell whether a word is an archive's path: by its ending, or as a tar file is there."""
    if re.search(r"\.(tar(\.\w+)?|tgz)$", text) and (":" not in text or os.path.isfile(text)):
        return True
    if os.path.isfile(text):
        with suppress(OSError), open(text, "rb") as file:
            return file.read(262)[257:] == b"ustar"
    return False


def as_layout(text: str) -> str:
    """Return an archive's path as oci:PATH, and any other name as it is."""
    is_bare = not text.startswith(LAYOUT_PREFIX) and names_archive(text)
    return LAYOUT_PREFIX + text if is_bare else text


def normal_base(text: str) -> str:
    """Return the one spelling of a base, be it a reference or oci:PATH."""
    if text.startswith(LAYOUT_PREFIX) and not text.startswith(f"{LAYOUT_PREFIX}//"):
        if not text.removeprefix(LAYOUT_PREFIX).isprintable() or text == LAYOUT_PREFIX:
            raise BadInput(f"{text!r} does not name the folder of an OCI layout")
        return text
    return str(Reference.parse(text))


def normal_platform(text: str) -> str:
    system, _, rest = text.strip().lower().partition("/")
    architecture = (rest or system).removesuffix("/v8")
    architecture = _ARCHITECTURES.get(architecture, architecture)
    if (rest and system != "linux") or architecture not in ("amd64", "arm64", "ppc64le", "s390x"):
        raise BadInput(f"{text!r} is not a platform such as linux/amd64 or linux/arm64")
    return f"linux/{architecture}"
