"""A job on a Docker engine, from finding the base to pushing the tags."""

from __future__ import annotations

from vllm_images.builders.docker import asking, build
from vllm_images.builders.docker.engine import Engine
from vllm_images.builders.docker.local import LocalImage
from vllm_images.builders.job import Built, Job
from vllm_images.errors import Failure
from vllm_images.oci.archive import write_archive
from vllm_images.oci.reference import Reference


def run(job: Job, engine: Engine) -> Built:
    base = build.find_base(engine, job)
    tags = job.tags(base.digest)
    digest, record = job.published(base.digest), None
    if digest is None or job.output:
        image = _checked_build(job, engine, base)
        record = image.record()
        for tag in tags:
            engine.tag(image.id, tag)
        if job.output:
            with image.saved() as archive:
                write_archive(job.output, archive, tags, job.report)
        if job.push and digest is None:
            digest = engine.push(Reference.parse(tags[0]), job.report)
        digest = digest or image.id
    if job.push:
        job.finish_push(base.digest)
    return Built(tags, base.digest, digest, record)


def _checked_build(job: Job, engine: Engine, base: build.DockerBase) -> LocalImage:
    plan = job.plan

    def check(image: LocalImage, built: bool) -> None:
        if plan.recipe.server:
            packages = plan.packages
            job.gate(
                image.open(plan.base, packages, plan.env, job.cache, job.report).source(), built
            )

    local = build.fetch_base(engine, plan, base, job.report)
    check(local, False)
    image = build.build(engine, plan, local, base.digest, job.network)
    if plan.needs_docker:  # only now can what those steps did be read
        try:
            asking.require_patched(engine, image.id)
            check(image, True)
        except Failure:
            engine.remove(image.id)
            raise
    return image
