"""Make containers that last as long as a block of code, and look into them."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal

import docker.errors

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine
    from vllm_images.containers.image import LocalImage

_STOP_TIMEOUT_S = 30


@contextmanager
def removed_after(engine: Engine, container: str, grace: int = _STOP_TIMEOUT_S) -> Iterator[str]:
    try:
        yield container
    finally:
        with engine.talking(), suppress(docker.errors.NotFound):
            try:
                engine.api.stop(container, timeout=grace)
            finally:
                engine.api.remove_container(container, v=True, force=True)


@contextmanager
def created(image: LocalImage, command: Sequence[str] = ("none",)) -> Iterator[str]:
    """Create a container with no network and no devices, without starting it."""
    engine = image.engine
    with engine.talking():
        host = engine.api.create_host_config(network_mode="none")
        made = engine.api.create_container(
            image.id, list(command), host_config=host, platform=image.platform
        )
        with removed_after(engine, made["Id"]) as container:
            yield container


def run(image: LocalImage, command: Sequence[str], files: Mapping[str, bytes] | None = None) -> str:
    """Run a command in a new container that holds these files, and return all that it printed."""
    with created(image, command) as container:
        if files:
            put(image.engine, container, files)
        image.engine.api.start(container)
        image.engine.api.wait(container)
        return logs(image.engine, container, "all")


def put(engine: Engine, container: str, files: Mapping[str, bytes]) -> None:
    with engine.talking():
        engine.api.put_archive(container, "/", _archive(files))


def _archive(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def execute(engine: Engine, container: str, command: Sequence[str]) -> tuple[bool, str]:
    with engine.talking():
        try:
            started = engine.api.exec_create(container, list(command))["Id"]
            output = engine.api.exec_start(started).decode("utf-8", "replace")
        except docker.errors.APIError as error:  # it has just stopped
            return False, str(error.explanation)
        return engine.api.exec_inspect(started)["ExitCode"] == 0, output


def exit_code(engine: Engine, container: str) -> int | None:
    with engine.talking():
        state = engine.api.inspect_container(container)["State"]
    return None if state["Running"] else int(state["ExitCode"])


def logs(engine: Engine, container: str, lines: int | Literal["all"]) -> str:
    with engine.talking():
        return str(engine.api.logs(container, tail=lines).decode("utf-8", "replace"))
