"""Fetch a target's model and draft into the cache that `run` mounts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from vllm_images.deploy.service import RunOptions, make_service
from vllm_images.errors import BadInput, Failure, Unreachable, shown
from vllm_images.models.hub_settings import HubSettings
from vllm_images.models.needs import Elsewhere, Need, OnHub, Role, ServerView
from vllm_images.models.order import Order, amount, make_order, require_room
from vllm_images.models.presence import lacking_shard, whole_copy
from vllm_images.progress import Reporter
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
) -> Downloaded:
    """Fetch what `run` with the same options would load. It needs no engine and no accelerator."""
    plan = workspace.plan(target)
    options = RunOptions(profile=profile, model_cache=model_cache, arguments=arguments)
    service = make_service(plan, workspace.repository, options | {"env": env, "mounts": mounts})
    if (view := service.server_view) is None:
        raise BadInput(
            f"{plan.name} would start a command, not a server, so its model is not known"
        )
    hub = HubSettings.from_environment().at(view.env.get("HF_ENDPOINT"))
    needs = view.needs()
    found = _obtain(view, hub, needs, dry_run, workspace.reporter)
    folders = [(Path(each.path), each.role) for each in found if each.path]
    named = (need for folder, role in folders for need in view.named_in(folder, role))
    further = [need for need in dict.fromkeys(named) if need not in needs]
    found += _obtain(view, hub, further, dry_run, workspace.reporter)
    return Downloaded(plan.name, service.profile, service.cache_folder, found)


def _obtain(
    view: ServerView, hub: HubSettings, needs: list[Need], dry_run: bool, reporter: Reporter
) -> list[Checkpoint]:
    """Ask about every checkpoint first, so that a gated draft is not met hours later."""
    found, orders = [], []
    for need in needs:
        source = view.source(need)
        if isinstance(source, OnHub) and not hub.is_offline:
            if (order := make_order(hub, need, source.cache, _TIMEOUT_S)).files:
                orders.append(order)
                found.append(_ordered(order))
        elif not need.is_optional or whole_copy(need, source):
            found.append(_on_disk(need, source))
    if dry_run or not orders:
        require_room(orders)
        return found
    _fetch_all(hub, orders, reporter)
    return [replace(each, state="fetched") if each.state == "missing" else each for each in found]


def _fetch_all(hub: HubSettings, orders: list[Order], reporter: Reporter) -> None:
    from vllm_images.models import transfer  # a dry run does without huggingface_hub

    for order in orders:
        transfer.sweep(order)
    require_room(orders)
    for order in orders:
        if size := sum(order.missing().values()):
            reporter.say(f"fetching {amount(size)} of {order.need.name} into {shown(order.cache)}")
        transfer.fetch(hub, order, reporter)
        need = order.need
        folder = order.snapshot / (need.key.subfolder or "")
        if need.load_format and (shard := lacking_shard(folder, need)):
            raise Failure(f"{need.name} on {hub.host} lacks {shard}; an earlier copy still serves")
    for order in orders:  # last, so that an older whole copy serves until the new one is whole
        transfer.point_at(order)


def _ordered(order: Order) -> Checkpoint:
    need = order.need
    return Checkpoint(
        need.role,
        need.name,
        need.key.revision,
        "missing" if order.unlinked() else "present",
        path=str(order.snapshot / (need.key.subfolder or "")),
        commit=order.commit,
        bytes=sum(each.size for each in order.files),
        missing_bytes=sum(order.missing().values()),
    )


def _on_disk(need: Need, source: OnHub | Elsewhere) -> Checkpoint:
    known = (need.role, need.name, need.key.revision)
    if folder := whole_copy(need, source):
        is_newer = isinstance(source, Elsewhere) and folder in source.other_folders
        reason = f"in {folder}, where only a base with modelscope 1.38 or later looks"
        return Checkpoint(*known, "present", str(folder), reason=reason if is_newer else None)
    if isinstance(source, OnHub):
        raise Unreachable(
            f"{shown(source.cache)} does not hold all of {need.name}, and HF_HUB_OFFLINE is set"
        )
    state: State = "manual" if source.command else "unchecked"
    return Checkpoint(*known, state, reason=source.cause, command=source.command)
