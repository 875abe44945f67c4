"""Find what would fail only once the model loads: a class that is missing, or lacks an ability."""

import re
from collections.abc import Callable, Iterator, Mapping

from vllm_images.catalog.flag_view import Flags
from vllm_images.check.evaluation import Class
from vllm_images.check.model import architectures
from vllm_images.check.model.controls import STOCK_ARCHITECTURE
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.start import FollowedStart
from vllm_images.check.model.world import VllmWorld
from vllm_images.check.problems import DRAFT, ERROR, MODEL, UNCHECKED, WARNING, Problem
from vllm_images.models.mtp import declares_mtp
from vllm_images.runtime.serving.argv import SPECULATIVE
from vllm_images.verifier.dry.request import WITH_HIDDEN_STATES

_METHOD = f"--{SPECULATIVE}.method"
Ask = Callable[[Class], bool | None]


def lacking_abilities(world: VllmWorld, set_up: SetUp, start: FollowedStart) -> Iterator[Problem]:
    """Yield a problem for each ability that the settings need and the model's class may lack."""
    machine = world.begin(set_up)
    needs = list(_needs(world, set_up, start))
    if not needs or set_up.configs()[set_up.model] is None:  # which is reported already
        return
    name = architectures.own_architecture(machine, set_up)
    cls = architectures.model_class(machine, name) if name else None
    for subject, ability, ask in needs:
        answer = ask(cls) if cls else None
        if answer is False:  # which counts only if a class that has every ability is seen to
            stock = architectures.model_class(machine, STOCK_ARCHITECTURE)
            answer = False if stock and ask(stock) else None
        if cls and answer is False:
            where = f"{cls.name} in {cls.frame.module.path}"
            yield Problem(
                ERROR,
                subject,
                f"Model does not support {ability}: {where} lacks it",
                "missing-ability",
            )
        elif answer is None:
            model = next(iter(set_up.architectures), set_up.model)
            yield Problem(
                UNCHECKED,
                subject,
                f"cannot tell whether {model} supports {ability}",
                "missing-ability",
            )


def _needs(world: VllmWorld, set_up: SetUp, start: FollowedStart) -> Iterator[tuple[str, str, Ask]]:
    machine, flags = world.machine, set_up.flags
    if _reads_hidden_states(set_up, start):
        uses_v2 = start.facts.get("use_v2_model_runner")
        if uses_v2 is None:
            uses_v2 = machine.find("vllm.envs", "VLLM_USE_V2_MODEL_RUNNER")
        runner = uses_v2 if isinstance(uses_v2, bool) else None
        yield _METHOD, "EAGLE3 interface", lambda c: architectures.takes_eagle3(world, c, runner)
    if flags.get("pipeline-parallel-size", 1) != 1:
        subject = "--pipeline-parallel-size"
        yield subject, "pipeline parallelism", lambda c: architectures.supports(machine, "pp", c)
    if flags.get("enable-lora") is True:
        yield "--enable-lora", "LoRA", architectures.takes_lora


def _reads_hidden_states(set_up: SetUp, start: FollowedStart) -> bool:
    if "uses_aux_hidden_states" in start.facts:
        return start.facts["uses_aux_hidden_states"] is True
    draft = set_up.served.draft and set_up.served.draft.config
    options = (draft or {}).get("eagle_config")
    if isinstance(options, dict) and options.get("use_aux_hidden_state") is False:
        return False
    return start.facts.get("method", set_up.speculation.get("method")) in WITH_HIDDEN_STATES


def missing_layers(world: VllmWorld, set_up: SetUp) -> Iterator[Problem]:
    """Find `mtp` on a model that has no layers for it."""
    facts, speculation = set_up.served.model, set_up.speculation
    is_own = (
        speculation.get("model", set_up.model) == set_up.model and "subfolder" not in speculation
    )
    if not (is_own and str(speculation.get("method")).endswith("mtp")):
        return
    if facts.files.has_mtp_layers is False and not Flags(set_up.flags).has_dummy_weights:
        cause = f"{facts.name} declares MTP layers, but its checkpoint has no weights for them"
        yield Problem(ERROR, _METHOD, f"{cause}; use another speculative method", "missing-draft")
    if not facts.config or facts.is_stated or declares_mtp(set_up.config):
        return
    # For some types and architectures, vLLM knows of such layers by itself.
    known = world.symbols.source("vllm.config.speculative")[1] or b""
    names = [set_up.config.get("model_type"), *set_up.architectures]
    if not any(f'"{name}"'.encode(errors="replace") in known for name in names):
        cause = f"the config.json of {facts.name} names no MTP layers, so there may be none to load"
        yield Problem(WARNING, _METHOD, cause, "missing-draft")


def unregistered(
    world: VllmWorld, set_up: SetUp, start: FollowedStart
) -> Iterator[tuple[str, str]]:
    """Yield the subject and the name of each architecture that vLLM has no class for."""
    known = architectures.registered(world.begin(set_up)) or {}
    if STOCK_ARCHITECTURE not in known or set_up.flags.get("model-impl", "auto") not in (
        "auto",
        "vllm",
    ):
        return
    own = set_up.architectures
    if own and not any(_is_served(each, known) for each in own):
        yield MODEL, own[0]
    for name in start.unregistered:
        if name not in own and not _is_served(name, known):
            yield DRAFT, name


def _is_served(name: str, known: Mapping[object, object]) -> bool:
    """vLLM adapts a model for generation to embed or classify, going by its name's ending."""
    stem = re.sub(r"(For(Sequence|Token)Classification|(Embedding|Reward)?Model)$", "", name)
    return name in known or (stem != name and f"{stem}ForCausalLM" in known)
