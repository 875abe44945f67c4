"""Ask a built image itself whether it is sound."""

import dataclasses
import socket
from collections.abc import Sequence
from typing import Any, Unpack

from vllm_images.catalog.accelerator import accelerator, chip_of, memory_of
from vllm_images.catalog.recipes import Recipe
from vllm_images.containers.image import LocalImage
from vllm_images.containers.probe import (
    Finding,
    Untried,
    probe_dry_start,
    probe_with_chat,
    without_driver,
)
from vllm_images.deploy.service import RunOptions
from vllm_images.errors import BadInput, visible
from vllm_images.measuring.figures import Figures
from vllm_images.measuring.workload import Workload
from vllm_images.memory.estimate import Memory, estimate
from vllm_images.models.config_file import needed
from vllm_images.models.facts import Served
from vllm_images.models.places import draft_place, model_place
from vllm_images.plan.model import Launch
from vllm_images.running.chat import chat_request
from vllm_images.running.download_notice import announce_download
from vllm_images.running.host import require_profile
from vllm_images.running.runnable import Runnable
from vllm_images.running.serving import secrets_by_name, try_server
from vllm_images.runtime import LOADING_SECONDS
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.runtime.patching.model import Record
from vllm_images.sources.image import image_record
from vllm_images.verifier.dry.request import Request, named_models, stages
from vllm_images.workspace import Workspace


@dataclasses.dataclass(frozen=True)
class Verified:
    target: str
    image: str
    checks: list[Finding]
    not_tried: list[Untried] = dataclasses.field(default_factory=list)
    profile: str | None = None
    figures: Figures | None = None
    memory: Memory | None = None  # of one rank

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.checks)

    def lines(self) -> list[str]:
        done = []
        for each in self.checks:
            done.append(f"{'ok  ' if each.ok else 'FAIL'} {each.name}: {each.detail}")
            done += [f"warn {each.name}: {text}" for text in each.warnings or ()]
        untried = (f"--   {name}: not tried: {reason}" for name, reason in self.not_tried)
        return list(map(visible, (*done, *untried)))

    def as_json(self) -> dict[str, Any]:
        checks = [each._asdict().items() for each in self.checks]
        return {
            "target": self.target,
            "image": self.image,
            "ok": self.ok,
            "checks": [{key: v for key, v in each if v is not None} for each in checks],
            "not_tried": [each._asdict() for each in self.not_tried],
            "profile": self.profile,
            "figures": self.figures and dataclasses.asdict(self.figures),
            "memory": self.memory and self.memory.as_json(),
        }


def verify(
    workspace: Workspace,
    target: str,
    *,
    serve: bool = False,
    timeout: int = LOADING_SECONDS,
    workload: Workload | None = None,
    chat_profiles: bool = True,
    **options: Unpack[RunOptions],
) -> Verified:
    """Test the image's patches, plugins, command, chat and dry start, or serve and measure it.

    With `chat_profiles` and no profile chosen, `chat` is also tried for each one that changes it.
    """
    runnable = Runnable.open(workspace, target)
    plan, reporter = runnable.launch, workspace.reporter
    if serve and plan.recipe.values.command:
        raise BadInput(f"{plan.name} runs a command, not a server; leave out --serve")
    if options.get("arguments") and not serve:
        raise BadInput(
            "flags after -- are for the server, which `verify` starts only with --serve; add "
            "--serve"
        )
    if workload and not serve:
        raise BadInput("the options for measuring need a running server; add --serve")
    options, secrets = secrets_by_name(options)
    arguments = options.get("arguments") or []
    service = runnable.service(options)
    options["profile"], shares_ports = service.profile, serve and service.network == "host"
    if shares_ports and not any(each.startswith("--port") for each in arguments):
        # Or another server on the usual port could answer for this one.
        options["arguments"] = [*arguments, "--port", _free_port()]
    service, engine = runnable.service(options), workspace.require_engine()
    if serve:
        runnable.require_start(service, 0, options)
    name, image = runnable.image(options)
    reporter.say(f"verifying {name}")
    # An image knows only the patches that it was built with, which may not be the recipe's.
    record = image_record(name, image, workspace.cache, reporter)
    require_profile(service, image)
    held = {entry["digest"] for entry in record["patches"]} if record else set()
    if missing := ", ".join(
        each["name"] for each in plan.patches if patch_digest(each) not in held
    ):
        stale = Finding(
            "recipe",
            False,
            f"the image is out of date: it lacks the current version of the patch {missing}",
        )
        return Verified(plan.name, name, [stale], profile=service.profile)
    if serve:
        announce_download(service, engine, reporter)
        (checks, not_tried, figures), memory = try_server(
            service, image, secrets, workload or Workload(), timeout, reporter
        )
        return Verified(plan.name, name, checks, not_tried, service.profile, figures, memory)
    may_read = not runnable.named or options.get("trust") is True
    others = list(plan.recipe.profiles.values()) if chat_profiles and not service.profile else []
    chosen = plan.with_profile(service.profile)
    return verify_dry(workspace, chosen, name, image, record, may_read, others)


def verify_dry(
    workspace: Workspace,
    plan: Launch,
    name: str,
    image: LocalImage,
    record: Record | None,
    may_read: bool = True,
    chat_profiles: Sequence[Recipe] = (),
) -> Verified:
    """Run every test that needs no accelerator. The plan may be a profile's."""
    profile, patched = plan.recipe.profile, list(record["files"] if record else ())
    request = chat_request(workspace, plan.recipe, chat_profiles, may_read)
    usual, found = probe_with_chat(image, request.files, profile)
    (checks, skipped), (chats, no_chats) = without_driver(usual), request.results(found)
    tried, not_tried, memory = _dry_start(workspace, plan, image, checks, patched, may_read)
    checks, not_tried = checks + tried + chats, skipped + not_tried + no_chats
    return Verified(plan.name, name, checks, not_tried, profile, None, memory)


def _dry_start(
    workspace: Workspace,
    plan: Launch,
    image: LocalImage,
    checks: list[Finding],
    patched: list[str],
    may_read: bool,
) -> tuple[list[Finding], list[Untried], Memory | None]:
    if (server := plan.recipe.server) is None:
        return [], [], None
    names = stages(server.flags)
    if not any(each.name == "command" and each.ok for each in checks):
        return [], [Untried(name, "the command check did not pass") for name in names], None
    places = [
        find(plan.recipe, server, workspace.files.root) for find in (model_place, draft_place)
    ]
    if not may_read and (folder := next((e.folder for e in places if e and e.folder), None)):
        reason = (
            f"this check would give a published image the config.json in {folder}; pass --trust "
            "to allow that"
        )
        return [], [Untried(name, reason) for name in names], None
    served = workspace.served([plan.recipe])[plan.recipe.title]
    model, draft = served.model, served.draft
    if model.lack or model.config is None:
        reason = f"it needs the model's config.json ({model.cause})"
        return [], [Untried(name, reason) for name in names], None
    draft_lack = f"it needs the draft's config.json ({draft.cause})" if draft and draft.lack else ""
    run, chip = plan.recipe.values.run, chip_of(plan.recipe, plan.base)
    added = {"nnodes": run.nodes} if run.nodes > 1 and "nnodes" not in server.flags else {}
    needed = server.flags.ranks_per_node(1) or 1  # on one node, as a Ray cluster counts
    found = estimate(plan.recipe, served, None)
    is_stated = run.memory or not plan.recipe.inherits_chip
    request = Request(
        accelerator=accelerator(plan.recipe, plan.base).kind or None,
        chip=chip.name if chip else None,
        names_chip=bool(chip) and not plan.recipe.inherits_chip,
        devices=needed if server.flags.uses_ray else run.accelerators or needed,
        memory=memory_of(plan.recipe, plan.base),
        bounds_cache=bool(is_stated and found and (found.movable or not found.doubts)),
        movable=found.movable if found else 0,
        added_flags=added,
        variables=list(plan.env),
        patched=patched,
        is_all_in_config=model.is_quantised_apart is False,
        models=named_models(server.model, server.written),
        config=model.config,
        draft=draft.config if draft else None,
        draft_lack=draft_lack,
        doubt=_doubt(served, places[1] is not None),
    )
    workspace.reporter.say("trying a dry start, with no accelerator and no weights")
    tried, not_tried, figures = probe_dry_start(image, request, names, plan.recipe.profile)
    if figures and found and found.doubts:  # the meta device holds them as they are first made
        figures["weights"] = figures["kv_tokens"] = None
    return tried, not_tried, Memory(**figures) if figures else None


def _doubt(served: Served, may_have_draft: bool) -> str:
    """Say why vLLM might refuse these configs and still take the real checkpoint."""
    if may_have_draft and not served.draft:
        return "it may need a draft in a subfolder of the model"
    if served.model.is_quantised_apart:
        return "the checkpoint describes its quantisation in another file"
    left_out = [*served.model.left_out, *(served.draft.left_out if served.draft else ())]
    keys = ", ".join(needed(left_out))
    return f"it may need {keys}, which the lock leaves out until you run `lock`" if keys else ""


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
