"""Pick a builder for a job, say which, and run it. The Docker SDK loads only if it is needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm_images.builders import bases, embedded
from vllm_images.builders.job import Built, Job
from vllm_images.errors import BadInput, Unreachable
from vllm_images.oci.reference import DOCKER_HUB, Reference
from vllm_images.progress import say

if TYPE_CHECKING:
    from vllm_images.builders.docker.engine import Engine
    from vllm_images.builders.docker.local import LocalImage


def build(job: Job, builder: str) -> tuple[str, Built]:
    """The builder that was used, and its result."""
    plan, steps = job.plan, " and ".join(job.plan.needs_docker)
    if builder == "embedded" and steps:
        raise BadInput(f"{plan.name} needs Docker for {steps}; build it with --builder docker")
    stays_local = not (job.push or job.output)
    # A name with no host, such as my-base:1, is far more often local than on Docker Hub.
    may_be_local = plan.may_be_local and Reference.parse(plan.base).registry == DOCKER_HUB
    engine, absence = (
        find_engine() if builder != "embedded" or stays_local or may_be_local else (None, "")
    )
    if engine is None and (builder == "docker" or steps):
        raise Unreachable(absence + (f"\n{plan.name} needs Docker for {steps}" if steps else ""))
    if (
        engine
        and builder != "embedded"
        and (builder == "docker" or steps or engine.can_run(plan.platform))
    ):
        from vllm_images.builders.docker import flow

        say(f"building {plan.name} for {plan.platform} with the docker builder")
        return "docker", flow.run(job, engine)
    reason = f": {absence or f'the engine cannot run {plan.platform}'}" if builder == "auto" else ""
    say(f"building {plan.name} for {plan.platform} with the embedded builder{reason}")
    return "embedded", _embedded(job, engine, absence, stays_local)


def find_engine() -> tuple[Engine | None, str]:
    """An engine, or why there is none."""
    from vllm_images.builders.docker.engine import Engine

    try:
        return Engine(), ""
    except Unreachable as error:
        return None, str(error)


def local_image(engine: Engine, name: str) -> LocalImage | None:
    from vllm_images.builders.docker.local import LocalImage

    return LocalImage.find(engine, name)


def _embedded(job: Job, engine: Engine | None, absence: str, stays_local: bool) -> Built:
    plan, load = job.plan, engine.load if engine and stays_local else None
    held = local_image(engine, plan.base) if engine and plan.may_be_local else None
    if held and not held.digest_in(plan.base):
        held.require_platform(plan.base, plan.platform)
        say(f"{plan.base} is only in the engine; saving it to a temporary file")
        with held.saved() as image:
            return embedded.run(job, image, load)
    image = bases.open_base_image(plan, job.root, job.cache)
    if stays_local and engine is None:
        raise Unreachable(
            f"{absence}\nWithout one, give the image a place to go: "
            "PUSH=1 (--push), or OUTPUT=image.tar (--output)."
        )
    return embedded.run(job, image, load)
