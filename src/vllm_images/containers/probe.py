"""Ask an image, or a server that was started from it, whether it is sound."""

import json
import subprocess
import time
from typing import NamedTuple

from vllm_images.containers import container
from vllm_images.containers.engine import Engine
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure
from vllm_images.progress import Reporter
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.serving.dry.request import REQUEST_FILE, TEST, Request
from vllm_images.runtime.serving.probe import RESULT_MARK
from vllm_images.runtime.serving.profiles import OPTION

_LAST_LINES = 40
_PROGRESS_EVERY_S = 15
_SERVE, _HEALTH, _PROBE = (f"{IMAGE_DIR}/{name}" for name in ("serve", "health", "probe"))


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    drafted: int | None = None
    accepted: int | None = None


class Untried(NamedTuple):
    name: str
    reason: str


def probe_dry_start(
    image: LocalImage, request: Request, stages: list[str], profile: str | None = None
) -> tuple[list[Finding], list[Untried]]:
    """Return the stages that passed or failed, and those that were not tried."""
    output = container.run(
        image, [*_probe(profile), TEST], {REQUEST_FILE: json.dumps(request).encode()}
    )
    _, mark, rest = output.rpartition(RESULT_MARK)
    results = json.loads(rest.partition("\n")[0]) if mark else []
    last_line = output.strip().rpartition("\n")[2][-160:].partition(RESULT_MARK)[0]
    cause = f"the probe crashed or ran out of time: {last_line}".removesuffix(": ")
    if [each["name"] for each in results] == [TEST]:  # a probe's answer to a test that it lacks
        results, cause = [], "an earlier release built the image, with no dry start; build it again"
    reached = [each["name"] for each in results]
    untried = [Untried(each["name"], each["detail"]) for each in results if each["ok"] is None]
    untried += [Untried(name, cause) for name in stages if name not in reached]
    return [Finding(**each) for each in results if each["ok"] is not None], untried


def probe_image(image: LocalImage, *tests: str, profile: str | None = None) -> list[Finding]:
    return _probed(container.run(image, [*_probe(profile), *tests]))


def _probe(profile: str | None) -> list[str]:
    """The launcher sets a profile's variables, and the probe takes its command."""
    chosen = [OPTION, profile] if profile else []
    return [*chosen, _PROBE, *chosen]


def probe_server(
    engine: Engine, name: str, command: list[str], timeout: int, reporter: Reporter
) -> list[Finding]:
    """Start the container of this name with the command, test its server, and remove it."""
    with container.removed_after(engine, name):
        started = subprocess.run(command, capture_output=True, text=True, check=False)
        if started.returncode:
            raise Failure(f"the container did not start: {started.stderr.strip()}")
        findings = [Finding("health", *_wait_for_health(engine, name, timeout, reporter))]
        if findings[0].ok:
            findings += _probed(container.execute(engine, name, [_SERVE, _PROBE, "patches"])[1])
            findings += _generate(engine, name)
        if not all(each.ok for each in findings):
            reporter.say(f"The server's last lines:\n{container.logs(engine, name, _LAST_LINES)}")
        return findings


def _probed(output: str) -> list[Finding]:
    _, mark, rest = output.rpartition(RESULT_MARK)
    if not mark:
        last_lines = "\n".join(output.splitlines()[-_LAST_LINES:])
        raise Failure(f"the image's probe did not finish:\n{last_lines}")
    return [Finding(**each) for each in json.loads(rest.partition("\n")[0])]


def _wait_for_health(
    engine: Engine, name: str, timeout: int, reporter: Reporter
) -> tuple[bool, str]:
    start = reported = time.monotonic()
    while not container.execute(engine, name, [_HEALTH])[0]:
        waited = time.monotonic() - start
        if (code := container.exit_code(engine, name)) is not None:
            return False, f"the server exited with code {code} after {waited:.0f} s"
        if waited > timeout:
            return False, f"not healthy after {timeout} s; --timeout allows more"
        if time.monotonic() - reported > _PROGRESS_EVERY_S:
            last_line = container.logs(engine, name, 1).strip()[-160:]
            reporter.say(f"waiting for health, {waited:.0f} s: {last_line}")
            reported = time.monotonic()
        time.sleep(min(0.2 + waited / 20, 3))
    return True, f"healthy after {time.monotonic() - start:.0f} s"


def _generate(engine: Engine, name: str) -> list[Finding]:
    answered, output = container.execute(engine, name, [_HEALTH, "generate"])
    if not answered:
        return [Finding("completion", False, output.strip())]
    got = json.loads(output)
    drafted, accepted = got["drafted"], got["accepted"]
    detail = f"{'' if got['speculates'] else 'off; '}{drafted} tokens drafted, {accepted} accepted"
    as_expected = accepted > 0 if got["speculates"] else drafted == 0
    return [
        Finding("completion", bool(got["text"].strip()), repr(got["text"])),
        Finding("speculation", as_expected, detail, drafted, accepted),
    ]
