"""Run the probe in a container, to learn whether the image is sound."""

import json
import re
from typing import NamedTuple

from vllm_images.accelerators import ACCELERATORS
from vllm_images.containers.container import Container
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.serving.profiles import OPTION
from vllm_images.verifier import HOME, probe
from vllm_images.verifier.chat.request import NAME as CHAT
from vllm_images.verifier.dry.request import REQUEST_FILE, TEST, Request
from vllm_images.verifier.probe import RESULT_MARK

_LAST_LINES = 40
_SERVE, _PROBE = f"{IMAGE_DIR}/serve", f"{HOME}/probe"
# A driver comes from the host. A missing library of the image's own is the image's fault.
_NO_DRIVER = "|".join(each.no_driver for each in ACCELERATORS.values() if each.no_driver)


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    drafted: int | None = None
    accepted: int | None = None
    warnings: list[str] | None = None


class Untried(NamedTuple):
    name: str
    reason: str


def probe_dry_start(
    image: LocalImage, request: Request, stages: list[str], profile: str | None = None
) -> tuple[list[Finding], list[Untried], dict[str, int | None] | None]:
    """Return the stages that passed or failed, those that were not tried, and memory figures."""
    output = _run(image, [*_probe(profile), TEST], {REQUEST_FILE: json.dumps(request).encode()})
    _, mark, rest = output.rpartition(RESULT_MARK)
    results = json.loads(rest.partition("\n")[0]) if mark else []
    last_line = output.strip().rpartition("\n")[2][-160:].partition(RESULT_MARK)[0]
    cause = f"the test container crashed or timed out: {last_line}".removesuffix(": ")
    memory = [each.pop("memory", None) for each in results][-1] if results else None
    reached = [each["name"] for each in results]
    untried = [Untried(each["name"], each["detail"]) for each in results if each["ok"] is None]
    untried += [Untried(name, cause) for name in stages if name not in reached]
    return [Finding(**each) for each in results if each["ok"] is not None], untried, memory


def probe_image(image: LocalImage, *tests: str, profile: str | None = None) -> list[Finding]:
    return _probed(_run(image, [*_probe(profile), *tests]))


def probe_with_chat(
    image: LocalImage, files: dict[str, bytes], profile: str | None
) -> tuple[list[Finding], list[Finding | Untried]]:
    """Return the usual checks, and the outcome of each `chat` case that `files` asks for.

    They share a process, as most of their time goes into importing vLLM.
    """
    found = _probed(_run(image, _probe(profile), files))
    chats = (each for each in found if each.name == CHAT)
    usual = [each for each in found if each.name != CHAT]
    return usual, [
        each if isinstance(each.ok, bool) else Untried(CHAT, each.detail) for each in chats
    ]


def _run(image: LocalImage, command: list[str], files: dict[str, bytes] | None = None) -> str:
    with Container.create(image, command=command) as container:
        container.inject(_PROBE, probe.__name__)
        if files:
            container.put(files)
        container.run()
        return container.logs()


def _probe(profile: str | None) -> list[str]:
    """The launcher sets a profile's variables, and the probe takes its command."""
    chosen = [OPTION, profile] if profile else []
    return [*chosen, _PROBE, *chosen]


def probe_running(container: Container, *tests: str) -> list[Finding]:
    container.inject(_PROBE, probe.__name__)
    return _probed(container.execute([_SERVE, _PROBE, *tests])[1])


def without_driver(findings: list[Finding]) -> tuple[list[Finding], list[Untried]]:
    """Set aside the failures that only show that the container had no accelerator's driver."""
    lacking = [each for each in findings if not each.ok and re.search(_NO_DRIVER, each.detail)]
    reason = "it needs the accelerator's driver, so use --serve on the hardware"
    untried = [Untried(each.name, f"{reason} ({each.detail})") for each in lacking]
    return [each for each in findings if each not in lacking], untried


def _probed(output: str) -> list[Finding]:
    _, mark, rest = output.rpartition(RESULT_MARK)
    if not mark:
        last_lines = "\n".join(output.splitlines()[-_LAST_LINES:])
        raise Failure(f"the test container did not finish:\n{last_lines}")
    return [Finding(**each) for each in json.loads(rest.partition("\n")[0])]
