"""Run a script in a throwaway container of a base, and store the patch that comes of it."""

import json
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vllm_images.bases.job import Base
from vllm_images.bases.resolving import resolve_base
from vllm_images.capture import context, inside
from vllm_images.capture.inside import protocol
from vllm_images.capture.parts import Parts
from vllm_images.capture.run import Laid, Overlaid, ScriptRun
from vllm_images.capture.script import Script
from vllm_images.catalog.lock import pin_of
from vllm_images.containers.container import Container, add_file
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, Failure, WrongPlatform, shown
from vllm_images.patchwork.patch_folder import new_manifest, usual_description
from vllm_images.patchwork.storing import store
from vllm_images.plan.request import BaseRequest
from vllm_images.workspace import Workspace

_PLATFORMS = ("linux/amd64", "linux/arm64")
# Many launch scripts expect their checkout in /workspace, and many mods put files there.
_LAUNCH_PLACES = ("/workspace", "/opt/launch")
_MOD_PLACES = ("/opt/mod", "/opt/captured-mod")
_LOOKING_S = 600  # for reading the container's files, before the script and after it
_DRIVER = f"{protocol.HOME}/driver"


@contextmanager
def captured(
    workspace: Workspace, script: Script, base: str, is_mod: bool, earlier: Laid | None = None
) -> Iterator[tuple[ScriptRun, str]]:
    """Yield the run and the base's platform. The run's files can be read until the block ends.

    The script meets the files of `earlier` in place of the base's.
    """
    root, path, folder = script.locate(is_mod)
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            copy = context.copy_context(tar, root, path)
            image = base_image(workspace, base)
            pairs = (each.partition("=") for each in image.settings.get("Env") or [])
            volumes = [each.rstrip("/") for each in image.settings.get("Volumes") or {}]
            request = protocol.ScriptRequest(
                script=path.as_posix(),
                arguments=list(script.arguments),
                folder=folder.as_posix(),
                places=[p for p in (_MOD_PLACES if is_mod else _LAUNCH_PLACES) if p not in volumes],
                env={name: value for name, _, value in pairs},
                given=dict(script.env),
                user=image.settings.get("User") or "",
                workdir=image.settings.get("WorkingDir") or "/",
                volumes=volumes,
                answers=dict(script.answers),
                hollow=copy.hollow,
                has_network=script.has_network,
                timeout=script.timeout,
                expects_server=not is_mod,
            )
            add_file(tar, protocol.REQUEST, json.dumps(request).encode())
            for place, content in (earlier or {}).items():
                add_file(tar, place, content, 0o755 if content.startswith(b"#!") else 0o644)
        archive.seek(0)
        until = "" if is_mod else " as far as `vllm serve`,"
        workspace.reporter.tell(copy.notes)
        where = f"in a container of {base}" if script.title else f"on a copy of {shown(root)}"
        workspace.reporter.say(f"running {script.title or path}{until} {where}")
        command, limit = ["python3", "-ISB", _DRIVER], script.timeout + _LOOKING_S
        made = Container.create_for_script(image, command, protocol.HOSTNAME, script.network)
        with made as after, Container.create(image) as before:
            after.unpack(archive, "run the script")
            after.inject(_DRIVER, f"{inside.__name__}.driver", "python3")
            after.run(limit, "run the script")
            outcome: protocol.ScriptOutcome = json.loads(after.read(protocol.OUTCOME) or "{}")
            if "log" not in outcome:
                cause = (
                    outcome.get("problem") or after.logs(20).strip() or "its container was killed"
                )
                raise Failure(f"cannot run the script on {base}: {cause}")
            source = copy.sources(path.as_posix())
            under = Overlaid(before, earlier or {})
            run = ScriptRun(outcome, under, after, script.env, source, script.has_network)
            yield run, image.platform


def stored_files(
    workspace: Workspace, parts: Parts, description: str | None, upstream: str | None = None
) -> tuple[dict[Path, bytes | None], dict[Path, int]]:
    """Return the patch's files and the shipped ones, with their modes. None may exist yet."""
    recipes = workspace.files.own("recipes")
    folders = {"files": parts.contents, "patches": parts.edits.changes}
    for kind in filter(folders.get, folders):
        workspace.files.new_folder(kind, parts.name)
    files: dict[Path, bytes | None] = {recipes / p: new for p, new in parts.contents.items()}
    if changes := parts.edits.changes:
        values = {"description": description or usual_description(changes), "upstream": upstream}
        values["partial"] = parts.partial
        manifest = new_manifest(workspace.files, values)
        files |= store(workspace, parts.name, manifest, parts.edits, changes, {})[0]
    return files, {recipes / path: 0o755 for path in parts.programs}


def base_image(workspace: Workspace, base: str) -> LocalImage:
    engine = workspace.require_engine("This import has to run a container.")
    return usable_base(workspace, BaseRequest(base), True).in_engine(engine, workspace.reporter)


def usable_base(workspace: Workspace, request: BaseRequest, for_engine: bool) -> Base:
    """Return the base for the first platform that it offers, and that an engine can run."""
    refusal: Failure = Failure("the engine runs neither amd64 nor arm64 images")
    for platform in _PLATFORMS:
        if for_engine and not workspace.require_engine().can_run(platform):
            continue
        pin = pin_of(workspace.planner.pins, request.name, platform)
        try:
            asked = replace(request, platform=platform, pin=pin)
            return resolve_base(workspace, asked, for_engine=for_engine)
        except WrongPlatform as error:
            refusal = BadInput(f"{error}{', which this engine cannot run' * for_engine}")
    raise refusal
