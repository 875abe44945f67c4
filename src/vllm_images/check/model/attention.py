"""Follow vLLM's choice of attention backend, as far as the flags and config.json decide it.

The model's constructor is not followed. Its source only shows whether it leaves the choice to
vLLM's selector, and all else that a layer would tell the selector is unknown.
"""

import ast
import re
from collections.abc import Iterator

from vllm_images.accelerators import ACCELERATORS, CUDA_ALIKE
from vllm_images.check.evaluation import UNKNOWN, Class, Function, Instance, Keywords, Unknown
from vllm_images.check.model import architectures
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.model.world import VllmWorld
from vllm_images.check.problems import ERROR, UNCHECKED, Problem
from vllm_images.runtime.patching.tree import to_text

_FOR_VERIFY = "whether it suits the model and chip is checked by `vllm-images verify`, not here"
_SELECTOR = "vllm.v1.attention.selector"
_BACKENDS = "vllm.v1.attention.backends.registry"
_OF_THE_SELECTOR = ("attention-backend", "attention-config", "kv-cache-dtype", "block-size")
_OF_KERNELS = ("moe-backend", "linear-backend", "kernel-config")
_PLAIN_LAYER = re.compile(r"(?m)(=|return|else) Attention(\(|$)")
_LATENT_LAYER = re.compile(r"= (MultiHeadLatentAttentionWrapper|MLAAttention)\(")
_OWN_CHOICE = re.compile(r"attn_backend( = |=(?!attn_backend,))")
_ALWAYS_SINKS = re.compile(
    r"(?ms)^ {8}self\.sinks = ([\w.]*Parameter|make_\w+)\(.*sinks=self\.sinks,$"
)
# With these, some layers get another type of cache than the flag names.
_BY_LAYER = re.compile("kv-cache-dtype-.*|.*-cache-dtype-?.*window.*|sliding-window-.*dtype")


class _SomeSize(Unknown):
    """A question about a plain unknown is not followed, though its other arguments may decide."""


def follow_choice(world: VllmWorld, set_up: SetUp) -> bool:
    """Raise what the selector raises, and tell whether it could be asked."""
    machine, config = world.machine, world.config
    is_asked = set_up.accelerator in CUDA_ALIKE and set_up.flags.keys() & set(_OF_THE_SELECTOR)
    if not (is_asked and isinstance(config, Instance) and (cls := _own_class(world, set_up))):
        return False
    source = "\n".join(to_text(each.frame.module.text.source) for each in cls.lineage)
    model = machine.attribute(config, "model_config")
    uses_mla = machine.truth(machine.attribute(model, "use_mla"))
    has_layer = (_LATENT_LAYER if uses_mla else _PLAIN_LAYER).search(source)
    select = machine.find(_SELECTOR, "get_attn_backend")
    if uses_mla is None or not has_layer or _OWN_CHOICE.search(source):
        return False
    if not isinstance(select, Function) or not isinstance(model, Instance):
        return False
    cache = machine.attribute(config, "cache_config", "cache_dtype")
    is_checkpoints = cache == "auto" and set_up.served.model.is_quantised_apart is not False
    is_checkpoints |= cache == "auto" and "kv_cache" in str(set_up.config)
    is_mixed = any(map(_BY_LAYER.fullmatch, set_up.flags))
    size = machine.call(machine.attribute(model, "get_head_size"), [])
    known: Keywords = {
        "head_size": size if type(size) is int else _SomeSize(),
        "dtype": machine.attribute(model, "dtype"),
        "kv_cache_dtype": UNKNOWN if is_checkpoints or is_mixed else cache,
        "use_mla": uses_mla,
        "has_sink": bool(_ALWAYS_SINKS.search(source)) or UNKNOWN,
        "use_sparse": UNKNOWN if uses_mla and "index_topk" in str(set_up.config) else False,
    }
    names = [each.arg for each in ast.walk(select.node.args) if isinstance(each, ast.arg)]
    machine.call(select, [], {name: known.get(name, UNKNOWN) for name in names})
    # Whether AITER's MLA is among the candidates is settled on import, which is not followed.
    return not (uses_mla and set_up.accelerator == "rocm") or "attention-backend" in set_up.flags


def unfit_block_size(world: VllmWorld, set_up: SetUp) -> Iterator[Problem]:
    """Ask the backend that is named after the architecture, as a model's own is."""
    machine, size = world.begin(set_up), set_up.flags.get("block-size")
    if type(size) is not int or set_up.accelerator not in CUDA_ALIKE:
        return
    if "--block-size" in set_up.doubted or not (cls := _own_class(world, set_up)):
        return
    name = f"{cls.name.rpartition('For')[0]}Backend"
    backend = cls.frame.module.own(name)
    if isinstance(backend, Class):
        sizes = machine.call(machine.attribute(backend, "get_supported_kernel_block_sizes"), [])
        if machine.call(machine.attribute(backend, "supports_block_size"), [size]) is False:
            cause = (
                f"this model uses the attention backend {name}, which supports only the block "
                f"sizes {sizes}"
            )
            yield Problem(
                ERROR, "--block-size", f"{cause} ({backend.frame.module.path})", "attention-backend"
            )


def foreign_backend(world: VllmWorld, set_up: SetUp) -> Iterator[Problem]:
    """Find a chosen backend that cannot be imported without another vendor's kernels."""
    name = str(set_up.flags.get("attention-backend", "")).upper()
    if not name or set_up.accelerator not in CUDA_ALIKE or "--attention-backend" in set_up.doubted:
        return
    machine = world.begin(set_up)
    member = machine.attribute(machine.find(_BACKENDS, "AttentionBackendEnum"), name)
    path = machine.call(machine.attribute(member, "get_path"), [])
    file, source = world.symbols.source(path.rpartition(".")[0] if isinstance(path, str) else "")
    for other in (e for e in ACCELERATORS.values() if e.kernels and e.kind != set_up.accelerator):
        if re.search(rf"(?m)^(from|import) {other.kernels}\b", to_text(source or b"")):
            cause = f"{name} needs {other.kernels}, which is only for {other.kind} ({file})"
            yield Problem(ERROR, "--attention-backend", cause, "attention-backend")


def unjudged(set_up: SetUp, has_backend: bool) -> Iterator[Problem]:
    """Name each choice of the recipe's that only the model's constructor puts to the chip."""
    if set_up.accelerator not in CUDA_ALIKE:
        return
    for flag in (*_OF_KERNELS, *(() if has_backend else _OF_THE_SELECTOR)):
        if set_up.flags.get(flag, "auto") != "auto" and f"--{flag}" not in set_up.doubted:
            yield Problem(UNCHECKED, f"--{flag}", _FOR_VERIFY, "left-to-verify")


def _own_class(world: VllmWorld, set_up: SetUp) -> Class | None:
    name = architectures.own_architecture(world.machine, set_up)
    is_replaced = world.extensions.registering("register_model", set_up.architectures)
    return architectures.model_class(world.machine, name) if name and not is_replaced else None
