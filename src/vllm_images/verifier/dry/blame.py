"""Tell a refusal from what a dry start lacks. In doubt, blame the lack."""

import ast
import linecache
import os
import re
import symtable
import traceback
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import Any

from ...runtime.parsing import parse
from .imports import UNLOADABLE
from .request import Request

_MAX_DETAIL = 600
DEVICE = "it needs a real GPU or NPU"
HOST = "it needs a file, the network or more memory"
OTHER_FILES = "it needs a tokenizer or the model's other files"
# What was lacking, by the words of an error or of the statement that raised it.
_WORDS = {
    "it needs the model's remote code": r"trust.remote.code|custom code",
    OTHER_FILES: r"tokenizer|processor|safetensors|config file for modelopt_mixed",
    DEVICE: r"is_cuda\b(?!\()|\bmeta\b|\.device\b|data_ptr|pinned|pin_memory|\bUVA\b"
    r"|communicator|all2all_manager|torch\.ops|_OpNamespace|\bIdle\b|SimpleNamespace|driver",
}
_CHIP_WORDS = (
    r"platform|triton|kernel|capability|flashinfer|aiter|gfx|nccl|nvml"
    r"|\b(cuda|rocm|hip|gpus?|cpus?|devices?)\b"
)
# This code chooses or loads kernels, so what it does depends on the chip.
_KERNEL_CODE = re.compile(
    r"/(torch/(cuda|accelerator|distributed|_ops)|triton|flashinfer|aiter)[/.]"
    r"|/vllm/(platforms|.*(kernels|backends|ops|quantization|fused_moe|weight_utils))[/.]"
)
_NEEDS_WEIGHTS = re.compile(r"/vllm/(distributed|lora|.*(quantization|fused_moe))/")


class NotTried(Exception):
    """A stage could not be tried, for the reason given."""


def excuse(error: BaseException, request: Request, is_early: bool) -> str:
    """Say what was lacking, or nothing if this error would stop a real start too.

    An early error comes before any of the steps that a dry start leaves out.
    """
    is_early |= any(each.name == "initialize_model" for each in _frames(error))
    return next(filter(None, (_excuse(each, request, is_early) for each in _causes(error))), "")


def _excuse(error: BaseException, request: Request, is_early: bool) -> str:
    if isinstance(error, NotTried):
        return str(error)
    if _inner(error) or not (frames := _frames(error)):
        return HOST if isinstance(error, OSError) else ""
    own = [frame for frame in frames if "/vllm/" in frame.filename]
    # The statement of a pydantic error only makes a config, and names all that goes into it.
    statement = _statement(own[-1]) if own and not _details(error) else ""
    # Advice follows the first sentence, and a list follows a colon. Either may name anything.
    text = f"{re.split('[.:] ', _message(error))[0]}\n{statement}"
    for lacking, words in _WORDS.items():
        if re.search(words, text, re.IGNORECASE):
            return lacking
    if isinstance(error, OSError | MemoryError):
        return HOST
    if not request["is_all_in_config"] and "quant" in f"{statement}{frames[-1].filename}":
        return "the checkpoint may describe its quantisation in another file"
    is_of_chip = bool(re.search(_CHIP_WORDS, text, re.IGNORECASE)) or any(
        _KERNEL_CODE.search(frame.filename) for frame in frames
    )
    is_absent = isinstance(error, ModuleNotFoundError) and _is_absent(error.name or "")
    if _is_deliberate(error, frames, is_early) or is_absent:
        if is_of_chip and not request["names_chip"]:
            return "that may depend on the chip, so set run.chip"
        others = (name for name, cause in UNLOADABLE.items() if cause is not error)
        missed = (each for each in others if _may_mean(error, each, is_of_chip))
        return next((f"{each} loads only with a real GPU or NPU" for each in missed), "")
    if isinstance(error, ImportError | NameError):
        may_exist = _may_exist(error, frames[-1].filename)
        return "it needs a library that may load only with a real GPU or NPU" if may_exist else ""
    if is_of_chip or not is_early:
        return DEVICE
    is_ours = frames[-1].filename.startswith(os.path.dirname(__file__))
    return "the dry start does not support this release of vLLM yet" if is_ours else ""


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    stack = traceback.extract_tb(error.__traceback__)
    return [
        each for each in stack if "importlib" not in each.filename and each.name != "load_watched"
    ]


def _is_deliberate(
    error: BaseException, frames: list[traceback.FrameSummary], is_early: bool
) -> bool:
    """Tell whether vLLM refused by a rule. A late one may only find that no weights came."""
    last = frames[-1]
    is_rule = "/vllm/" in last.filename and bool(_around(last, (ast.Raise, ast.Assert)))
    is_sound = str(error) and not any(_NEEDS_WEIGHTS.search(each.filename) for each in frames)
    return is_rule and bool(is_early or is_sound)


def _may_mean(error: BaseException, module: str, is_of_chip: bool) -> bool:
    """Tell whether a refusal may come from a module's absence. Most name what they turned down."""
    message = str(error).lower().replace("_", "")
    names = [each.replace("_", "") for each in module.lower().split(".") if each != "vllm"]
    is_vague = isinstance(error, ImportError) or re.match(r"no .* supports(?!.*reason)", message)
    is_core = is_of_chip and re.match(r"vllm\._\w*C", module)
    # A short name counts only as a word, or dateutil.tz.win would excuse a "sliding_window".
    words = re.findall(r"[a-z\d]+", str(error).lower())
    return bool(is_vague or is_core) or any(e in (message if len(e) > 3 else words) for e in names)


def _is_absent(module: str) -> bool:
    """Tell whether the image lacks a whole package."""
    return module.isidentifier() and find_spec(module) is None


def is_slip_in(error: BaseException, files: Collection[str]) -> bool:
    """Tell whether one of these files uses a name that is nowhere."""
    return any(
        isinstance(each, ImportError | NameError) and frame.filename.endswith(tuple(files))
        for each in _causes(error)
        for frame in _frames(each)[-1:]
    )


def describe(error: BaseException) -> str:
    """Return the error and its first cause on one line."""
    causes = [each for each in _causes(error) if not _inner(each)]
    texts = [" ".join(f"{type(each).__name__}: {_message(each)}".split()) for each in causes]
    lines = dict.fromkeys([texts[0], texts[-1]])
    return "; from ".join(
        line if len(line) <= _MAX_DETAIL else f"{line[:_MAX_DETAIL]}..." for line in lines
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = _inner(error) or error.__cause__


def _details(error: BaseException) -> list[dict[str, object]]:
    is_pydantic = type(error).__module__.startswith("pydantic") and hasattr(error, "errors")
    return list(error.errors()) if is_pydantic else []  # type: ignore[attr-defined]


def _inner(error: BaseException) -> BaseException | None:
    """Return what a validator raised, which pydantic wraps."""
    contexts = (each.get("ctx") for each in _details(error))
    found = (each.get("error") for each in contexts if isinstance(each, dict))
    return next((each for each in found if isinstance(each, BaseException)), None)


def _message(error: BaseException) -> str:
    """Leave out the input that pydantic quotes, and the list of all that vLLM supports.

    A bare assertion has only its code.
    """
    details = [f"{each['loc']}: {each['msg']}" for each in _details(error)]
    said = "; ".join(details) or str(error).partition("Supported architectures")[0]
    return said or "".join(each.line or "" for each in _frames(error)[-1:])


def _may_exist(error: ImportError | NameError, file: str) -> bool:
    """Tell whether a module may load only with a driver, or a name be bound only on a device."""
    if isinstance(error, ImportError):
        file = error.path or ""
        if not file.endswith(".py"):
            return not re.fullmatch(r"vllm(\.(?!_|third_party)\w+)*", error.name or "")
    name = re.search(r"name '(\w+)'", str(error))
    source = "".join(linecache.getlines(file))
    symbols = symtable.symtable(source, file, "exec").get_symbols()
    bound = [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]
    return name is None or name[1] in bound or "import *" in source


def _around(frame: traceback.FrameSummary, kinds: tuple[type[ast.stmt], ...]) -> list[Any]:
    nodes = ast.walk(parse("".join(linecache.getlines(frame.filename))))
    found = (node for node in nodes if isinstance(node, kinds))
    return [each for each in found if each.lineno <= (frame.lineno or 0) <= (each.end_lineno or 0)]


def _statement(frame: traceback.FrameSummary) -> str:
    """Return the code at a frame's line, with the conditions that it stands under."""
    tests = (ast.unparse(node.test) for node in _around(frame, (ast.If, ast.Assert)))
    return "\n".join([frame.line or "", *tests])
