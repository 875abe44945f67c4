"""Check a set-up by starting it. A refusal counts only if a stock model gets further."""

import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any, NamedTuple

from ...accelerators import ACCELERATORS, CHIPS, CPU, CUDA, UNKNOWN, Chip
from . import device, imports, meta
from .attempt import REMOTE_CONFIG, Attempt, SetUp, in_child, start, unset
from .blame import DEVICE, HOST, OTHER_FILES, NotTried
from .request import CACHE, CONFIG, DRAFT, MODEL, STAGES, STOCK, Request, named_models, stages

_OF_THE_MODEL = ("trust-remote-code", "hf-overrides", "language-model-only")
_MOST_SUSPECTS = 2  # each costs a start
_STOCK_DRAFT = {"method": "eagle3", "model": "org/draft", "num_speculative_tokens": 2}


class Outcome(NamedTuple):
    name: str
    ok: bool | None  # None where it was not tried
    detail: str
    memory: dict[str, int | None] | None = None  # with the last stage


def dry_start(
    image: dict[str, Any], request: Request, make_parser: Callable[[], Any]
) -> list[Outcome]:
    set_up = SetUp(image["model"], image["flags"] | request["added_flags"], request)

    def whole(attempt: Attempt) -> None:
        if named_models(image["model"], image["flags"]) != request["models"]:
            raise NotTried("the image has another model or draft than the recipe; build it again")
        vars(attempt).update(vars(judged(set_up, prepare(request, make_parser))))
        attempt.is_judged = True

    def control(_: Attempt) -> None:
        unset(request["variables"])
        prepare(request, make_parser)

    found = in_child(whole, request)
    if found.is_refused and not found.is_judged:  # vLLM refused as it was imported
        found = _controlled(found, in_child(control, request))
    return outcomes(found, set_up)


def prepare(request: Request, make_parser: Callable[[], Any]) -> Any:
    """Import vLLM as on the chip, and return its parser."""
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_USE_MODELSCOPE="false", VLLM_HOST_IP="127.0.0.1")
    os.environ.update(VLLM_NO_USAGE_STATS="1", GLOO_SOCKET_IFNAME="lo")
    kind = ACCELERATORS.get(request["accelerator"] or "", UNKNOWN)
    if kind.plugin or entry_points(group="vllm.platform_plugins"):
        raise NotTried("its platform comes from a plugin, which needs a real GPU or NPU")
    imports.watch()
    if chip := _chip(request):
        device.pose_as(chip, request["devices"], Path(tempfile.mkdtemp()))
        meta.idle_streams()
    registry = import_module("vllm.model_executor.models.registry")
    # Another process would know nothing of the chip, and take as long again to start.
    vars(registry)["_run_in_subprocess"] = lambda inspect: inspect()
    # The registry only logs why a class did not import, and that decides who is to blame.
    registry.logger.exception = _raise_again
    platform = import_module("vllm.platforms").current_platform
    if chip and not getattr(platform, f"is_{chip.kind}")():
        raise NotTried(f"the image's vLLM does not detect the platform {chip.kind}")
    parser = make_parser()
    import_module("vllm.v1.worker.gpu_worker")  # once for all the starts
    if platform.is_cpu():
        device.pose_as_roomy_host()
    return parser


def _chip(request: Request) -> Chip | None:
    """Where the recipe names none, any chip of the image's vendor shows what they all refuse."""
    if request["chip"]:
        return CHIPS[request["chip"]]
    own = "rocm" if import_module("torch").version.hip else CUDA.kind
    kind = request["accelerator"] or (CPU.kind if CPU.kind in version("vllm") else own)
    return next((each for each in CHIPS.values() if each.kind == kind), None)


def judged(set_up: SetUp, parser: Any) -> Attempt:
    def tried(one: SetUp, until: str = CACHE) -> Attempt:
        return in_child(partial(start, one, parser, until), one.request)

    found = tried(set_up)
    if OTHER_FILES in found.excuse and found.is_multimodal:
        text_only = set_up._replace(flags=set_up.flags | {"language-model-only": True})
        if MODEL in (again := tried(text_only)).passed:
            again.passed[MODEL] += "; its encoders were left out, as they need a processor"
            found, set_up = again, text_only
    if found.excuse == REMOTE_CONFIG and "auto_map" not in (set_up.request["draft"] or {}):
        # If the model can be made without that code, the cause is in the flags.
        kept = {name: value for name, value in set_up.flags.items() if name in _OF_THE_MODEL}
        if found.stage != DRAFT and MODEL in tried(set_up._replace(flags=kept), MODEL).passed:
            found.excuse = ""
    if not found.is_refused:
        return found
    found = _controlled(found, tried(_stock(set_up, found.stage), found.stage))
    for flag in _suspects(set_up, found.error) if found.is_refused else ():
        rest = {name: value for name, value in set_up.flags.items() if name != flag}
        without = tried(set_up._replace(flags=rest), found.stage)
        if found.stage in without.passed and not without.is_refused:
            found.error += f" (this passes without --{flag})"
            break
    return found


def _stock(set_up: SetUp, stage: str) -> SetUp:
    has_draft = stage not in (CONFIG, MODEL, CACHE)
    request = set_up.request.copy()
    request.update({"config": STOCK, "draft": STOCK if has_draft else None, "draft_lack": ""})
    request["bounds_cache"] = False
    flags = {"speculative-config": _STOCK_DRAFT} if has_draft else {}
    return SetUp("org/stock", flags, request, request["variables"])


def _controlled(found: Attempt, control: Attempt) -> Attempt:
    is_planned = found.stage == CACHE and CACHE in control.passed and not control.is_refused
    if control.error and not (is_planned or found.is_in_a_patch):
        found.excuse = (
            "even a stock model with no flags fails in this dry start, so the recipe is not "
            f"the cause: {control.error}"
        )
    return found


def _suspects(set_up: SetUp, error: str) -> list[str]:
    """Return the flags whose value or name the error has."""
    words = re.sub(r"[\W_]+", " ", error.lower())

    def is_named(text: object) -> bool:
        own = re.sub(r"[\W_]+", " ", str(text).lower())
        return len(own) > 3 and own not in ("true", "false") and own in words

    by_value = [name for name, value in set_up.flags.items() if is_named(value)]
    return list(dict.fromkeys([*by_value, *filter(is_named, set_up.flags)]))[:_MOST_SUSPECTS]


def outcomes(found: Attempt, set_up: SetUp) -> list[Outcome]:
    def outcome(name: str) -> Outcome:
        if name == found.stage and found.is_refused:
            return Outcome(name, False, found.error)
        if name == CACHE and name in found.passed and found.excuse in (DEVICE, HOST):
            return Outcome(name, True, f"{found.passed[name]}; not allocated, as {found.excuse}")
        if name == found.stage and found.error:
            return Outcome(name, None, found.reason)
        if (lack := set_up.request["draft_lack"]) and name not in (MODEL, CACHE):
            return Outcome(name, None, lack)
        if name in found.passed:
            return Outcome(name, True, found.passed[name])
        return Outcome(name, None, f"the start ended at its {found.stage} stage")

    is_met = {*stages(set_up.flags), *found.passed, found.stage}
    *earlier, last = (outcome(name) for name in STAGES if name in is_met)
    return [*earlier, last._replace(memory=found.memory or None)]


def _raise_again(*_: object) -> None:
    raise
