"""What `verify` asks of an image, and of a server started from it."""

from __future__ import annotations

import json
import subprocess
import time
from typing import Any

from vllm_images.builders.docker import containers
from vllm_images.builders.docker.engine import Engine
from vllm_images.builders.docker.local import LocalImage
from vllm_images.errors import Failure
from vllm_images.plan.image_config import HEALTH_COMMAND
from vllm_images.plan.model import Plan
from vllm_images.progress import say
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.runtime.serving.probe import RESULT_MARK

_LAST_LINES = 40
_PROGRESS_EVERY_S = 15
Finding = dict[str, Any]  # name, ok, detail


def missing_patches(engine: Engine, image: str, plan: Plan) -> list[Finding]:
    """An image knows only the patches that it was built with, which may not be the recipe's."""
    local = LocalImage.find(engine, image)
    record = local.record() if local else None
    held = {entry["digest"] for entry in record["patches"]} if record else set()
    missing = ", ".join(each["name"] for each in plan.patches if patch_digest(each) not in held)
    return (
        [_finding("recipe", False, f"the image was not built with today's {missing}")]
        if missing
        else []
    )


def require_patched(engine: Engine, image: str) -> None:
    (finding,) = _probed(containers.run(engine, image, [f"{IMAGE_DIR}/probe", "patches"]))
    if not finding["ok"]:
        raise Failure(f"the finished image fails its own check: {finding['detail']}")


def ask_image(engine: Engine, image: str) -> list[Finding]:
    return _probed(containers.run(engine, image, [f"{IMAGE_DIR}/probe"]))


def _probed(output: str) -> list[Finding]:
    _, mark, rest = output.rpartition(RESULT_MARK)
    if not mark:
        raise Failure(
            "the image's probe did not finish:\n" + "\n".join(output.splitlines()[-_LAST_LINES:])
        )
    return list(json.loads(rest.partition("\n")[0]))


def ask_server(engine: Engine, name: str, command: list[str], timeout: int) -> list[Finding]:
    with containers.removed_after(engine, name):
        started = subprocess.run(command, capture_output=True, text=True, check=False)
        if started.returncode:
            raise Failure(f"the container did not start: {started.stderr.strip()}")
        findings = [_wait_for_health(engine, name, timeout)]
        if findings[0]["ok"]:
            findings += _probed(
                containers.execute(
                    engine, name, [f"{IMAGE_DIR}/serve", f"{IMAGE_DIR}/probe", "patches"]
                )[1]
            )
            findings += _generate(engine, name)
        if not all(each["ok"] for each in findings):
            say(f"The server's last lines:\n{containers.logs(engine, name, _LAST_LINES)}")
        return findings


def _wait_for_health(engine: Engine, name: str, timeout: int) -> Finding:
    start = reported = time.monotonic()
    while not containers.execute(engine, name, HEALTH_COMMAND)[0]:
        waited = time.monotonic() - start
        if (code := containers.exit_code(engine, name)) is not None:
            return _finding(
                "health", False, f"the server exited with code {code} after {waited:.0f} s"
            )
        if waited > timeout:
            return _finding(
                "health", False, f"not healthy after {timeout} s; --timeout allows more"
            )
        if time.monotonic() - reported > _PROGRESS_EVERY_S:
            say(
                f"waiting for health, {waited:.0f} s: "
                f"{containers.logs(engine, name, 1).strip()[-160:]}"
            )
            reported = time.monotonic()
        time.sleep(min(0.2 + waited / 20, 3))
    return _finding("health", True, f"healthy after {time.monotonic() - start:.0f} s")


def _generate(engine: Engine, name: str) -> list[Finding]:
    answered, output = containers.execute(engine, name, [*HEALTH_COMMAND, "generate"])
    if not answered:
        return [_finding("completion", False, output.strip())]
    got = json.loads(output)
    counts = f"{got['drafted']} tokens drafted, {got['accepted']} accepted"
    as_expected = got["accepted"] > 0 if got["speculates"] else got["drafted"] == 0
    return [
        _finding("completion", bool(got["text"].strip()), repr(got["text"])),
        _finding("speculation", as_expected, counts if got["speculates"] else f"off; {counts}")
        | {"drafted": got["drafted"], "accepted": got["accepted"]},
    ]


def _finding(name: str, ok: bool, detail: str) -> Finding:
    return {"name": name, "ok": ok, "detail": detail}
