"""Run a script in a throwaway container of a base, and store the patch that comes of it."""

import dataclasses
import json
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vllm_images.bases.job import make_job
from vllm_images.bases.opening import plan_without_recipe
from vllm_images.bases.resolving import resolve_base
from vllm_images.building.docker import DockerBuilder
from vllm_images.capture import context, inside
from vllm_images.capture.inside import protocol
from vllm_images.capture.parts import Parts
from vllm_images.capture.run import Laid, Overlaid, ScriptRun
from vllm_images.capture.script import Script
from vllm_images.catalog.lock import pin_of
from vllm_images.catalog.project import PACKAGE
from vllm_images.containers.container import Container, add_file
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, Failure, WrongPlatform, shown
from vllm_images.patchwork.patch_folder import new_manifest, usual_description
from vllm_images.patchwork.storing import store
from vllm_images.workspace import Workspace

_PLATFORMS = ("linux/amd64", "linux/arm64")
# Many launch scripts expect their checkout in /workspace, and many mods put files there.
_LAUNCH_PLACES = ("/workspace", "/opt/launch")
_MOD_PLACES = ("/opt/mod", "/opt/captured-mod")
_LOOKING_S = 600  # for reading the container's files, before the script and after it
_DRIVER = (
    f"import sys; sys.path.insert(0, {protocol.HOME!r}); "
    f"from {inside.__name__}.driver import main; main()"
)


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
            _add_driver(tar, request)
            for place, content in (earlier or {}).items():
                add_file(tar, place, content)
        archive.seek(0)
        until = "" if is_mod else " as far as `vllm serve`,"
        for line in (*copy.notes, f"running {path}{until} on a copy of {shown(root)}"):
            workspace.reporter.say(line)
        command, limit = ["python3", "-ISBc", _DRIVER], script.timeout + _LOOKING_S
        made = Container.create_for_script(image, command, protocol.HOSTNAME, script.network)
        with made as after, Container.create(image) as before:
            after.unpack(archive, "run the script")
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
    for folder in (recipes / kind / parts.name for kind, used in folders.items() if used):
        if folder.exists():
            raise BadInput(f"{shown(folder)} exists; remove it first, or choose another name")
    files: dict[Path, bytes | None] = {recipes / p: new for p, new in parts.contents.items()}
    if changes := parts.edits.changes:
        values = {"description": description or usual_description(changes), "upstream": upstream}
        values["partial"] = parts.partial
        manifest = new_manifest(workspace.files, values)
        files |= store(workspace, parts.name, manifest, parts.edits, changes, {})[0]
    return files, {recipes / path: 0o755 for path in parts.programs}


def base_image(workspace: Workspace, base: str) -> LocalImage:
    """Return the base for the first platform that it offers and the engine can run."""
    engine = workspace.require_engine("--from-script runs the script in a container.")
    refusal: Failure = Failure("the engine runs neither amd64 nor arm64 images")
    for platform in filter(engine.can_run, _PLATFORMS):
        pin = pin_of(workspace.planner.pins, base, platform)
        plan = dataclasses.replace(
            plan_without_recipe(workspace, []), base=base, platform=platform, pin=pin
        )
        try:
            found = resolve_base(workspace, plan, for_engine=True)
        except WrongPlatform as error:
            refusal = BadInput(f"{error}, which this engine cannot run")
            continue
        return DockerBuilder(make_job(workspace, plan, found), engine, None).base_image
    raise refusal


def _add_driver(tar: tarfile.TarFile, request: protocol.ScriptRequest) -> None:
    home = f"{protocol.HOME}/{PACKAGE.name}"
    add_file(tar, protocol.REQUEST, json.dumps(request).encode())
    for name in ("__init__.py", "capture/__init__.py"):
        add_file(tar, f"{home}/{name}", b"")
    for folder in ("runtime", "capture/inside"):
        for path in sorted((PACKAGE / folder).rglob("*.py")):
            add_file(tar, f"{home}/{path.relative_to(PACKAGE).as_posix()}", path.read_bytes())
