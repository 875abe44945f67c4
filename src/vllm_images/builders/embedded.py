"""Do what the built-in Dockerfile does, as one layer and a new config, with no container."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from vllm_images.builders.bases import open_plan_base
from vllm_images.builders.job import Built, Job
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.append import append, make_layer
from vllm_images.oci.archive import archive_chunks, write_archive
from vllm_images.oci.image import Image
from vllm_images.oci.push import push
from vllm_images.oci.reference import Reference
from vllm_images.plan.model import Plan
from vllm_images.progress import say
from vllm_images.runtime.patching.model import Record, Verdict
from vllm_images.runtime.patching.record import make_record, record_files, refusal, report
from vllm_images.runtime.programs import program_files
from vllm_images.sources.image import ImageFiles


def run(job: Job, image: Image, load: Callable[[Iterator[bytes]], object] | None) -> Built:
    """`image` is the base. `load` hands an archive to an engine, for a result that stays local."""
    plan, tags = job.plan, job.tags(image.digest)
    digest, record = job.published(image.digest), None
    if digest is None or job.output:
        base = open_plan_base(plan, image, job.cache, job.report)
        for name in sorted(plan.packages):
            if root := base.tree.site.roots[name]:
                say(f"{name} serves from {root}")
        built, record = _patched(plan, image, base, job.gate(base.source(), False))
        if job.output:
            write_archive(job.output, built, tags, job.report)
        if load:
            load(archive_chunks(built, tags, job.report))
        if job.push and digest is None:
            push(built, Reference.parse(tags[0]), job.report)
        digest = digest or built.digest
    if job.push:
        job.finish_push(image.digest)
    return Built(tags, image.digest, digest, record)


def _patched(
    plan: Plan, image: Image, base: ImageFiles, verdicts: Sequence[Verdict]
) -> tuple[Image, Record]:
    if image.settings.get("OnBuild"):
        raise BadInput(f"{plan.base} has ONBUILD steps, which need --builder docker")
    if refused := refusal(verdicts):
        raise Failure(f"{refused}\n{report(plan.patches, verdicts)}")
    changes = {path: content for each in verdicts for path, content in each.changes.items()}
    record = make_record(plan.patches, verdicts, base.tree.site, base.record)
    own = {file.destination: (file.content, file.mode) for file in plan.files.values()}
    own |= {path: (text, 0o644) for path, text in record_files(record).items()}
    own |= {path: (text, 0o755) for path, text in program_files(base.tree.site.python).items()}
    placed = {base.stack.realpath(path): file for path, file in own.items() if path}
    writes = base.tree.writes(changes, base.env) | {path: file[0] for path, file in placed.items()}
    layer = make_layer(base.stack, writes, {path: file[1] for path, file in placed.items()})
    settings = plan.config.over(image.settings, plan.hash, image.digest)
    return append(image, layer, settings, f"vllm-images build {plan.name}"), record
