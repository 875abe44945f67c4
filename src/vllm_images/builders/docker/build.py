"""Build a plan's Dockerfile on an engine. The result has no tag until the caller gives it one."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from vllm_images.builders import bases
from vllm_images.builders.docker.engine import Engine, Event, failure_in
from vllm_images.builders.docker.local import LocalImage
from vllm_images.builders.job import Job
from vllm_images.errors import Failure, NotFound, Unreachable
from vllm_images.oci.archive import archive_chunks
from vllm_images.oci.image import Image
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.model import ContextFile, Plan, from_image
from vllm_images.progress import Report, say


@dataclass(frozen=True)
class DockerBase:
    """A base whose digest is known, though it may not have been pulled yet."""

    digest: str
    remote: Image | None = None
    local: LocalImage | None = None


def find_base(engine: Engine, job: Job) -> DockerBase:
    plan = job.plan
    if plan.base.startswith(LAYOUT_PREFIX):  # neither the engine nor a registry knows this name
        layout = bases.open_base_image(plan, job.root, job.cache)
        return DockerBase(layout.digest, layout)
    local = LocalImage.find(engine, plan.source)
    if local and plan.pin:
        return DockerBase(plan.pin.digest, local=local)
    if local and not local.digest_in(plan.source):
        say(f"using the engine's own {plan.base}, which came from no registry")
        return DockerBase(local.id, local=local)
    try:
        remote = bases.open_base_image(plan, job.root, job.cache)
    except (NotFound, Unreachable) as error:
        try:  # the engine may have a mirror or a certificate that we lack
            source = Reference.parse(plan.source)
            local = LocalImage(engine, engine.pull(source, plan.platform, job.report))
        except Failure:
            if local is None or job.push:  # an older copy must not move a published tag back
                raise error from None
            say(f"warning: {str(error).splitlines()[0]}; using the engine's copy")
        digest = plan.base_digest or local.digest_in(plan.source) or local.id
        return DockerBase(digest, local=local)
    return DockerBase(remote.digest, remote)


def fetch_base(engine: Engine, plan: Plan, base: DockerBase, report: Report) -> LocalImage:
    local = base.local
    if base.remote and (held := engine.inspect(base.remote.config_blob.digest)):
        local = LocalImage(engine, held)
    elif base.remote and plan.base.startswith(LAYOUT_PREFIX):
        local = LocalImage(
            engine, engine.inspect(engine.load(archive_chunks(base.remote, [], report))) or {}
        )
    if local is None:
        say(f"pulling {plan.source}")
        with bases.advising(plan):
            pinned = Reference.parse(plan.source).pinned(base.digest)
            local = LocalImage(engine, engine.pull(pinned, plan.platform, report))
    local.require_platform(plan.base, plan.platform)
    return local


def build(
    engine: Engine, plan: Plan, base: LocalImage, digest: str, network: str | None
) -> LocalImage:
    # By id, so that the image which was checked is the one that is built on.
    named = f"\nFROM {from_image(plan.base, plan.pin)}\n".encode()
    dockerfile = (b"\n" + plan.files["Dockerfile"].content).replace(
        named, f"\nFROM {base.id}\n".encode()
    )
    if not plan.needs_docker:
        network = "none"
        # The SDK would ask every credential helper, though nothing is pulled.
        engine.api._set_auth_headers = lambda headers: None
    arguments = {
        "BASE_USER": base.settings.get("User") or "",
        "BASE_DIGEST": digest,
        "PLAN_HASH": plan.hash,
    }
    try:
        with engine.talking():
            events = engine.api.build(
                fileobj=_context(plan.files | {"Dockerfile": ContextFile(dockerfile[1:], None)}),
                custom_context=True,
                buildargs=arguments,
                network_mode=network or (None if engine.has_bridge() else "host"),
                platform=plan.platform,
                rm=True,
                forcerm=True,
                decode=True,
            )
            built = _follow(events, plan)
    finally:
        vars(engine.api).pop("_set_auth_headers", None)
    return LocalImage(engine, engine.inspect(built) or {})


def _follow(events: Iterable[Event], plan: Plan) -> str:
    image, step, output = None, "", ""
    for event in events:
        image = (event.get("aux") or {}).get("ID") or image
        text = re.sub(r"\x1b\[[0-9;]*m", "", event.get("stream", ""))
        if text.startswith("Step "):
            step, output = text.strip(), ""
        output = (output + text)[-4000:]
        if text.strip() and not text.startswith(
            (" ---> ", "Removing intermediate", "Successfully built")
        ):
            say(text.rstrip("\n"))
        if message := failure_in(event):
            raise _failure(plan, step, output, message)
    if image is None:
        raise Failure("the engine ended the build without an image")
    return str(image)


def _failure(plan: Plan, step: str, output: str, message: str) -> Failure:
    if "exec format error" in output + message:
        other = "" if plan.needs_docker else ", or use --builder embedded, which needs none"
        return Unreachable(
            f"this engine cannot run {plan.platform} and has no emulation for it; build on such a "
            f"machine, or install QEMU's binfmt handlers{other}"
        )
    ours = re.findall(r"(?m)^vllm-images: (.+)", output)
    return Failure(f"{plan.name} failed at {step}: {ours[-1] if ours else message}")


def _context(files: dict[str, ContextFile]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
        for name in sorted({*folders, *files}):
            info, (content, _, mode) = tarfile.TarInfo(name), files.get(name, (b"", None, 0o755))
            info.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            info.mode, info.size = mode, len(content)
            tar.addfile(info, io.BytesIO(content))
    buffer.seek(0)
    return buffer
