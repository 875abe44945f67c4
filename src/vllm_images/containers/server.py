"""Start a server's container, wait for it, and talk to it from inside."""

import json
import os
import re
import subprocess
import time
from collections.abc import Mapping
from typing import Any

from vllm_images.containers.container import Container
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure
from vllm_images.progress import Reporter
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.serving.secrecy import is_secret
from vllm_images.verifier import HOME, relay
from vllm_images.verifier.relay import MARK

LAST_LINES = 40  # of a log, to show with a failure
_PROGRESS_EVERY_S = 15
_SHORTEST_SECRET = 4  # hiding a shorter one would only garble the log
_SERVE, _HEALTH = f"{IMAGE_DIR}/serve", f"{IMAGE_DIR}/health"
_RELAY, _JOB = f"{HOME}/relay", f"{HOME}/job.json"
# Older releases of vLLM log their arguments whole, with those of a --config file.
_LOGGED_KEY = r"""(['"](?:api_key|hf_token)['"]: )(\[.*?\]|'.*?'|".*?")"""


class ServerContainer(Container):
    def __init__(
        self, image: LocalImage, secrets: Mapping[str, str], name: str | None = None
    ) -> None:
        super().__init__(image.engine, name or f"vllm-images-verify-{os.urandom(4).hex()}")
        self._env = {**os.environ, **secrets}

    def start(self, command: list[str]) -> str:
        """Run the engine's command for it, and return its id."""
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=self._env)
        if done.returncode:
            raise Failure(f"the container did not start: {self._hidden(done.stderr.strip())}")
        return done.stdout.strip()

    def is_healthy(self) -> bool:
        return self.execute([_HEALTH])[0]

    def wait_for_health(self, timeout: int, reporter: Reporter) -> tuple[bool, str]:
        start = reported = time.monotonic()
        while not self.is_healthy():
            waited = time.monotonic() - start
            if (code := self.exit_code()) is not None:
                return False, f"the server exited with code {code} after {waited:.0f} s"
            if waited > timeout:
                return (
                    False,
                    f"the server is not healthy after {timeout} s; if it is still loading, pass "
                    "a longer --timeout",
                )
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
        """Run a job of the relay, behind the launcher, which may set the server's key."""
        self.inject(_RELAY, relay.__name__)
        self.put({_JOB: json.dumps(job).encode()})
        output = self.execute([_SERVE, _RELAY, _JOB])[1]
        _, mark, rest = output.partition(MARK)
        if not mark:
            raise Failure(f"the requests did not finish: {self._hidden(output.strip())[-500:]}")
        return dict(json.loads(rest.partition("\n")[0]))

    def _hidden(self, text: str) -> str:
        values = (value for name, value in self._env.items() if is_secret(name))
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(value, "***") if len(value) >= _SHORTEST_SECRET else text
        return re.sub(_LOGGED_KEY, r"\1***", text)
