"""Build the plan's Dockerfile on an engine."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_images.bases.job import Job
from vllm_images.building.builder import BuilderName
from vllm_images.containers.building import Context, build_image
from vllm_images.containers.engine import Engine
from vllm_images.containers.image import LocalImage
from vllm_images.installing import NeedsDocker
from vllm_images.plan.model import from_image
from vllm_images.plan.planner import locked_files
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.sources.image import ImageFiles, image_record

if TYPE_CHECKING:
    from vllm_images.installing.installation import Installation


class DockerBuilder:
    name: BuilderName = "docker"
    judges_patches = True

    def __init__(self, job: Job, engine: Engine, network: str | None) -> None:
        self.job = job
        self.engine = engine
        self.network = network

    @cached_property
    def base_files(self) -> ImageFiles:
        remote = self.job.base.remote
        return self.job.open(remote if remote and self.job.summary else self.base_image)

    @cached_property
    def installation(self) -> Installation | None:
        install = self.job.plan.install
        if install is None:
            return None
        installation = self.job.installation(self.base_files, self.base_image)
        try:
            _ = installation.resolution
        except NeedsDocker as error:
            if not install.suits_pip:
                raise install.unresolvable(str(error)) from None
            self.job.reporter.note(
                f"pip or uv in the base resolves `install` during the build, as {error}"
            )
            return None
        return installation

    def build(self, verdicts: Sequence[Verdict]) -> tuple[LocalImage, Record | None]:
        job, plan = self.job, self.job.plan
        context = {name: (file.content, file.mode) for name, file in plan.files.items()}
        # By id, so that the image which was checked is the one that is built on.
        named, by_id = (
            f"\nFROM {x}\n" for x in (from_image(plan.base, plan.pin), self.base_image.id)
        )
        dockerfile = ("\n" + plan.files["Dockerfile"].content.decode()).replace(named, by_id)
        context["Dockerfile"] = (dockerfile[1:].encode(), 0o644)
        user = self.base_image.settings.get("User") or ""
        arguments = {"BASE_USER": user, "BASE_DIGEST": job.base.digest, "PLAN_HASH": plan.hash}
        arguments |= job.stamp_on(self.base_files, self.installation).arguments()
        is_online = plan.needs_docker or (plan.install and not self.installation)
        network = self.network if is_online else "none"
        with tempfile.TemporaryDirectory() as scratch:
            whole = {**context, **self._wheels(Path(scratch))}
            image = build_image(self.engine, whole, arguments, plan.platform, network, job.reporter)
        return image, image_record(plan.name, image, job.cache, job.reporter)

    def _wheels(self, scratch: Path) -> Context:
        """Hand the build its wheels, so that it needs no index, login or certificate."""
        if self.installation is None:
            return {}
        listed = locked_files(self.installation.resolution)
        copies = (wheel.copy_to(scratch) for wheel in self.installation.wheels)
        return {
            **{name: (file.content, file.mode) for name, file in listed.items()},
            **{f"install/{path.name}": (path, 0o644) for path in copies},
        }

    @cached_property
    def base_image(self) -> LocalImage:
        return self.job.base.in_engine(self.engine, self.job.reporter)
