"""Arrange that a base is read at most once: not twice in a run, and not again once it is locked."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vllm_images.builders.protocol import Base, Builder, Job
from vllm_images.errors import Failure
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.model import Plan
from vllm_images.sources.summaries import Pinned, Summaries
from vllm_images.workspace import Workspace


def make_job(
    workspace: Workspace, plan: Plan, base: Base, pushed: str | None = None, source_url: str = ""
) -> Job:
    """`pushed` is a tag that the image will be pushed to."""
    to = Reference.parse(pushed) if pushed else None
    usual = workspace.repository if plan.pin and workspace.registry else None
    origin = base.remote.store if base.remote else None
    # Within one registry the layers are mounted, and a layout is cheap to read again.
    is_far = to and isinstance(origin, Repository) and origin.reference.registry != to.registry
    relay_to = Repository(to, workspace.reporter, push=True) if to and is_far else None
    summaries = Summaries(workspace.cache, workspace.reporter, to.name if to else usual, usual)
    return Job(plan, base, workspace.cache, workspace.reporter, summaries, relay_to, source_url)


@contextmanager
def sharing_summary(job: Job, builder: Builder) -> Iterator[None]:
    """Publish the summary that the lock pins, after the image, which does not wait for it.

    Only where the image must bring its layers from another registry is the summary made first, as
    they are then uploaded on the way.
    """
    pinned = (job.indexed or {}).get("summary")

    @functools.cache
    def is_due() -> bool:
        with _only_warning(job):
            if pinned and not job.summaries.is_published(pinned):
                return _has(job, builder, pinned)
        return False

    with suppress(Failure):  # which the push will meet too
        layers = job.base.remote.layers if job.base.remote and pinned else []
        if job.relay_to and layers and not job.relay_to.has_blob(layers[0]):
            is_due()
    yield
    if pinned and is_due():
        with _only_warning(job):
            job.summaries.publish(pinned, job.base.digest)


def _has(job: Job, builder: Builder, pinned: Pinned) -> bool:
    """Make the summary if the cache lacks it, unless only an engine would have had the layers."""
    if job.summaries.is_cached(pinned):
        return True
    if builder.name != "embedded" or not job.base.remote:
        return False
    if builder.base_files.summarised(pinned["files"], job.cache) != pinned:
        raise Failure("the lock pins another; delete this base's `index` there, and lock again")
    return True


@contextmanager
def _only_warning(job: Job) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        job.reporter.say(f"warning: the summary of {job.plan.base} is not published: {error}")
