"""Say that a server is about to download its weights, before it takes the accelerators."""

from contextlib import suppress

from vllm_images.containers.engine import Engine
from vllm_images.deploy.service import Service
from vllm_images.errors import Failure, shown
from vllm_images.models.checkpoints import Elsewhere, OnHub, RequiredCheckpoint, ServerView
from vllm_images.models.hub_settings import HubSettings, is_true
from vllm_images.models.presence import whole_copy
from vllm_images.net.threads import in_background
from vllm_images.progress import Remark, Reporter

ALLOWED_S = 2.0  # for the model and the draft together
WORTH_SAYING = 10**9
_LATE = "the Hugging Face Hub did not answer in time"


def announce_download(service: Service, engine: Engine, reporter: Reporter) -> None:
    """This never fails, and asks the hub nothing where the weights are on the disk."""
    with suppress(Failure, OSError):
        # A remote engine mounts its own machine's folders.
        if engine.is_local and (view := service.server_view):
            reporter.tell(_notes(view, service))


def _notes(view: ServerView, service: Service) -> list[Remark]:
    given = "\n".join(f"{place}/" for place in service.read_only_models or ())
    sources = {
        each: view.source(each)
        for each in view.checkpoints()
        if each.load_format and f"{each.key.name}/" not in given.replace("--", "/")
    }
    lacking = {each: source for each, source in sources.items() if not whole_copy(each, source)}
    notes = [
        Remark.note(
            f"vLLM will download {each.name} when it starts, unless the container has its own "
            f"copy. To fetch it first, run {source.command}"
        )
        for each, source in lacking.items()
        if isinstance(source, Elsewhere) and source.is_fetched_at_start and not each.is_optional
    ]
    on_hub = {each: source for each, source in lacking.items() if isinstance(source, OnHub)}
    # A draft that may not exist is no reason to ask the hub at every start.
    is_required = any(not each.is_optional for each in on_hub)
    return notes + (_hub_notes(view, service, on_hub) if is_required else [])


def _hub_notes(
    view: ServerView, service: Service, lacking: dict[RequiredCheckpoint, OnHub]
) -> list[Remark]:
    from vllm_images.models.download_plan import amount

    profile = f" --profile {service.profile}" if service.profile else ""
    advice = f"`vllm-images download {service.typed}{profile}`, with the same options, fetches"
    cache = shown(next(iter(lacking.values())).cache)
    required = [each for each in lacking if not each.is_optional]
    if is_true(view.env.get("HF_HUB_OFFLINE", "")):
        names = " and ".join(each.name for each in required)
        return [Remark.warning(f"{cache} lacks {names}, and the server is offline; {advice} that")]
    answers = _ask(HubSettings.from_environment().at(view.env.get("HF_ENDPOINT")), lacking)
    sizes = {each: size for each, size in answers.items() if isinstance(size, int) and size}
    parts = [f"{amount(size)} of {each.name}" for each, size in sizes.items()]
    unknown = [each for each in required if not isinstance(answers.get(each), int)]
    if not unknown and sum(sizes.values()) < WORTH_SAYING:
        return []
    parts += [f"{each.name} (size not known: {answers.get(each, _LATE)})" for each in unknown]
    return [
        Remark.note(
            f"vLLM will first download {' and '.join(parts)} into {cache}; {advice} that without "
            "keeping the GPUs idle"
        )
    ]


def _ask(
    hub: HubSettings, lacking: dict[RequiredCheckpoint, OnHub]
) -> dict[RequiredCheckpoint, int | str]:
    """Return the bytes that are missing of each, or why the hub did not tell."""
    if hub.is_offline:
        return dict.fromkeys(lacking, "HF_HUB_OFFLINE is set here")
    from vllm_images.models.download_plan import plan_download

    def ask(checkpoint: RequiredCheckpoint) -> int | str:
        try:
            plan = plan_download(hub, checkpoint, lacking[checkpoint].cache, ALLOWED_S + 1)
            return sum(plan.missing().values())
        except Exception as error:
            return str(error) if isinstance(error, Failure) else type(error).__name__

    answers = in_background(ask, lacking, len(lacking), ALLOWED_S)
    return {checkpoint: answers[checkpoint] for checkpoint in lacking if checkpoint in answers}
