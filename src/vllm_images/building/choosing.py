"""Choose the builder for a job. The Docker SDK loads only if it is needed."""

from typing import Literal, get_args

from vllm_images.bases.job import Job
from vllm_images.building.builder import Builder
from vllm_images.building.embedded import EmbeddedBuilder
from vllm_images.building.publishing import Destination
from vllm_images.errors import BadInput
from vllm_images.plan.install import UNRESOLVED
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

Choice = Literal["auto", "docker", "embedded"]


def may_use_docker(workspace: Workspace, plan: Plan, choice: Choice) -> bool:
    """Tell whether the Docker builder can be chosen, and fail if it is needed but cannot."""
    if choice not in get_args(Choice):
        raise BadInput(
            f"there is no builder {choice!r}; choose one of {', '.join(get_args(Choice))}"
        )
    # An `install` that the lock has no entry for may yet be resolved.
    steps = " and ".join(each.text for each in plan.needs_docker if each != UNRESOLVED)
    needs = steps and f"{plan.name} needs Docker for {steps}"
    if choice == "embedded":
        if needs:
            raise BadInput(f"{needs}; build it with --builder docker")
        return False
    if choice == "docker" or needs:
        return bool(workspace.require_engine(needs))
    return bool(workspace.engine and workspace.engine.can_run(plan.platform))


def choose_builder(
    job: Job,
    destination: Destination,
    choice: Choice,
    with_docker: bool,
    network: str | None,
    builds: bool,
) -> tuple[Builder, str]:
    """Return the builder that was asked for, or else the faster one that can do it, and why."""
    plan, workspace = job.plan, destination.workspace
    engine = workspace.engine if with_docker and destination.needs_engine else None
    embedded = EmbeddedBuilder(job, engine)
    # A base that only the engine has would first have to be saved whole.
    is_faster = job.base.remote and not plan.needs_docker
    if with_docker and not (choice == "auto" and is_faster):
        return _docker(job, workspace, network), ""
    if with_docker and (obstacle := destination.obstacle()):
        return _docker(job, workspace, network), obstacle
    if builds and (obstacle := embedded.obstacle()):
        if not with_docker:
            is_unlocked = plan.install and not plan.pin
            advice = "; after `vllm-images lock`, `matrix` chooses that" if is_unlocked else ""
            raise BadInput(f"{obstacle}, so it needs --builder docker{advice}")
        return _docker(job, workspace, network), obstacle
    reason = ""
    if choice == "auto":
        cannot = (
            f"the Docker engine cannot run {plan.platform} images"
            if workspace.engine
            else workspace.engine_or_absence
        )
        reason = "it is the faster one here" if with_docker else str(cannot)
    return embedded, reason


def _docker(job: Job, workspace: Workspace, network: str | None) -> Builder:
    from vllm_images.building.docker import DockerBuilder

    return DockerBuilder(job, workspace.require_engine(), network)
