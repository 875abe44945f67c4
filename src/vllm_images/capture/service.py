"""Work out a recipe's parts from a container that mounts code, or starts with a script."""

import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from posixpath import join

from vllm_images.bases.job import BaseReader
from vllm_images.capture.capturing import base_image, captured, usable_base
from vllm_images.capture.inside.protocol import (
    LARGEST_FILE,
    ChangedFile,
    RecordedServer,
    ScriptOutcome,
)
from vllm_images.capture.parts import Parts, launch_parts
from vllm_images.capture.run import NOTHING_RAN, Laid, Overlaid, ScriptRun, StackFiles
from vllm_images.capture.script import Script
from vllm_images.catalog.files import MAX_BYTES, MAX_FILES
from vllm_images.errors import Failure, shown
from vllm_images.importing.docker_command import Bind, DockerCommand
from vllm_images.importing.from_command import plain_start, with_host
from vllm_images.importing.starting import Started
from vllm_images.patchwork.edited_files import is_litter
from vllm_images.plan.request import BaseRequest
from vllm_images.runtime.patching.tree import to_text
from vllm_images.sources.image import ImageFiles
from vllm_images.workspace import Workspace

# An editable install has its package in a checkout, such as /vllm-workspace/vllm/vllm.
_IN_A_PACKAGE = re.compile(
    r".*?/(?:site|dist)-packages/(.+)|/vllm-workspace/[\w-]+/(vllm\w*(?:/.*)?)"
    r"|.*/(vllm(?:_ascend)?/.*\.py)"
)
_CODE = (".py", ".jinja", ".jinja2")
_ONLY_AT_START = (".sh", ".diff", ".patch", ".md")
Mounted = dict[str, dict[str, bytes]]  # by the place of each mount, and then by path


def mounted_files(container: DockerCommand, allow_partial: bool) -> Mounted:
    """Return the files that the user's own project lays into the container."""
    found = {path: {path: content} for path, content in container.inline.items()}
    for bind in [*container.binds.values()]:
        source, is_patch = Path(bind.host).expanduser(), _IN_A_PACKAGE.fullmatch(bind.path)
        if is_patch and not source.exists():
            cause = f"{shown(source)} does not exist, but the service mounts it over {bind.path}"
            if not allow_partial:
                raise container.error(f"{cause}; --allow-partial imports the rest")
            container.warnings.append(f"the imported recipe is incomplete, as {cause}")
            del container.binds[bind.path]
            continue
        is_script = bind.path.endswith(".sh") and any(bind.path in e for e in container.words)
        if (is_patch or is_script or bind.is_local) and (files := _small_files(source, bind)):
            found[bind.path] = files
        elif is_patch:
            raise container.error(
                f"{shown(source)} is mounted over {bind.path}, and is too large for a patch; "
                "build an image with it, and use that as the base"
            )
    # A folder that stays a mount would hide a file that was baked inside it.
    staying = tuple(f"{path}/" for path in container.binds.keys() - found.keys())
    return {path: files for path, files in found.items() if not path.startswith(staying)}


def _small_files(source: Path, bind: Bind) -> dict[str, bytes]:
    """A folder counts if it holds code, or cannot be written to. Others are caches and models."""
    if source.is_file():
        return {bind.path: source.read_bytes()} if source.stat().st_size <= LARGEST_FILE else {}
    is_package, paths, size = _IN_A_PACKAGE.fullmatch(bind.path), {}, 0
    for folder, _, names in os.walk(source):
        for path in (Path(folder, name) for name in names):
            name = path.relative_to(source).as_posix()
            if path.is_file() and not is_litter(name):
                paths[name], size = path, size + path.stat().st_size
            if size > MAX_BYTES or (len(paths) > MAX_FILES and not is_package):
                return {}
    has_code = any(name.endswith((*_CODE, ".sh")) for name in paths)
    is_data = ".cache" in bind.path or "config.json" in map(os.path.basename, paths)
    if not is_package and (is_data or not (has_code or bind.read_only)):
        return {}
    return {join(bind.path, name): path.read_bytes() for name, path in sorted(paths.items())}


def service_parts(
    workspace: Workspace,
    container: DockerCommand,
    mounted: Mounted,
    base: str,
    how: Script,
    name_for: Callable[[str], str],
) -> Parts:
    """Return the parts, with the keys of `run`. A script is run with the options of `how`."""
    laid = {path: text for _, files in sorted(mounted.items()) for path, text in files.items()}
    start, head, under = plain_start(container, laid), {}, None
    if names := _package_paths(laid):
        packages = {each.partition("/")[0] for each in names.values()}
        under, head["platform"] = _open_base(workspace, base, packages, start is None)
        laid = _moved(laid, under)
    with ExitStack() as stack:
        if start:
            run = _as_a_run(container, start, under, laid)
        else:
            run, head["platform"] = stack.enter_context(_run(workspace, container, laid, base, how))
        run = _with_mounts(run, laid)
        copied = run.outcome["copied"]
        wanted = [
            p for p in copied if p.endswith(_CODE) or "-packages/" in p or p in container.inline
        ]
        parts = launch_parts(run, name_for, how.allow_partial, wanted, [*container.binds])
    needed = {path for path in copied if f"files/{parts.name}{path}" not in parts.contents}
    needed = {path for path in needed if start or not path.endswith(_ONLY_AT_START)}
    binds = container.binds.items()
    kept = {path: e for path, e in binds if path not in mounted or needed & mounted[path].keys()}
    values, notes = with_host(head | parts.values, replace(container, binds=kept), run.source)
    return replace(parts, values=values, notes=[*parts.notes, *notes])


def _as_a_run(
    container: DockerCommand, start: Started, base: ImageFiles | None, laid: Laid
) -> ScriptRun:
    """Nothing has to run, and the base is needed only for the files that a mount replaces."""
    before = StackFiles(base.stack) if base else Overlaid(None, {})
    roots = {name: root for name, root in base.tree.site.roots.items() if root} if base else {}
    env = NOTHING_RAN["start_env"] | container.known_env | start.env
    server = RecordedServer(arguments=start.arguments, env=env, folder=container.workdir or "/")
    outcome = NOTHING_RAN | ScriptOutcome(roots=roots, servers=[server])
    return ScriptRun(outcome, before, Overlaid(before, laid), subject="a mount")


@contextmanager
def _run(
    workspace: Workspace, container: DockerCommand, laid: Laid, base: str, how: Script
) -> Iterator[tuple[ScriptRun, str]]:
    try:
        settings = base_image(workspace, base).settings
    except Failure as error:
        cause = "the command is a script, which must be run on the base to see what it does"
        raise type(error)(f"{container.where}: {cause}: {error}") from None
    folder, env = container.workdir or settings.get("WorkingDir") or "/", container.known_env
    lines = [f"export {k}={shlex.quote(v)}" for k, v in env.items() if k.isidentifier()]
    lines += [f"mkdir -p {shlex.quote(folder)}", f"cd {shlex.quote(folder)}"]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "start.sh")
        path.write_text("\n".join([*lines, f"exec {shlex.join(container.words)}", ""]), "utf-8")
        script = replace(how, path=path, context=path.parent, env={}, title="the command")
        with captured(workspace, script, base, False, laid) as (run, platform):
            assert isinstance(run.before, Overlaid) and run.before.base
            scripts = (to_text(text) for name, text in laid.items() if name.endswith(".sh"))
            source = "\n".join([run.source, *scripts])
            yield replace(run, before=run.before.base, source=source), platform


def _with_mounts(run: ScriptRun, laid: Laid) -> ScriptRun:
    """A file over an installed package is a change to it. Any other is there to be named."""
    files = {
        path: ChangedFile(size=len(text), is_program=text.startswith(b"#!"), is_open=False)
        for path, text in laid.items()
    }
    changed = {k: v for k, v in files.items() if run.package_path(k)} | run.outcome["changed"]
    copied = {k: v for k, v in files.items() if k not in changed}
    return replace(run, outcome=run.outcome | ScriptOutcome(changed=changed, copied=copied))


def _package_paths(laid: Laid) -> dict[str, str]:
    found = {path: _IN_A_PACKAGE.fullmatch(path) for path in laid}
    return {path: each[1] or each[2] or each[3] for path, each in found.items() if each}


def _open_base(
    workspace: Workspace, base: str, packages: set[str], for_engine: bool
) -> tuple[ImageFiles, str]:
    request = BaseRequest(base).reading([], [each for each in packages if each.isidentifier()])
    try:
        found = usable_base(workspace, request, for_engine)
    except Failure as error:
        cause = (
            "a file is mounted over an installed package, so the base must be read to make a patch"
        )
        raise type(error)(f"{cause}: {error}") from None
    image = found.local or found.remote
    assert image
    return BaseReader(workspace, found).open(image), image.platform


def _moved(laid: Laid, base: ImageFiles) -> dict[str, bytes]:
    """Put each file where this base has its package, as another base may have been named."""
    names = _package_paths(laid)

    def place(path: str) -> str:
        # A copy of one of vLLM's files that lies anywhere else is for a script to install.
        if path not in names or not ("-packages/" in path or path.startswith("/vllm-workspace/")):
            return path
        return base.tree.place(names[path]) or join(base.tree.site.install_dir, names[path])

    return {place(path): content for path, content in laid.items()}
