"""Do what the built-in Dockerfile does, as new layers and a new config, with no container."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from vllm_images.bases.job import Job
from vllm_images.building.builder import BuilderName
from vllm_images.errors import Failure, Unreachable
from vllm_images.installing import NeedsDocker
from vllm_images.oci.append import append, make_layer
from vllm_images.oci.image import Image
from vllm_images.oci.registry import Repository
from vllm_images.plan.model import additions
from vllm_images.plan.planner import locked_files
from vllm_images.runtime.locating.survey import LocateError
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.runtime.patching.record import guard_file, make_record, record_files
from vllm_images.runtime.programs import program_files
from vllm_images.sources.image import ImageFiles

if TYPE_CHECKING:
    from vllm_images.containers.engine import Engine
    from vllm_images.installing.installation import Installation


class EmbeddedBuilder:
    name: BuilderName = "embedded"
    judges_patches = False

    def __init__(self, job: Job, engine: Engine | None = None) -> None:
        """`engine` is one that will need the base, so that its copy spares a second download."""
        self.job = job
        self.engine = engine

    @cached_property
    def base_files(self) -> ImageFiles:
        job = self.job
        if self.engine and isinstance(self._base.store, Repository) and not job.summary:
            with suppress(Unreachable):  # as it may lack our login
                return job.open(job.base.in_engine(self.engine, job.reporter))
        return job.open(self._base)

    @cached_property
    def installation(self) -> Installation | None:
        job = self.job
        return job.installation(self.base_files, self._base) if job.plan.install else None

    def obstacle(self) -> str:
        """Say what in the base only a container can work out, if anything."""
        plan = self.job.plan
        if self._base.settings.get("OnBuild"):
            return f"{plan.base} has ONBUILD steps"
        try:
            doubts = self._patch_base.tree.site.doubts if plan.patches or plan.install else []
        except NeedsDocker as error:
            return f"the embedded builder cannot install the packages under `install`, as {error}"
        if plan.patches and doubts:
            return (
                f"the base {plan.base} must be run to find out which copy of vLLM it imports, as "
                f"{' and '.join(doubts)}"
            )
        return ""

    def build(self, verdicts: Sequence[Verdict]) -> tuple[Image, Record]:
        plan, base, site = self.job.plan, self._patch_base, self._patch_base.tree.site
        for line in site.serving(plan.request.search.packages):
            self.job.reporter.say(line)
        record = make_record(plan.patches, verdicts, site, base.record, additions(plan.added))
        files = plan.files | (
            locked_files(self.installation.resolution) if self.installation else {}
        )
        own = {file.destination: (file.content, file.mode) for file in files.values()}
        own |= {path: (file.content, file.mode) for path, file in plan.added.items()}
        own |= {path: (text, 0o644) for path, text in record_files(record).items()}
        own |= {path: (text, 0o755) for path, text in program_files(site.python).items()}
        placed = {base.stack.realpath(path): file for path, file in own.items() if path}
        changes = {path: content for each in verdicts for path, content in each.changes.items()}
        try:
            writes = base.tree.writes(changes, base.env)
        except LocateError as error:
            raise Failure(f"{plan.base}: {error}") from None
        writes |= {path: file[0] for path, file in placed.items()}
        writes |= guard_file(record, site)
        layer = make_layer(base.stack, writes, {path: file[1] for path, file in placed.items()})
        stamp = self.job.stamp_on(self.base_files, self.installation)
        settings = plan.config.over(self._base.settings, plan.hash, self.job.base.digest, stamp)
        comment = f"vllm-images build {plan.name}"
        return append(self._with_wheels(), layer, settings, comment), record

    @property
    def _patch_base(self) -> ImageFiles:
        """Return the files that the patches meet."""
        return self.installation.files if self.installation else self.base_files

    def _with_wheels(self) -> Image:
        """The wheels have a layer of their own, which a change to the rest need not upload."""
        if not (self.installation and self.installation.stack.changes):
            return self._base
        from vllm_images.installing.packing import pack

        for wheel in self.installation.wheels:
            self.job.reporter.say(f"installing {wheel.file}")
        layer = pack(self.installation.stack)
        return append(self._base, layer, self._base.settings, "vllm-images install")

    @cached_property
    def _base(self) -> Image:
        base = self.job.base
        if base.remote:
            return base.remote
        assert base.local
        self.job.reporter.say(f"saving the engine's {self.job.plan.base} to a temporary file")
        return base.local.saved()
