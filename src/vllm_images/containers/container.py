"""A container lasts as long as a block of code. Through it, run programs and read files."""

from __future__ import annotations

import io
import posixpath
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import docker.errors
import requests

from vllm_images.errors import PACKAGE
from vllm_images.oci.image import CHUNK
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.programs import starter

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine
    from vllm_images.containers.image import LocalImage

_STOP_TIMEOUT_S = 30


class Container:
    def __init__(self, engine: Engine, name: str, grace: int = _STOP_TIMEOUT_S) -> None:
        """Leaving its block stops it within `grace` seconds and removes it, if it exists."""
        self.engine, self.name, self._grace = engine, name, grace

    @classmethod
    def create(
        cls, image: LocalImage, network: str | None = None, grace: int = _STOP_TIMEOUT_S, **how: Any
    ) -> Container:
        """Create one with no devices, without starting it. `how` is for the Docker SDK."""
        api = image.engine.api
        with image.engine.talking():
            host = api.create_host_config(network_mode=network or "none")
            how = how or {"command": ["none"]}
            made = api.create_container(image.id, host_config=host, platform=image.platform, **how)
        return cls(image.engine, made["Id"], grace)

    @classmethod
    def create_for_script(
        cls, image: LocalImage, program: Sequence[str], hostname: str, network: str | None
    ) -> Container:
        """Create one that runs a program as root, in place of the image's entrypoint."""
        return cls.create(
            image,
            network,
            grace=0,
            entrypoint=list(program),
            user="0:0",
            hostname=hostname,
            # Where NVIDIA's runtime is the default one, the base's own value would bring devices.
            environment={"NVIDIA_VISIBLE_DEVICES": "void"},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
        )

    def __enter__(self) -> Container:
        return self

    def __exit__(self, *_: object) -> None:
        with self.engine.talking(), suppress(docker.errors.NotFound):
            try:
                self.engine.api.stop(self.name, timeout=self._grace)
            finally:
                self.engine.api.remove_container(self.name, v=True, force=True)

    def run(self, timeout: int | None = None, doing: str = "") -> None:
        """Start it, and wait for its end or for the timeout."""
        late = (requests.ReadTimeout, requests.ConnectionError) if timeout else ()
        with self.engine.talking(doing):
            self.engine.api.start(self.name)
            with suppress(*late):
                self.engine.api.wait(self.name, timeout=timeout)

    def execute(self, command: Sequence[str]) -> tuple[bool, str]:
        """Run another program in it. Return whether that succeeded, and what it printed."""
        api = self.engine.api
        with self.engine.talking():
            try:
                started = api.exec_create(self.name, list(command))["Id"]
                output = api.exec_start(started).decode("utf-8", "replace")
            except docker.errors.APIError as error:  # it has just stopped
                return False, str(error.explanation)
            return api.exec_inspect(started)["ExitCode"] == 0, output

    def exit_code(self) -> int | None:
        with self.engine.talking():
            state = self.engine.api.inspect_container(self.name)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def logs(self, lines: int | Literal["all"] = "all", stderr: bool = True) -> str:
        with self.engine.talking():
            output = self.engine.api.logs(self.name, tail=lines, stderr=stderr)
        return str(output.decode("utf-8", "replace"))

    def inject(self, program: str, module: str, python: str | None = None) -> None:
        """Add a program that runs one of our modules, with its package and the runtime beside it.

        It runs on the Python that the image's own programs name, unless another is given.
        """
        if python is None:
            first_line = (self.read(f"{IMAGE_DIR}/health") or b"").decode().partition("\n")[0]
            python = first_line.removeprefix("#!").rpartition(" ")[0]
        home, folder = posixpath.dirname(program), Path(*module.split(".")[1:-1])
        sources = [*(PACKAGE / folder).rglob("*.py"), *(PACKAGE / "runtime").rglob("*.py")]
        files = {each / "__init__.py": b"" for each in folder.parents}
        for path in (*sources, PACKAGE / "accelerators.py"):
            files[path.relative_to(PACKAGE)] = path.read_bytes()
        self.put({f"{home}/{PACKAGE.name}/{path}": content for path, content in files.items()})
        self.put({program: starter(module, python)}, 0o755)

    def put(self, files: Mapping[str, bytes], mode: int = 0o644) -> None:
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
            for path, content in files.items():
                add_file(tar, path, content, mode)
        self.unpack(buffer.getvalue())

    def unpack(self, archive: bytes | IO[bytes], doing: str = "") -> None:
        with self.engine.talking(doing):
            self.engine.api.put_archive(self.name, "/", archive)

    def read(self, path: str) -> bytes | None:
        """Return a plain file's content. The path must not end in a link."""
        return next((content for _, content in self._entries(path)), None)

    def read_files(self, path: str) -> dict[str, bytes]:
        """Return a file, or the files in a folder, by name."""
        return {name: content for name, content in self._entries(path) if content is not None}

    def exists(self, path: str) -> bool:
        api = self.engine.api
        # The SDK can only ask for the content too, which may be a whole folder's.
        url = f"{api.base_url}/v{api.api_version}/containers/{self.name}/archive"
        with self.engine.talking():
            return api.head(url, params={"path": path}).ok

    def export(self) -> Iterator[bytes]:
        with self.engine.talking():
            yield from self.engine.api.export(self.name, chunk_size=CHUNK)

    def _entries(self, path: str) -> Iterator[tuple[str, bytes | None]]:
        archive = b""
        with self.engine.talking(), suppress(docker.errors.NotFound):
            archive = b"".join(self.engine.api.get_archive(self.name, path)[0])
        if archive:
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                for entry in tar:
                    file = tar.extractfile(entry) if entry.isfile() else None
                    yield entry.name.rpartition("/")[2], file.read() if file else None


def add_file(tar: tarfile.TarFile, path: str, content: bytes | Path, mode: int = 0o644) -> None:
    entry = tarfile.TarInfo(path.lstrip("/"))
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        entry.mode, entry.size = mode, file.seek(0, io.SEEK_END)
        file.seek(0)
        tar.addfile(entry, file)
