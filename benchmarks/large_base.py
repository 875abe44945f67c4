"""Bases of real vLLM and all its dependencies, in a real registry."""

from __future__ import annotations

import collections
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.standins import environments, wheels
from tests.standins.bases import StandIns
from tests.standins.layouts import Item, Layer, tree
from vllm_images.oci.layout import open_layout
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.progress import SILENT

VERSION = "0.30.0"


class Base(NamedTuple):
    name: str
    packed: int
    unpacked: int


@contextmanager
def registry(folder: Path) -> Iterator[str]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    config = folder / "registry.yml"
    config.write_text(
        f"version: 0.1\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: '{folder}/registry'}}}}\n"
    )
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["docker-registry", "serve", config], stdout=quiet, stderr=quiet
    ) as server:
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def publish_bases(folder: Path, host: str, names: Sequence[str] = ()) -> list[Base]:
    """Return a layered base, one a tenth its size, and one that has all packages in one layer.

    The layers are, from the bottom: the system, most dependencies, vLLM, and torch.
    """
    standins = StandIns(folder)
    site = standins.system.site
    files = all_packages(site)
    own = {
        path: item
        for path, item in files.items()
        if path.startswith((f"{site}/vllm/", f"{site}/vllm-"))
    }
    above = {
        path: item
        for path, item in files.items()
        if path.startswith((f"{site}/torch", f"{site}/triton"))
    }
    below = {path: item for path, item in files.items() if path not in own and path not in above}
    few_below, few_above = _sample(below), _sample(above)
    vllm, bases = standins.layer(own), []
    kinds: dict[str, tuple[list[Layer | dict[str, Item]], dict[str, Item]]] = {
        "layered": ([below, vllm, above], files),
        "tenth": ([few_below, vllm, few_above], few_below | own | few_above),
        "single": ([files], files),
    }
    for name in names or kinds:
        layers, held = kinds[name]
        image = open_layout(standins.base(*layers), folder, None)
        push(image, Reference.parse(f"{host}/bases/{name}:1"))
        packed = sum(layer.size for layer in image.layers)
        bases.append(Base(f"{host}/bases/{name}:1", packed, sum(map(_size, held.values()))))
    return bases


def all_packages(site: str) -> dict[str, Item]:
    """Return the release with all that it needs, and the plugin that the ROCm image has."""
    quark = tree(wheels.source("amd-quark", "0.12.post1"), site)
    return tree(environments.site_packages(environments.official(VERSION)), site) | quark


def preload(base: Base) -> None:
    """Have the registry read the base, or its disk would take from the cores that are timed."""
    repository = Repository(Reference.parse(base.name), SILENT)
    for layer in repository.image(None).layers:
        collections.deque(repository.chunks(layer), maxlen=0)


def _sample(files: dict[str, Item]) -> dict[str, Item]:
    """vLLM's own layer is most of a tenth already, so only small files go with it."""
    return dict([each for each in files.items() if _size(each[1]) < 1 << 20][::10])


def _size(item: Item) -> int:
    return os.path.getsize(str(item.content))


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
