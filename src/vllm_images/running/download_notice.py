"""Say that a server is about to download its weights, before it takes the accelerators."""

import os
from contextlib import suppress

from vllm_images.catalog.process import Server
from vllm_images.containers.engine import Engine
from vllm_images.deploy.service import Service, may_be_program
from vllm_images.errors import BadInput, Failure, shown
from vllm_images.models.hub_settings import HubSettings
from vllm_images.models.needs import Container, Elsewhere, Need, OnHub
from vllm_images.models.presence import whole_copy
from vllm_images.net.threads import in_background
from vllm_images.plan.model import Plan
from vllm_images.progress import Reporter
from vllm_images.runtime.serving.argv import UsageError
from vllm_images.runtime.serving.overrides import Command

ALLOWED_S = 2.0  # for the model and the draft together
WORTH_SAYING = 10**9
_LATE = "the hub gave no answer in time"


def announce_download(plan: Plan, service: Service, engine: Engine, reporter: Reporter) -> None:
    """This never fails, and asks the hub nothing where the weights are on the disk."""
    with suppress(Failure, OSError):
        # A remote engine mounts its own machine's folders.
        if engine.is_local and (container := container_of(plan, service)):
            for note in _notes(container, service):
                reporter.say(note)


def _notes(container: Container, service: Service) -> list[str]:
    sources = {need: container.source(need) for need in container.needs() if need.load_format}
    lacking = {need: each for need, each in sources.items() if not whole_copy(need, each)}
    notes = [
        f"note: vLLM will download {need.name}, unless it has a copy that is not seen from here. "
        f"To fetch it first: {source.command}"
        for need, source in lacking.items()
        if isinstance(source, Elsewhere) and source.is_fetched_at_start and not need.is_optional
    ]
    on_hub = {need: each for need, each in lacking.items() if isinstance(each, OnHub)}
    # A draft that may not exist is no reason to ask the hub at every start.
    is_required = any(not need.is_optional for need in on_hub)
    return notes + (_hub_notes(container, service, on_hub) if is_required else [])


def _hub_notes(container: Container, service: Service, lacking: dict[Need, OnHub]) -> list[str]:
    from vllm_images.models.order import amount

    profile = f" --profile {service.profile}" if service.profile else ""
    advice = f"`vllm-images download {service.name}{profile}`, with the same options, fetches"
    cache = shown(next(iter(lacking.values())).cache)
    required = [need for need in lacking if not need.is_optional]
    if container.env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        names = " and ".join(need.name for need in required)
        return [f"warning: {cache} lacks {names}, and the server is offline; {advice} that"]
    answers = _ask(HubSettings.from_environment().at(container.env.get("HF_ENDPOINT")), lacking)
    sizes = {need: each for need, each in answers.items() if isinstance(each, int) and each}
    parts = [f"{amount(size)} of {need.name}" for need, size in sizes.items()]
    unknown = [need for need in required if not isinstance(answers.get(need), int)]
    if not unknown and sum(sizes.values()) < WORTH_SAYING:
        return []
    parts += [f"{need.name} (size not known: {answers.get(need, _LATE)})" for need in unknown]
    return [
        f"note: vLLM will first download {' and '.join(parts)} into {cache}; "
        f"{advice} that without holding the accelerators"
    ]


def _ask(hub: HubSettings, lacking: dict[Need, OnHub]) -> dict[Need, int | str]:
    """Return the bytes that are missing of each, or why the hub did not tell."""
    if hub.is_offline:
        return dict.fromkeys(lacking, "HF_HUB_OFFLINE is set here")
    from vllm_images.models.order import make_order

    def ask(need: Need) -> int | str:
        try:
            order = make_order(hub, need, lacking[need].cache, ALLOWED_S + 1)
            return sum(order.missing().values())
        except Exception as error:
            return str(error) if isinstance(error, Failure) else type(error).__name__

    answers = in_background(ask, lacking, len(lacking), ALLOWED_S)
    return {need: answers[need] for need in lacking if need in answers}


def container_of(plan: Plan, service: Service) -> Container | None:
    """Return None where no server would be started."""
    plan, words = plan.with_profile(service.profile), service.arguments
    server = plan.recipe.server
    if server is None or "--print-command" in words or may_be_program(words):
        return None
    while words[:1] in (["vllm"], ["serve"]):
        words = words[1:]
    try:
        command = Command(server.model, server.flags, words)
    except UsageError as error:
        raise BadInput(str(error)) from None
    passed = {name: os.environ[name] for name in service.passed if name in os.environ}
    return Container(
        Server(command.model or server.model, command.flags),
        plan.env | passed | service.env,
        service.all_mounts,
    )
