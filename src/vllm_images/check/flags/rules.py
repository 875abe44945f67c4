"""Find the settings that are wrong on any vLLM."""

import re
from collections.abc import Iterator, Mapping

from vllm_images.accelerators import Accelerator
from vllm_images.catalog.accelerator import (
    chip_of,
    foreign_setting,
)
from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.recipe_schema import Run
from vllm_images.catalog.recipes import Recipe
from vllm_images.check.problems import ERROR, OUR_RULE, WARNING, Code, Problem
from vllm_images.runtime.serving.argv import SPECULATIVE

_NEED_A_DRAFT = ("eagle", "eagle3", "dflash", "draft_model", "medusa", "mlp_speculator")


def broken_rules(flags: Flags, run: Run, has_draft: bool) -> Iterator[Problem]:
    yield from _speculation(flags, has_draft)
    yield from _too_few_accelerators(flags, run)
    yield from _graphs(flags)
    if flags.get("enable-auto-tool-choice") is True and "tool-call-parser" not in flags:
        yield Problem(ERROR, "--enable-auto-tool-choice", "needs --tool-call-parser", "bad-value")


def unexpanded(env: Mapping[str, str]) -> Iterator[Problem]:
    for name, value in env.items():
        if re.search(rf"\$\{{?{name}\b", value):
            advice = "write the whole value, or extend it in a serve.source script"
            yield Problem(
                WARNING,
                name,
                f"${name} is not expanded, as values are plain text; {advice}",
                "variable",
            )


def host_doubts(recipe: Recipe, base: str, platform: str) -> Iterator[Problem]:
    run, chip = recipe.values.run, chip_of(recipe, base)
    if foreign := foreign_setting(recipe):
        yield Problem(ERROR, *foreign, "host-setting")
    if chip and chip.platform not in ("", platform) and not recipe.inherits_chip:
        cause = (
            f"{chip.name} needs an image for {chip.platform}, but the recipe's `platform` is "
            f"{platform}; change that"
        )
        yield Problem(WARNING, "run.chip", cause, "host-setting")
    if run.accelerators == 0 and run.gpus:
        cause = (
            "`run.accelerators` is 0, but this still asks for all NVIDIA GPUs; remove one of them"
        )
        yield Problem(WARNING, "run.gpus", cause, "host-setting")
    uses_rdma = run.nodes > 1 and any(each.startswith("/dev/infiniband") for each in run.devices)
    if uses_rdma and "memlock" not in run.ulimits and "IPC_LOCK" not in "".join(run.cap_add):
        cause = (
            "RDMA pins more memory than a container may by default; "
            "add `ulimits: {memlock: -1}` under `run`"
        )
        yield Problem(WARNING, "run.devices", cause, "host-setting")


def too_few_visible(
    flags: Flags, run: Run, env: Mapping[str, str], kind: Accelerator
) -> Iterator[Problem]:
    for name in (each for each in kind.visible if env.get(each) and each not in run.host_env):
        seen = run.model_copy(update={"accelerators": len(env[name].strip(",").split(","))})
        for problem in _too_few_accelerators(flags, seen, name):
            yield problem._replace(subject=name)


def _too_few_accelerators(flags: Flags, run: Run, giver: str = "`run`") -> Iterator[Problem]:
    nodes = flags.nodes(run.nodes)
    if not run.accelerators or flags.get("distributed-executor-backend") == "ray":
        return  # Ray's cluster may be larger
    is_ranked = "data-parallel-rank" in flags or "data-parallel-size-local" in flags
    if flags.get("data-parallel-backend") == "ray" or (nodes > 1 and is_ranked):
        flags = Flags({name: each for name, each in flags.items() if "data-parallel" not in name})
    if (flags.ranks_per_node(nodes) or 0) > run.accelerators:
        sizes, available = flags.parallel_sizes(nodes), run.accelerators * nodes
        product = " x ".join(f"{name} {size}" for name, size in sizes.items())
        needed = flags.world_size(nodes)
        message = (
            f"{product} needs {needed} accelerators, but {giver} gives {available}; make the two "
            "agree"
        )
        yield Problem(ERROR, f"--{next(iter(sizes))}", message, "too-few-accelerators")


def _graphs(flags: Flags) -> Iterator[Problem]:
    """A decoding step has a token for each sequence, and one more for each token of its draft."""
    tokens = flags.speculation.get("num_speculative_tokens")
    sequences, compilation = flags.get("max-num-seqs"), flags.get("compilation-config")
    if type(tokens) is not int or type(sequences) is not int or flags.get("enforce-eager"):
        return
    for key in ("max_cudagraph_capture_size", "cudagraph_capture_sizes"):
        given = {f"--{key.replace('_', '-')}": flags.get(key.replace("_", "-"))}
        if isinstance(compilation, dict):
            given[f"--compilation-config.{key}"] = compilation.get(key)
        for subject, value in given.items():
            sizes = value if isinstance(value, list) else [value]
            largest = max((each for each in sizes if type(each) is int), default=0)
            if 0 < largest < (needed := sequences * (tokens + 1)):
                cause = (
                    f"{sequences} sequences with {tokens} draft tokens need a CUDA graph capture "
                    f"size of {needed}"
                )
                yield Problem(
                    WARNING,
                    subject,
                    f"{cause}; a batch larger than {largest} runs without a CUDA graph, which "
                    "is slower",
                    "graph-size",
                )


def _speculation(flags: Flags, has_draft: bool) -> Iterator[Problem]:
    def problem(code: Code, key: str, message: str) -> Problem:
        return Problem(ERROR, f"--{SPECULATIVE}.{key}", message, code)

    config = flags.speculation
    method, tokens = config.get("method"), config.get("num_speculative_tokens")
    if method in _NEED_A_DRAFT and not (
        has_draft or config.get("model") or config.get("subfolder")
    ):
        yield problem(
            "missing-draft",
            "model",
            f"the method {method} needs a draft model: set `model`, or `subfolder` if the draft "
            "is in the model's own repository",
        )
    if tokens is not None and not (str(tokens).isdecimal() and int(tokens) >= 1):
        yield problem(
            "bad-value",
            "num_speculative_tokens",
            f"must be a whole number, 1 or more, not {tokens}",
        )
    if flags.fakes_acceptance:
        cause = (
            "draft tokens are accepted at a fixed rate and never verified, so the answers are wrong"
        )
        yield problem(
            "synthetic-acceptance",
            "rejection_sample_method",
            f"{OUR_RULE}with synthetic acceptance, {cause}. For a benchmark, list this setting "
            "under `accept`",
        )
