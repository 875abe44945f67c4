"""Start a server's container, wait for it, and talk to it from inside."""

import io
import json
import os
import re
import subprocess
import time
import zipfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from vllm_images import runtime
from vllm_images.containers.container import Container
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure
from vllm_images.progress import Reporter
from vllm_images.runtime.serving.relay import MARK
from vllm_images.runtime.serving.secrecy import is_secret

_PROGRESS_EVERY_S = 15
_SHORTEST_SECRET = 4  # hiding a shorter one would only garble the log
_SERVE, _HEALTH, _RELAY, _JOB = (
    f"{runtime.IMAGE_DIR}/{name}" for name in ("serve", "health", "relay.zip", "relay.json")
)
_RELAY_MAIN = f"from vllm_images_relay.serving.relay import main\nmain({_JOB!r})\n"
# Older releases of vLLM log their arguments whole, with those of a --config file.
_LOGGED_KEY = r"""(['"](?:api_key|hf_token)['"]: )(\[.*?\]|'.*?'|".*?")"""


class ServerContainer(Container):
    def __init__(self, image: LocalImage, secrets: Mapping[str, str]) -> None:
        super().__init__(image.engine, f"vllm-images-verify-{os.urandom(4).hex()}")
        self._image = image
        self._env = {**os.environ, **secrets}

    def start(self, command: list[str]) -> None:
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=self._env)
        if done.returncode:
            raise Failure(f"the container did not start: {self._hidden(done.stderr.strip())}")

    def is_healthy(self) -> bool:
        return self.execute([_HEALTH])[0]

    def wait_for_health(self, timeout: int, reporter: Reporter) -> tuple[bool, str]:
        start = reported = time.monotonic()
        while not self.is_healthy():
            waited = time.monotonic() - start
            if (code := self.exit_code()) is not None:
                return False, f"the server exited with code {code} after {waited:.0f} s"
            if waited > timeout:
                return False, f"not healthy after {timeout} s; --timeout allows more"
            if time.monotonic() - reported > _PROGRESS_EVERY_S:
                reporter.say(
                    f"waiting for health, {waited:.0f} s: {self.last_lines(1).strip()[-160:]}"
                )
                reported = time.monotonic()
            time.sleep(min(0.2 + waited / 20, 3))
        return True, f"healthy after {time.monotonic() - start:.0f} s"

    def last_lines(self, count: int) -> str:
        return self._hidden(self.logs(count))

    def relay(self, job: Mapping[str, Any]) -> dict[str, Any]:
        """Run a job of the runtime's relay, behind the launcher, which may set the server's key."""
        command = self._relay_command
        self.put({_JOB: json.dumps(job).encode()})
        output = self.execute(command)[1]
        _, mark, rest = output.partition(MARK)
        if not mark:
            raise Failure(f"the requests did not finish: {self._hidden(output.strip())[-500:]}")
        return dict(json.loads(rest.partition("\n")[0]))

    @cached_property
    def _relay_command(self) -> list[str]:
        self.put({_RELAY: _relay_archive()})
        first_line = self._image.read_files(_HEALTH)["health"].decode().partition("\n")[0]
        return [_SERVE, first_line.removeprefix("#!").rpartition(" ")[0], "-ISB", _RELAY]

    def _hidden(self, text: str) -> str:
        values = (value for name, value in self._env.items() if is_secret(name))
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(value, "***") if len(value) >= _SHORTEST_SECRET else text
        return re.sub(_LOGGED_KEY, r"\1***", text)


def _relay_archive() -> bytes:
    buffer, folder = io.BytesIO(), Path(runtime.__file__).parent
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("__main__.py", _RELAY_MAIN)
        for path in folder.rglob("*.py"):
            name = path.relative_to(folder).as_posix()
            archive.writestr(f"vllm_images_relay/{name}", path.read_bytes())
    return buffer.getvalue()
