"""Fetch a target's model and draft into the cache that `run` mounts."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from vllm_images.catalog.mounts import Mount
from vllm_images.deploy.service import RunOptions
from vllm_images.deploy.trust import require_trust
from vllm_images.errors import BadInput, Failure, Unreachable, shown
from vllm_images.models.checkpoints import Elsewhere, OnHub, RequiredCheckpoint, Role, ServerView
from vllm_images.models.download_plan import DownloadPlan, amount, plan_download, require_free_space
from vllm_images.models.hub_settings import HubSettings
from vllm_images.models.presence import damaged_shard, lacking_shard, whole_copy
from vllm_images.progress import Reporter
from vllm_images.running.runnable import Runnable
from vllm_images.workspace import Workspace

State = Literal["fetched", "present", "missing", "manual", "unchecked"]
_TIMEOUT_S = 30


@dataclass(frozen=True)
class Checkpoint:
    role: Role
    name: str
    revision: str | None
    state: State
    path: str | None = None  # on this machine
    commit: str | None = None
    bytes: int | None = None
    missing_bytes: int | None = None  # when the command began
    reason: str | None = None
    command: str | None = None


@dataclass(frozen=True)
class Downloaded:
    target: str
    profile: str | None
    cache: str
    checkpoints: list[Checkpoint]

    @property
    def ok(self) -> bool:
        """Tell whether nothing is left for the user to fetch in another way."""
        return all(each.state != "manual" for each in self.checkpoints)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"ok": self.ok}


def download(
    workspace: Workspace,
    target: str,
    *,
    profile: str | None = None,
    model_cache: Path | None = None,
    arguments: Sequence[str] | None = None,
    env: Sequence[str] | None = None,
    mounts: Sequence[str] | None = None,
    dry_run: bool = False,
    trust: bool | Callable[[str], bool] = False,
) -> Downloaded:
    """Fetch what `run` with the same options would load. It needs no engine and no accelerator."""
    runnable = Runnable.open(workspace, target, "download")
    options = RunOptions(profile=profile, model_cache=model_cache, arguments=arguments, trust=trust)
    plan, service = runnable.launch, runnable.service(options | {"env": env, "mounts": mounts})
    if (view := service.server_view) is None:
        raise BadInput(
            f"{plan.name} runs a command instead of `vllm serve`, so its model is not known"
        )
    hub = HubSettings.from_environment().at(view.env.get("HF_ENDPOINT"))
    own = replace(view, mounts=[*service.cache_mounts, *map(Mount.parse, mounts or ())])

    def obtain(wanted: list[RequiredCheckpoint]) -> list[Checkpoint]:
        places = [view.source(each) for each in wanted if view.source(each) != own.source(each)]
        asks = [f"files written to {each.cache}" for each in places if isinstance(each, OnHub)]
        # Its own hub could put any files under a real model's name.
        if hub.is_token_withheld and not any(e.startswith("HF_ENDPOINT=") for e in env or ()):
            asks.append(f"files from {hub.host}, in your model cache")
        if wanted and runnable.named and not dry_run:
            require_trust(replace(service, asks=list(dict.fromkeys(asks))), options)
        return _obtain(view, hub, wanted, dry_run, workspace.reporter)

    found = obtain(checkpoints := view.checkpoints())
    folders = [(Path(each.path), each.role) for each in found if each.path]
    named = (checkpoint for folder, role in folders for checkpoint in view.named_in(folder, role))
    further = [checkpoint for checkpoint in dict.fromkeys(named) if checkpoint not in checkpoints]
    found += obtain(further)
    return Downloaded(plan.name, service.profile, service.cache_folder, found)


def _obtain(
    view: ServerView,
    hub: HubSettings,
    checkpoints: list[RequiredCheckpoint],
    dry_run: bool,
    reporter: Reporter,
) -> list[Checkpoint]:
    """Ask about every checkpoint first, so that a gated draft is not met hours later."""
    found, plans = [], []
    for checkpoint in checkpoints:
        source = view.source(checkpoint)
        if isinstance(source, OnHub) and not hub.is_offline:
            if (plan := plan_download(hub, checkpoint, source.cache, _TIMEOUT_S)).files:
                plans.append(plan)
                found.append(_planned(plan))
        elif not checkpoint.is_optional or whole_copy(checkpoint, source):
            found.append(_on_disk(checkpoint, source))
    if dry_run or not plans:
        require_free_space(plans)
        return found
    _fetch_all(hub, plans, reporter)
    return [replace(each, state="fetched") if each.state == "missing" else each for each in found]


def _fetch_all(hub: HubSettings, plans: list[DownloadPlan], reporter: Reporter) -> None:
    from vllm_images.models import transfer  # a dry run does without huggingface_hub

    for plan in plans:
        transfer.sweep(plan)
    require_free_space(plans)
    for plan in plans:
        if size := sum(plan.missing().values()):
            reporter.say(
                f"fetching {amount(size)} of {plan.checkpoint.name} into {shown(plan.cache)}"
            )
        transfer.fetch(hub, plan, reporter)
        checkpoint = plan.checkpoint
        folder = plan.snapshot / (checkpoint.key.subfolder or "")
        if checkpoint.load_format and (shard := lacking_shard(folder, checkpoint)):
            raise Failure(
                f"{checkpoint.name} on {hub.host} lacks {shard}; an earlier copy in the cache, "
                "if there is one, stays in use"
            )
    for plan in plans:  # last, so that an older whole copy serves until the new one is whole
        transfer.point_at(plan)


def _planned(plan: DownloadPlan) -> Checkpoint:
    checkpoint = plan.checkpoint
    return Checkpoint(
        checkpoint.role,
        checkpoint.name,
        checkpoint.key.revision,
        "missing" if plan.unlinked() else "present",
        path=str(plan.snapshot / (checkpoint.key.subfolder or "")),
        commit=plan.commit,
        bytes=sum(each.size for each in plan.files),
        missing_bytes=sum(plan.missing().values()),
    )


def _on_disk(checkpoint: RequiredCheckpoint, source: OnHub | Elsewhere) -> Checkpoint:
    known = (checkpoint.role, checkpoint.name, checkpoint.key.revision)
    if folder := whole_copy(checkpoint, source):
        is_newer = isinstance(source, Elsewhere) and folder in source.other_folders
        reason = f"in {folder}, where only a base with modelscope 1.38 or later looks"
        return Checkpoint(*known, "present", str(folder), reason=reason if is_newer else None)
    if isinstance(source, OnHub):
        raise Unreachable(
            f"{shown(source.cache)} does not have all of {checkpoint.name}, and HF_HUB_OFFLINE "
            "is set; unset it, or copy the model's folder there from another cache"
        )
    if source.folder and (damage := damaged_shard(source.folder, checkpoint)):
        raise Failure(f"{shown(source.folder)} holds {damage}")
    state: State = "manual" if source.command else "unchecked"
    return Checkpoint(*known, state, reason=source.cause, command=source.command)
