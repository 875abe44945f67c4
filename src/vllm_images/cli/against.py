"""What `--against` and `--with` name -> sources."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from vllm_images.cli.workspace import Workspace
from vllm_images.errors import BadInput, NotFound
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.model import Plan
from vllm_images.progress import Report
from vllm_images.runtime.engine import packages_needed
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
        return [lambda plan: self.image(self.workspace.plan(plan.name, name))]

    def image(self, plan: Plan) -> Source:
        """The plan's base: the engine's copy if that is the one a build would use."""
        from vllm_images.builders import bases
        from vllm_images.builders.choose import find_engine

        workspace = self.workspace
        if (
            not plan.pin
            and not plan.base.startswith(LAYOUT_PREFIX)
            and (engine := find_engine()[0])
        ):
            from vllm_images.builders.docker.local import LocalImage

            local = LocalImage.find(engine, plan.base)
            if local and not local.digest_in(plan.base):
                return local.open(
                    plan.base, self.packages, plan.env, workspace.cache, self.report
                ).source()
        image = bases.open_base_image(plan, workspace.project.root, workspace.cache)
        return bases.open_plan_base(plan, image, workspace.cache, self.report).source()


def _once(open_source: Callable[[], Source]) -> Opener:
    cached = functools.cache(open_source)
    return lambda _: cached()
