"""Show a tree's vLLM to the evaluation, on one accelerator at a time."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from vllm_images.check.evaluation import (
    MANY,
    MISSING,
    UNKNOWN,
    Class,
    Constant,
    Function,
    Instance,
    Machine,
    Names,
    Native,
    Partial,
    Text,
    lazy,
)
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.python.outliner import Outliner
from vllm_images.check.python.symbols import Symbols
from vllm_images.runtime.accelerators import ACCELERATORS, CUDA, CUDA_ALIKE
from vllm_images.runtime.patching.tree import to_text

REGISTRY = "vllm.model_executor.models.registry"
PLATFORMS = {  # the most usual first, as its findings are the ones that are worded
    each.kind: (f"vllm.platforms.{each.kind}", each.platform_class)
    for each in (CUDA, *ACCELERATORS.values())
    if each.platform_class
}
STAND_INS = "stand_ins"
# These deal in files, devices and processes, so reading them would only find unknowns.
_UNREAD = re.compile(
    r"vllm\.(logg|plugins|tokenizers|multimodal|distributed|compilation|ray|ir\b|kernels|reasoning"
    r"|entrypoints\.chat_utils|triton_utils|third_party|_|version"
    r"|model_executor\.(model_loader\.(?!weight_utils)|kernels|layers\.(?!quantization))"
    r"|v1\.(executor|core|attention\.(?!backends\.registry|backends$))"
    r"|transformers_utils\.(repo_utils|processor|tokenizer|dynamic_module)"
    r"|utils\.(network|system|platform|mem_utils|flashinfer|deep_gemm|cpu|hashing))"
)
_REPLACED = {
    "vllm.transformers_utils": [
        "get_config",
        "get_model_path",
        "get_subfolder_path",
        "is_rope_parameters_nested",
        "maybe_model_redirect",
        "maybe_override_with_speculators",
        "is_gguf",
        "get_pooling_config",
        "get_sentence_transformer_tokenizer_config",
    ],
    REGISTRY: ["_ModelRegistry._try_resolve_transformers"],
    "transformers": ["PreTrainedConfig", "PretrainedConfig"],
}
_SET_BY_THE_COMMAND = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # unless it is set already
_TEXTS: WeakValueDictionary[bytes, Text] = WeakValueDictionary()  # shared while in use
_DTYPES = ("float16", "bfloat16", "float32", "half", "float")
_PACKAGE = "vllm.transformers_utils.configs"


@dataclass
class VllmWorld:
    symbols: Symbols
    accelerator: str | None
    changed: Callable[[str], object] = lambda name: MISSING  # by a plugin, at run time

    def __post_init__(self) -> None:
        self.machine = Machine(self)
        self.configs: Mapping[str, object] = {}  # by the model's name
        self.speculators: list[str] = []
        self._unregistered: list[object] = []  # architectures that vLLM asked Transformers for
        self._env: Names = {MANY: MANY}
        self._inputs = ""
        self._of_the_accelerator: dict[object, object] = {}

    def begin(self, set_up: SetUp) -> Machine:
        """Return the machine with all that it has read, but nothing that a set-up changed."""
        self.machine.reset()
        if set_up.accelerator != self.accelerator:
            self.accelerator = set_up.accelerator
            self.machine.forget_variant()
            self._of_the_accelerator.clear()
        self._inputs = repr(set_up.configs())
        self.configs, self._unregistered[:] = set_up.configs(), []
        self.speculators = [set_up.model] if set_up.served.model.is_speculator else []
        self._env = {} if set_up.env_is_whole else {MANY: MANY}
        self._env |= [*_SET_BY_THE_COMMAND.items(), *set_up.env]
        self._env |= dict.fromkeys(set_up.host_env, MANY).items()
        return self.machine

    def asked_for(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for each in self._unregistered if isinstance(each, str)))

    def inputs(self, source: bytes) -> Hashable:
        read = (each for each in self._env.items() if str(each[0]).encode() in source)
        return self._inputs, MANY in self._env, tuple(read)

    def text(self, module: str) -> tuple[str, Text] | None:
        if module == STAND_INS:
            path = f"{STAND_INS}.py"
            source: bytes | None = Path(__file__).with_name(path).read_bytes()
        elif module.partition(".")[0] == "vllm" and not _UNREAD.match(module):
            path, source = self.symbols.source(module)
        else:
            return None
        text = None if source is None else _text(self.symbols.outliner, source)
        return (path, text) if text else None

    def given(self, module: str, name: str) -> object:
        if name in self._givens.get(module, ()):
            return self._givens[module][name]()
        for package, names in _REPLACED.items():
            if name in names and f"{module}.".startswith(f"{package}."):
                own = name.rpartition(".")[2].replace("Pretrained", "PreTrained")
                return self.machine.find(STAND_INS, own)
        if name == "HAS_TRITON" and self._varying(name, lambda: self.accelerator in CUDA_ALIKE):
            return True
        if name in self._anywhere and module.startswith("vllm."):
            return self._anywhere[name]
        return self.changed(name) if module.startswith("vllm") else MISSING

    @lazy
    def _givens(self) -> dict[str, dict[str, Callable[[], object]]]:
        machine = self.machine
        dtype = functools.cache(lambda name: Constant(f"torch.{name}"))
        aliases = {"half": "float16", "float": "float32"}
        return {
            "vllm.platforms": {
                "current_platform": lambda: self._varying("platform", self._platform)
            },
            REGISTRY: {
                "_try_inspect_model_cls": lambda: Native(
                    lambda _, entry: self._varying(entry, lambda: self._inspect(entry))
                )
            },
            "os": {
                "environ": self._environ,
                "getenv": lambda: machine.attribute(self._environ(), "get"),
            },
            "torch": {name: functools.partial(dtype, aliases.get(name, name)) for name in _DTYPES},
            STAND_INS: {
                "UNKNOWN": lambda: UNKNOWN,
                "config_json": lambda: Native(self._config_json),
                "implied_keys": lambda: Native(
                    functools.partial(implied_keys, machine, self.symbols)
                ),
                "names_its_target": lambda: Native(lambda name: name in self.speculators),
                "note_unregistered": lambda: Native(self._unregistered.append),
            },
        }

    @lazy
    def _anywhere(self) -> dict[str, object]:
        """Return what stands in for the names that move from module to module."""
        return {
            # It walks every field to catch a slip of vLLM's own, which no setting can cause.
            "assert_runtime_defaults_resolved": Native(lambda _: None),
            "rust_dry_run": UNKNOWN,  # it builds the whole parser, to start a program
            "supports_kw": Native(_takes_keyword),
            "LazyLoader": Native(lambda _, __, name: self.machine.lazily(name)),
        }

    def _varying(self, key: object, work_out: Callable[[], object]) -> object:
        self.machine.variable_reads += 1
        if key not in self._of_the_accelerator:
            self._of_the_accelerator[key] = work_out()
        return self._of_the_accelerator[key]

    def _environ(self) -> Names:
        """A module's constants serve every set-up, so they see no set-up's variables."""
        return {MANY: MANY} if self.machine.paths.is_apart else self._env

    def _platform(self) -> object:
        if self.accelerator not in PLATFORMS:
            return UNKNOWN
        cls = self.machine.find(*PLATFORMS[self.accelerator])
        return Instance(cls) if isinstance(cls, Class) else UNKNOWN

    def _inspect(self, entry: object) -> object:
        """Return what vLLM learns of a model's class, for which it starts another process."""
        machine = self.machine
        with machine.paths.apart():
            cls = machine.call(machine.attribute(entry, "load_model_cls"), [])
            describe = machine.attribute(machine.find(REGISTRY, "_ModelInfo"), "from_model_cls")
            return machine.call(describe, [cls]) if isinstance(cls, Class) else UNKNOWN

    def _config_json(self, name: object) -> object:
        found = self.configs.get(name) if isinstance(name, str) else None
        return self.machine.call(self.machine.library["copy.deepcopy"], [found])


def _text(outliner: Outliner, source: bytes) -> Text | None:
    text = _TEXTS.get(source)
    if text is None and (outline := outliner(source)):
        text = _TEXTS[source] = Text(source, outline["statements"])
    return text


def _takes_keyword(function: object, name: object) -> object:
    function = function.function if isinstance(function, Partial) else function
    if not isinstance(function, Function):
        return UNKNOWN
    signature: ast.arguments = function.node.args
    named = [each.arg for each in (*signature.args, *signature.kwonlyargs)]
    return name in named or signature.kwarg is not None


def implied_keys(machine: Machine, symbols: Symbols, model_type: object) -> object:
    """Return every name that the class's module, or one that it builds on, gives a value to.

    The file was saved by another class, so it may lack keys for which this one has defaults.
    """
    table = to_text(symbols.source("vllm.transformers_utils.config")[1] or b"")
    entry = re.search(
        rf'^    (?:\*\*{{)?"?{re.escape(str(model_type))}"?(?:=|: )"(\w+Config)"', table, re.M
    )
    if entry is None:
        return frozenset()
    if not isinstance(cls := machine.find(_PACKAGE, entry[1]), Class):
        # One of Transformers' own is treated like those that the table does not list.
        return frozenset() if str(cls).startswith("transformers.") else UNKNOWN
    home = cls.frame.module.name
    definitions = symbols.outline(home)["definitions"].values()
    imported = {each for found in definitions for each in symbols.imported(home, found)}
    modules = [home, *sorted(each for each in imported if each.startswith(f"{_PACKAGE}."))]
    source = "\n".join(to_text(symbols.source(each)[1] or b"") for each in modules)
    return frozenset(re.findall(r"(\w+)\"?\]? ?(?::|=(?!=))", source))
