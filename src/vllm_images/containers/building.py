"""Run a Dockerfile on an engine's classic builder. The result has no tag."""

import json
import re
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from vllm_images.containers.container import add_file
from vllm_images.containers.engine import Engine
from vllm_images.containers.events import Event, failure_in
from vllm_images.containers.image import LocalImage
from vllm_images.errors import Failure, Unreachable
from vllm_images.oci.image import MANIFEST, Image
from vllm_images.progress import SILENT, Reporter
from vllm_images.runtime import IMAGE_DIR

Context = Mapping[str, tuple[bytes | Path, int]]  # content and mode, by path
_HEALTH = (
    ("Interval", "interval", "ns"),
    ("Timeout", "timeout", "ns"),
    ("StartPeriod", "start-period", "ns"),
    ("Retries", "retries", ""),
)
# Docker's and podman's lines about their own containers and layers.
_CHATTER = re.compile(
    r" ?--+> |Removing intermediate|Successfully built|COMMIT|[0-9a-f]{64}$|\[Warning\]"
)
_OWN_STEPS = {
    "apt": "installing system packages",
    "install": "installing Python packages",
    "check": "checking the patches",
    "apply": "applying the patches",
    "confirm": "confirming the patches",
}
_FINDINGS = re.compile(rf'{IMAGE_DIR}/patch", "(user|check|apply|confirm)"')


def build_image(
    engine: Engine,
    context: Context,
    arguments: dict[str, str],
    platform: str,
    network: str | None,
    reporter: Reporter,
) -> LocalImage:
    if network == "none":  # the SDK would ask every credential helper, though nothing is pulled
        vars(engine.api)["_set_auth_headers"] = lambda headers: None
    try:
        with _tar(context) as packed, engine.talking():
            events = engine.api.build(
                fileobj=packed,
                custom_context=True,
                buildargs=arguments,
                network_mode=network or (None if engine.has_bridge() else "host"),
                platform=platform,
                rm=True,
                forcerm=True,
                decode=True,
            )
            built = engine.inspect(_follow(events, platform, reporter))
    finally:
        vars(engine.api).pop("_set_auth_headers", None)
    if built is None:
        raise Failure("the engine no longer has the image that it just built; build again")
    return built


def with_health_check(local: LocalImage, origin: Image) -> LocalImage:
    """Return the engine's copy of an image, with the health check that podman would ignore.

    podman heeds one only under Docker's kind of manifest, which its own builder writes. The
    result has the same layers.
    """
    health = origin.settings.get("Healthcheck") or {}
    kind, *command = health.get("Test") or ["NONE"]
    if not (local.engine.is_podman and origin.media_type == MANIFEST and kind == "CMD"):
        return local
    options = [f"--{flag}={health[key]}{unit}" for key, flag, unit in _HEALTH if key in health]
    dockerfile = f"FROM {local.id}\nHEALTHCHECK {' '.join(options)} CMD {json.dumps(command)}\n"
    context = {"Dockerfile": (dockerfile.encode(), 0o644)}
    return build_image(local.engine, context, {}, local.platform, "none", SILENT)


def _follow(events: Iterable[Event], platform: str, reporter: Reporter) -> str:
    """Show the steps that do work, and what our own say. The rest is for a failure."""
    image, step, output, log = None, "", "", []
    for event in events:
        image = (event.get("aux") or {}).get("ID") or image
        text = re.sub(r"\x1b\[[0-9;]*m", "", event.get("stream", ""))
        if is_step := text.startswith(("Step ", "STEP ")):
            step, output = text.strip(), ""
        output = (output + text)[-4000:]
        if (line := text.rstrip("\n")).strip() and not _CHATTER.match(text):
            if reporter.is_verbose or (_FINDINGS.search(step) and not is_step):
                reporter.say(line)
            elif is_step and (summary := _summary(step)):
                reporter.say(summary)
            else:
                log.append(line)
        if message := failure_in(event):
            if log:
                reporter.say("\n".join(["The rest of the engine's log:", *log]))
            raise _failure(platform, _summary(step) or step[:200], output, message)
    if image is None:
        raise Failure("the engine ended the build without an image")
    return str(image)


def _summary(step: str) -> str:
    """Return a RUN step in a few words, or nothing for a step that only copies or labels."""
    if not (found := re.match(r"(?is)step (\d+/\d+) ?: RUN (.*)", step)):
        return ""
    own = re.search(rf'{IMAGE_DIR}/patch", "(\w+)"', found[2])
    what = _OWN_STEPS.get(own[1], "") if own else f"RUN {found[2][:100]}"
    return what and f"step {found[1]}: {what}"


def _failure(platform: str, step: str, output: str, message: str) -> Failure:
    if "exec format error" in (output + message).lower():
        return Unreachable(
            f"this engine cannot run {platform} and has no emulation for it; build on such a "
            "machine, or install QEMU's binfmt handlers. The embedded builder needs none"
        )
    ours = re.findall(r"(?m)^vllm-images: (.+)", output)
    return Failure(f"the build failed at {step}: {ours[-1] if ours else message}")


def _tar(files: Context) -> IO[bytes]:
    buffer = tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
        for name in sorted(folders):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(folder)
        for name, (content, mode) in sorted(files.items()):
            add_file(tar, name, content, mode)
    buffer.seek(0)
    return buffer
