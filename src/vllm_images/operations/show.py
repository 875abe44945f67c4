"""Resolve a target, or read an image's account of itself."""

from dataclasses import dataclass, field, fields
from typing import Any

from vllm_images.catalog.project import names_image
from vllm_images.memory.estimate import Memory, estimate
from vllm_images.plan.about import NO_PROFILE
from vllm_images.plan.image_config import ENTRYPOINT, stamped
from vllm_images.plan.model import Launch
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class Shown:
    plan: Launch  # as the profile leaves it
    profiles: list[str]
    memory: Memory | None
    memory_line: str
    of_image: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        plan, leaves = self.plan, self.plan.recipe.origin.leaves()
        return plan.recipe.summary() | {
            "env": plan.env,
            "command": plan.command,
            "plan": plan.hash,
            "values": [{"key": k, "value": n.plain(), "from": str(n.where)} for k, n in leaves],
            "memory": self.memory and self.memory.as_json(),
            "profile": plan.recipe.profile,
            "profiles": self.profiles,
            **self.of_image,
        }


def show(
    workspace: Workspace, target: str, *, profile: str | None = None, published: bool = False
) -> Shown:
    """Return a target's or an image's values, its command, and one rank's memory."""
    if not names_image(target):
        return _estimated(workspace, workspace.plan(target), profile, {})
    from vllm_images.running.named import open_named  # a target needs no engine and no registry
    from vllm_images.running.runnable import Runnable

    named = open_named(workspace, target, published)
    whole, recorded = named.recorded.launch, named.recorded
    service = Runnable(workspace, named).service({"profile": profile})
    facts = {
        "image": target,
        **stamped(named.image.labels),
        "run": service.run.model_dump(),
        "patches": list(recorded.patches),
        "asks": list(service.asks),
        "not_recorded": recorded.lacks,
    }
    if named.entrypoint != ENTRYPOINT:
        facts |= {"entrypoint": named.entrypoint, "command": named.entrypoint}
    if not (figures := recorded.memory.get(service.profile or NO_PROFILE)):
        return _estimated(workspace, whole, service.profile, facts)
    memory = Memory(**{each.name: figures.get(each.name) for each in fields(Memory)})
    plan = whole.with_profile(service.profile)
    return Shown(plan, list(whole.recipe.profiles), memory, memory.line(), facts)


def _estimated(
    workspace: Workspace, whole: Launch, profile: str | None, of_image: dict[str, Any]
) -> Shown:
    plan, served = whole.with_profile(profile), workspace.served([whole.recipe])
    found = estimate(plan.recipe, served[plan.recipe.title], None) if served else None
    memory, line = (found.memory, found.line()) if found else (None, "")
    return Shown(plan, list(whole.recipe.profiles), memory, line, of_image)
