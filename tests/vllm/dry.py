"""Runs inside a real vLLM: prints the outcomes of a dry start for each case, as JSON.

The cases have the same chip and variables, so they share the slow imports. A case may also ask
for a reference: vLLM's config and model made directly, with no worker and no excuses.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import shims  # noqa: F401

from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.verifier import probe
from vllm_images.verifier.dry import attempt, device, meta, start
from vllm_images.verifier.dry.engine_config import engine_config


def reference(set_up, found):
    import torch
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.platforms import current_platform
    from vllm.v1.worker import utils, workspace

    parsed = parser.parse_args(serve_argv(set_up.model, set_up.flags)[1:])
    config = engine_config(parsed, set_up.request, Path(tempfile.mkdtemp()))
    found.stage, sizes = "model", config.parallel_config
    meta.lone_rank(sizes.nnodes)
    torch.set_default_dtype(config.model_config.dtype)
    with set_current_vllm_config(config), meta.on_meta():
        distributed.init_distributed_environment(sizes.world_size, 0, "env://", 0)
        distributed.initialize_model_parallel(
            sizes.tensor_parallel_size,
            sizes.pipeline_parallel_size,
            sizes.prefill_context_parallel_size,
            sizes.decode_context_parallel_size,
        )
        workspace.init_workspace_manager(torch.device("meta"))
        with torch.device("meta"):
            initialize_model(config)
        found.stage = "cache"
        current_platform.update_block_size_for_backend(config)
        layers = config.compilation_config.static_forward_context.values()
        if not config.model_config.is_hybrid and config.cache_config.user_specified_block_size:
            kinds = {e.get_attn_backend() for e in layers if hasattr(e, "get_attn_backend")}
            utils.select_common_block_size(config.cache_config.block_size, list(kinds))


if "STARTED_AGAIN" not in os.environ:
    env = device.with_empty_driver(dict(os.environ, STARTED_AGAIN="1"))
    os.execve(sys.executable, [sys.executable, *sys.argv], env)
cases = json.loads(Path(sys.argv[1]).read_text())
first = next(iter(cases.values()))
parser = None
with contextlib.suppress(Exception):  # the product's own way then says why
    parser = start.prepare(first["request"], probe.serve_parser)
    import torch._inductor.compile_fx  # noqa: F401
    from vllm import ModelRegistry

    for case in cases.values():
        for name in case["request"]["config"].get("architectures", ()):
            with contextlib.suppress(Exception):
                ModelRegistry.models[name].load_model_cls()
for name, case in cases.items():
    set_up = attempt.SetUp("org/model", case["flags"], case["request"])
    if parser:
        found = start.outcomes(start.judged(set_up, parser), set_up)
    else:
        image = {"model": set_up.model, "flags": set_up.flags}
        found = start.dry_start(image, set_up.request, probe.serve_parser)
    said = {
        "stages": {each.name: each[1:3] for each in found},
        "memory": found[-1].memory,
    }
    if case.get("reference") and parser:
        truth = attempt.in_child(lambda found, of=set_up: reference(of, found), set_up.request)
        said["reference"] = truth.error
    print(f"\n{probe.RESULT_MARK}{json.dumps([name, said])}", flush=True)
