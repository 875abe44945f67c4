"""Run one program as root in a container with no devices, and read the files that it leaves."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import docker.errors
import requests

from vllm_images.containers import container
from vllm_images.containers.image import LocalImage


class ContainerFiles:
    """These are the files of a container that is not running."""

    def __init__(self, image: LocalImage, name: str) -> None:
        self._engine, self._name = image.engine, name

    def read(self, path: str) -> bytes | None:
        """Return a plain file's content. The path must not end in a link."""
        with self._engine.talking():
            try:
                chunks, _ = self._engine.api.get_archive(self._name, path)
            except docker.errors.NotFound:
                return None
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
                entry = tar.next()
                file = tar.extractfile(entry) if entry and entry.isfile() else None
                return file.read() if file else None

    def exists(self, path: str) -> bool:
        api = self._engine.api
        # The SDK can only ask for the content too, which may be a whole folder's.
        url = f"{api.base_url}/v{api.api_version}/containers/{self._name}/archive"
        with self._engine.talking():
            return api.head(url, params={"path": path}).ok


@contextmanager
def untouched(image: LocalImage) -> Iterator[ContainerFiles]:
    with container.created(image) as name:
        yield ContainerFiles(image, name)


@contextmanager
def finished(
    image: LocalImage,
    command: Sequence[str],
    archive: IO[bytes],
    hostname: str,
    network: str | None,
    timeout: int,
) -> Iterator[tuple[ContainerFiles, str]]:
    """Unpack an archive at the root and run the command. Yield the files, and what it printed."""
    engine, api = image.engine, image.engine.api
    with engine.talking():
        made = api.create_container(
            image.id,
            entrypoint=list(command),
            user="0:0",
            hostname=hostname,
            # Where NVIDIA's runtime is the default one, the base's own value would bring devices.
            environment={"NVIDIA_VISIBLE_DEVICES": "void"},
            healthcheck={"test": ["NONE"]},
            host_config=api.create_host_config(network_mode=network or "none"),
            platform=image.platform,
            use_config_proxy=False,
        )
    with container.removed_after(engine, made["Id"], grace=0) as name:
        with engine.talking("run the script"):
            api.put_archive(name, "/", archive)
            api.start(name)
            with suppress(requests.ReadTimeout, requests.ConnectionError):
                api.wait(name, timeout=timeout)
        yield ContainerFiles(image, name), container.logs(engine, name, 20)
