"""Arrange that a base is read at most once: not twice in a run, and not again once it is locked."""

from vllm_images.builders.protocol import Base, Builder, Job
from vllm_images.errors import Failure
from vllm_images.oci.reference import Reference
from vllm_images.oci.registry import Repository
from vllm_images.plan.model import Plan
from vllm_images.sources.summaries import Summaries
from vllm_images.workspace import Workspace


def make_job(workspace: Workspace, plan: Plan, base: Base, pushed: str | None = None) -> Job:
    """`pushed` is a tag that the image will be pushed to."""
    to = Reference.parse(pushed) if pushed else None
    beside = to.name if to else workspace.repository if plan.pin and workspace.registry else None
    origin = base.remote.store if base.remote else None
    # Within one registry the layers are mounted, and a layout is cheap to read again.
    is_far = to and isinstance(origin, Repository) and origin.reference.registry != to.registry
    relay_to = Repository(to, workspace.reporter, push=True) if to and is_far else None
    summaries = Summaries(workspace.cache, workspace.reporter, beside)
    return Job(plan, base, workspace.cache, workspace.reporter, summaries, relay_to)


def share_summary(job: Job, builder: Builder) -> None:
    """Publish the summary that the lock pins, if it is not there. No image depends on it."""
    pinned = (job.indexed or {}).get("summary")
    try:
        if pinned is None or job.summaries.is_published(pinned):
            return
        if not job.summaries.is_cached(pinned):
            if builder.name != "embedded" or not job.base.remote:
                return  # the engine has the layers, and this would download them again
            if builder.base_files.summarised(pinned["files"], job.cache) != pinned:
                raise Failure(
                    "the lock pins another; delete this base's `index` there, and lock again"
                )
        job.summaries.publish(pinned, job.base.digest)
    except Failure as error:
        job.reporter.say(f"warning: the summary of {job.plan.base} is not published: {error}")
