"""Do what the built-in Dockerfile does, as one layer and a new config, with no container."""

from collections.abc import Sequence
from functools import cached_property

from vllm_images.builders.protocol import BuilderName, Job
from vllm_images.errors import Failure
from vllm_images.oci.append import append, make_layer
from vllm_images.oci.image import Image
from vllm_images.plan.model import additions
from vllm_images.runtime.locating.survey import LocateError
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.runtime.patching.record import guard_file, make_record, record_files
from vllm_images.runtime.programs import program_files
from vllm_images.sources.image import ImageFiles


class EmbeddedBuilder:
    name: BuilderName = "embedded"
    judges_patches = False

    def __init__(self, job: Job) -> None:
        self.job = job

    @cached_property
    def base_files(self) -> ImageFiles:
        return self.job.open(self._base)

    def obstacle(self) -> str:
        """Say what in the base only a container can work out, if anything."""
        plan = self.job.plan
        if self._base.settings.get("OnBuild"):
            return f"{plan.base} has ONBUILD steps"
        if plan.patches and (doubts := self.base_files.tree.site.doubts):
            return f"only running {plan.base} can show which files serve, as {' and '.join(doubts)}"
        return ""

    def build(self, verdicts: Sequence[Verdict]) -> tuple[Image, Record]:
        plan, base, site = self.job.plan, self.base_files, self.base_files.tree.site
        for line in site.serving(plan.packages):
            self.job.reporter.say(line)
        record = make_record(plan.patches, verdicts, site, base.record, additions(plan.added))
        own = {file.destination: (file.content, file.mode) for file in plan.files.values()}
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
        settings = plan.config.over(
            self._base.settings, plan.hash, self.job.base.digest, self.job.source_url
        )
        return append(self._base, layer, settings, f"vllm-images build {plan.name}"), record

    @cached_property
    def _base(self) -> Image:
        base = self.job.base
        if base.remote:
            return base.remote
        assert base.local
        self.job.reporter.say(f"saving the engine's {self.job.plan.base} to a temporary file")
        return base.local.saved()
