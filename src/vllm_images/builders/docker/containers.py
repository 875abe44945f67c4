"""Containers: to read an image's files without running it, and to ask a running one."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import docker.errors

from vllm_images.builders.docker.engine import Engine
from vllm_images.oci.image import CHUNK
from vllm_images.progress import Report

_STOP_TIMEOUT_S = 30


@contextmanager
def removed_after(engine: Engine, container: str) -> Iterator[str]:
    try:
        yield container
    finally:
        with engine.talking(), suppress(docker.errors.NotFound):
            try:
                engine.api.stop(container, timeout=_STOP_TIMEOUT_S)
            finally:
                engine.api.remove_container(container, v=True, force=True)


def export(engine: Engine, image: str, report: Report) -> Iterator[bytes]:
    """The whole filesystem as one tar. The container is never started."""
    with engine.talking(), removed_after(engine, _create(engine, image, ["none"])) as container:
        done, total = 0, (engine.inspect(image) or {}).get("Size", 0)
        for chunk in engine.api.export(container, chunk_size=CHUNK):
            done += len(chunk)
            report("reading the local image", min(done, total), total)
            yield chunk


def read_file(engine: Engine, image: str, path: str) -> bytes | None:
    with engine.talking(), removed_after(engine, _create(engine, image, ["none"])) as container:
        try:
            chunks, _ = engine.api.get_archive(container, path)
        except docker.errors.NotFound:
            return None
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
            file = tar.extractfile(tar.getmembers()[0])
            return file.read() if file else None


def run(engine: Engine, image: str, command: Sequence[str]) -> str:
    """Run with no network and no devices, and give back all that it printed."""
    with engine.talking(), removed_after(engine, _create(engine, image, command)) as container:
        engine.api.start(container)
        engine.api.wait(container)
        return logs(engine, container, "all")


def execute(engine: Engine, container: str, command: Sequence[str]) -> tuple[bool, str]:
    with engine.talking():
        try:
            started = engine.api.exec_create(container, list(command))
            output = engine.api.exec_start(started).decode("utf-8", "replace")
        except docker.errors.APIError as error:  # it has just stopped
            return False, str(error.explanation)
        return engine.api.exec_inspect(started)["ExitCode"] == 0, output


def exit_code(engine: Engine, container: str) -> int | None:
    with engine.talking():
        state = engine.api.inspect_container(container)["State"]
    return None if state["Running"] else int(state["ExitCode"])


def logs(engine: Engine, container: str, lines: int | str) -> str:
    with engine.talking():
        return str(engine.api.logs(container, tail=lines).decode("utf-8", "replace"))


def _create(engine: Engine, image: str, command: Sequence[str]) -> str:
    host = engine.api.create_host_config(network_mode="none")
    return str(engine.api.create_container(image, list(command), host_config=host)["Id"])
