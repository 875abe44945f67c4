"""What `--against` and `--with` name -> sources."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput, NotFound, Unreachable, WrongPlatform
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.model import Plan
from vllm_images.progress import Report, say
from vllm_images.runtime.patching.judge import packages_needed
from vllm_images.sources import Source
from vllm_images.sources.directory import open_directory
from vllm_images.sources.releases import Releases
from vllm_images.sources.wheel import open_wheel

Opener = Callable[[Plan], Source]  # an image depends on the plan's platform and environment
_RELEASE = re.compile(r"([A-Za-z][\w.-]*)\s*([=<>!~].*)")


class Sources:
    def __init__(self, workspace: Workspace, plans: Sequence[Plan], report: Report) -> None:
        self.workspace = workspace
        self.packages = packages_needed(patch for plan in plans for patch in plan.patches)
        self.report = report
        self.releases = Releases(workspace.cache)

    def openers(self, typed: str) -> list[Opener]:
        """One for each release of a range; else one."""
        path = Path(typed).expanduser()
        if os.path.isdir(path) and not (path / "oci-layout").is_file():
            return [_once(lambda: open_directory(typed, path))]
        if os.path.isfile(path):
            return [_once(lambda: open_wheel(typed, path))]
        if release := _RELEASE.fullmatch(typed.strip()):
            project = release[1].lower().replace("_", "-")
            listed = self.releases.select(project, release[2])
            return [_once(functools.partial(self.releases.open, project, each)) for each in listed]
        if os.path.isdir(path):
            typed = LAYOUT_PREFIX + str(path)
        elif typed.startswith((".", "/", "~")) or typed.endswith(".whl"):
            raise NotFound(f"{typed} does not exist")
        elif re.fullmatch(r"v?[0-9][\w.]*|vllm([-_]ascend)?", typed):
            raise BadInput(
                "for a release, write it as vllm==0.35.0, 'vllm>=0.30' or vllm==latest, not "
                f"{typed}"
            )
        name = self.workspace.image_name(typed)
        return [lambda plan: self.image(self.workspace.plan(plan.name, name), any_platform=True)]

    def image(self, plan: Plan, any_platform: bool = False) -> Source:
        """The plan's base: the engine's copy, unless the registry has another by now."""
        from vllm_images.builders import bases, choose

        root, cache = self.workspace.project.root, self.workspace.cache
        engine = choose.find_engine()[0] if plan.may_be_local else None
        local = engine and choose.local_image(engine, plan.base)
        remote = None
        if not local or local.digest_in(plan.base):
            try:
                remote = bases.open_base_image(plan, root, cache)
            except WrongPlatform:
                if not any_platform:
                    raise
                remote = bases.open_image(plan.base, None, root, cache)
                say(
                    f"note: {plan.base} has no image for {plan.platform}; reading {remote.platform}"
                )
            except (NotFound, Unreachable) as error:
                if not local:
                    raise
                say(f"warning: {str(error).splitlines()[0]}; using the engine's copy")
        if local and (remote is None or remote.config_blob.digest == local.id):
            return local.open(plan.base, self.packages, plan.env, cache, self.report).source()
        assert remote is not None
        return bases.open_plan_base(plan, remote, cache, self.report).source()


def _once(open_source: Callable[[], Source]) -> Opener:
    cached = functools.cache(open_source)
    return lambda _: cached()
