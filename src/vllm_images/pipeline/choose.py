"""Choose the builder for a job. The Docker SDK loads only if it is needed."""

from typing import Literal

from vllm_images.builders.embedded import EmbeddedBuilder
from vllm_images.builders.protocol import Builder, Job
from vllm_images.errors import BadInput
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

Choice = Literal["auto", "docker", "embedded"]


def may_use_docker(workspace: Workspace, plan: Plan, choice: Choice) -> bool:
    """Tell whether the Docker builder can be chosen, and fail if it is needed but cannot."""
    steps = " and ".join(plan.needs_docker)
    needs = steps and f"{plan.name} needs Docker for {steps}"
    if choice == "embedded":
        if needs:
            raise BadInput(f"{needs}; build it with --builder docker")
        return False
    if choice == "docker" or needs:
        return bool(workspace.require_engine(needs))
    return bool(workspace.engine and workspace.engine.can_run(plan.platform))


def choose_builder(
    workspace: Workspace, job: Job, choice: Choice, with_docker: bool, network: str | None
) -> Builder:
    plan, base = job.plan, job.base.remote or job.base.local
    building = f"building {plan.name} for {plan.platform} with the"
    if with_docker:
        from vllm_images.builders.docker import DockerBuilder

        job.reporter.say(f"{building} docker builder")
        return DockerBuilder(job, workspace.require_engine(), network)
    if base and base.settings.get("OnBuild"):
        raise BadInput(f"{plan.base} has ONBUILD steps, which need --builder docker")
    reason = ""
    if choice == "auto":
        cannot_run = f"the engine cannot run {plan.platform}"
        reason = f": {cannot_run if workspace.engine else workspace.engine_or_absence}"
    job.reporter.say(f"{building} embedded builder{reason}")
    return EmbeddedBuilder(job)
