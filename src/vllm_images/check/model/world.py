"""Show a tree's vLLM to the evaluation, on one accelerator at a time."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary

from vllm_images.accelerators import (
    ACCELERATORS,
    CHIPS,
    CUDA,
    CUDA_ALIKE,
)
from vllm_images.check.evaluation import (
    MANY,
    MISSING,
    UNKNOWN,
    Class,
    Constant,
    Function,
    Instance,
    Machine,
    Module,
    Names,
    Native,
    Partial,
    Text,
    candidates,
    lazy,
)
from vllm_images.check.model.set_up import SetUp
from vllm_images.check.plugins.extensions import Extensions
from vllm_images.check.python.outliner import Outliner
from vllm_images.check.python.symbols import Symbols
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.tree import to_text

REGISTRY = "vllm.model_executor.models.registry"
PLATFORMS = {  # the most usual first, as its findings are the ones that are worded
    each.kind: (f"vllm.platforms.{each.kind}", each.platform_class)
    for each in (CUDA, *ACCELERATORS.values())
    if each.platform_class
}
_PLATFORM_PLUGINS = [import_name(each.plugin) for each in ACCELERATORS.values() if each.plugin]
STAND_INS = "stand_ins"
# These deal in files, devices and processes, so reading them would only find unknowns.
_UNREAD = re.compile(
    r"vllm\.(logg|plugins|tokenizers|multimodal|distributed|compilation|ray|ir\b|kernels|reasoning"
    r"|entrypoints\.chat_utils|triton_utils|third_party|_|version"
    r"|model_executor\.(model_loader\.(?!weight_utils)|kernels|layers\.(?!quantization|attention\.mla_attention))"
    r"|v1\.(executor|core)"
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
    "vllm.config": [
        "ReasoningConfig.initialize_token_ids",
        "ModelConfig.using_transformers_backend",
    ],
    "vllm.engine": ["EngineArgs._set_default_reasoning_config_args"],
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
    extensions: Extensions = field(default_factory=Extensions)
    is_extended: bool = False  # what the plugins change at run time is in effect

    def __post_init__(self) -> None:
        self.machine = Machine(self)
        self.configs: Mapping[str, object] = {}  # by the model's name
        self.speculators: list[str] = []
        self._unregistered: list[object] = []  # architectures that vLLM asked Transformers for
        self._env: Names = {MANY: MANY}
        self._inputs = ""
        self._of_the_accelerator: dict[object, object] = {}
        self.chip: str | None = None
        self._being_replaced: set[str] = set()
        self._is_all_in_config = False
        self._listed: dict[object, list[str] | None] = {}  # each checkpoint's JSON files
        self.config: object = UNKNOWN  # the engine's, once it is made

    def is_bound_to_other_than(self, set_up: SetUp) -> bool:
        is_same = (set_up.accelerator, set_up.chip) == (self.accelerator, self.chip)
        return self.machine.is_bound and not is_same

    def begin(self, set_up: SetUp) -> Machine:
        """Return the machine with all that it has read, but nothing that a set-up changed."""
        self.machine.reset()
        self.config = UNKNOWN
        checkpoints = [each for each in (set_up.served.model, set_up.served.draft) if each]
        self._is_all_in_config = all(e.files.has_quantisation_file is False for e in checkpoints)
        self._listed = {each.name: each.files.json_files for each in checkpoints}
        if (set_up.accelerator, set_up.chip) != (self.accelerator, self.chip):
            self.accelerator, self.chip = set_up.accelerator, set_up.chip
            self.machine.forget_variant()
            self._of_the_accelerator.clear()
        self._inputs = repr([set_up.configs(), self._listed])
        self.configs, self._unregistered[:] = set_up.configs(), []
        self.speculators = [set_up.model] if set_up.served.model.is_speculator else []
        self._env = {} if set_up.env_is_whole else {MANY: MANY}
        self._env |= [*_SET_BY_THE_COMMAND.items(), *set_up.env]
        self._env |= dict.fromkeys(set_up.host_env, MANY).items()
        if self.is_extended:
            self._run_plugins()
        return self.machine

    def _run_plugins(self) -> None:
        """Follow the entry points that replace a method, so that its replacement is followed."""
        machine, effects = self.machine, self.extensions.effects
        members = [(self._patched_class(key), key.partition(".")[2]) for key in effects.followed]
        before = [(cls, name, cls.find(name)) for cls, name in members if cls]
        for entry in effects.installers:
            machine.call(machine.find(entry.module, entry.function), [])
        for cls, name, original in before:
            new = [each for each in candidates(cls.find(name)) if each is not original]
            if len(new) == 1:  # where it may not be replaced, vLLM alone has been checked already
                machine.paths.write(cls.names, name, new[0])

    def _patched_class(self, key: str) -> Class | None:
        module, _, name = self.extensions.effects.followed.get(key, "").rpartition(".")
        found = self.machine.find(module, name) if module else None
        return found if isinstance(found, Class) else None

    def asked_for(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for each in self._unregistered if isinstance(each, str)))

    def inputs(self, source: bytes) -> Hashable:
        read = (each for each in self._env.items() if str(each[0]).encode() in source)
        return self._inputs, MANY in self._env, tuple(read)

    def keeps_globals(self, module: str) -> bool:
        """A plugin works out its settings once, and keeps them in such variables."""
        return module.partition(".")[0] in self.extensions.packages

    def text(self, module: str) -> tuple[str, Text] | None:
        if module == STAND_INS:
            path = f"{STAND_INS}.py"
            source: bytes | None = Path(__file__).with_name(path).read_bytes()
        elif self._is_read(module):
            path, source = self.symbols.source(module)
        else:
            return None
        text = None if source is None else _text(self.symbols.outliner, source)
        return (path, text) if text else None

    def _is_read(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package not in self.extensions.packages:
            return package == "vllm" and not _UNREAD.match(module)
        if package in _PLATFORM_PLUGINS:
            return True
        return self.is_extended and self.symbols.source(module)[0] in self.extensions.files

    def given(self, module: str, name: str) -> object:
        if name in self._givens.get(module, ()):
            return self._givens[module][name]()
        for package, names in _REPLACED.items():
            if name in names and f"{module}.".startswith(f"{package}."):
                own = name.rpartition(".")[2].replace("Pretrained", "PreTrained")
                return self.machine.find(STAND_INS, own)
        if name == "HAS_TRITON" and self._varying(name, lambda: self.accelerator in CUDA_ALIKE):
            return True
        if module.startswith("vllm._aiter_ops") and name.startswith("is_"):
            return Native(self._has_aiter)
        if name in self._anywhere and module.startswith("vllm."):
            return self._anywhere[name]
        is_vllms = module.partition(".")[0] == "vllm" and name not in self._being_replaced
        if not (is_vllms and self.is_extended) or self._patched_class(name):
            return MISSING
        found = self.extensions.changed(module, name)
        return self._replaced(module, name) if found is UNKNOWN and "." in name else found

    def _replaced(self, home: str, method: str) -> object:
        """Return a plugin's function for one of vLLM's methods, which it may wrap."""
        if ".verify_with_" in method:  # which only compares two configs, and may now refuse less
            return Native(lambda *_: None)
        if not (found := self.extensions.replacement(method)):
            return UNKNOWN
        module, name, is_property, keepers = found
        owner, plugin = method.partition(".")[0], self.machine.module(module)
        if isinstance(plugin, Module):  # or to read the class's name there would replace it too
            plugin.names[owner] = self.machine.find(home, owner)
        self._being_replaced.add(method)
        for each in keepers:
            self.machine.find(module, each)
        self._being_replaced.remove(method)
        if not isinstance(function := self.machine.find(module, name), Function):
            return UNKNOWN
        return replace(function, decorators=frozenset(["property"])) if is_property else function

    @lazy
    def _givens(self) -> dict[str, dict[str, Callable[[], object]]]:
        machine = self.machine
        dtype = functools.cache(lambda name: Constant(f"torch.{name}"))
        capability = functools.partial(machine.find, STAND_INS, "get_device_capability")
        aliases = {"half": "float16", "float": "float32"}
        return {
            "vllm.platforms": {
                "current_platform": lambda: self._varying("platform", self._platform)
            },
            "vllm.platforms.rocm": {
                "_GCN_ARCH": lambda: self._of_the_chip("architecture"),
                "RocmPlatform.get_device_capability": capability,
            },
            "vllm.platforms.cuda": {
                "NvmlCudaPlatform.get_device_capability": capability,
                "NvmlCudaPlatform.has_device_capability": self._unguarded_capability,
            },
            "glob": {"glob": lambda: Native(lambda _: self._json_files())},
            "vllm.v1.attention.backends.registry": {
                "_ATTN_OVERRIDES": lambda: self._filled_by("(register_backend|_ATTN_OVERRIDES)")
            },
            "vllm.config.cache": {
                "_KV_CACHE_DTYPE_HANDLERS": lambda: self._filled_by("register_kv_cache_dtype")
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
                "capability": lambda: self._of_the_chip("capability"),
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
            "file_or_path_exists": Native(self._has_file),
            "rust_dry_run": UNKNOWN,  # it builds the whole parser, to start a program
            "get_current_vllm_config": Native(lambda: self.config),
            "get_current_vllm_config_or_none": Native(lambda: self.config),
            "supports_kw": Native(_takes_keyword),
            "LazyLoader": Native(lambda _, __, name: self.machine.lazily(name)),
        }

    def _varying(self, key: object, work_out: Callable[[], object]) -> object:
        self.machine.variable_reads += 1
        if key not in self._of_the_accelerator:
            self._of_the_accelerator[key] = work_out()
        return self._of_the_accelerator[key]

    def _of_the_chip(self, trait: str) -> object:
        return self._varying(trait, lambda: getattr(CHIPS.get(self.chip or ""), trait, UNKNOWN))

    def _filled_by(self, names: str) -> Names:
        """Return a table that only a plugin fills, by one of these names."""
        is_filled = self.is_extended and self.extensions.having(rf"\b{names}\b")
        return {MANY: MANY} if is_filled else {}

    def _unguarded_capability(self) -> object:
        """CUDA's own method only adds an answer for when the driver fails."""
        cls = self.machine.find("vllm.platforms.interface", "Platform")
        return cls.own("has_device_capability") if isinstance(cls, Class) else UNKNOWN

    def _has_aiter(self) -> object:
        """Count its backends among the candidates. If even so none fits, none fits without."""
        return self._is_in("_get_backend_priorities") or UNKNOWN

    def _json_files(self) -> object:
        is_known = self._is_in("get_quant_config") and self._is_all_in_config
        return ["config.json"] if is_known else UNKNOWN

    def _has_file(self, model: object, name: object, *_: object, **__: object) -> object:
        listed = self._listed.get(model) if isinstance(model, str) else None
        is_json = isinstance(name, str) and re.fullmatch(r"[^/]+\.json", name)
        return name in listed if listed and is_json else UNKNOWN

    def _is_in(self, function: str) -> bool:
        return [each.name for each in self.machine.stack[-1:]] == [function]

    def _environ(self) -> Names:
        """A module's constants serve every set-up, so they see no set-up's variables."""
        return {MANY: MANY} if self.machine.paths.is_apart else self._env

    def _platform(self) -> object:
        machine, package = self.machine, self.extensions.platform(self.accelerator)
        if package:
            machine.is_bound = True  # by what the plugin registers
            path = machine.call(machine.find(package, "register"), [])
            cls = machine.find(*path.rsplit(".", 1)) if isinstance(path, str) else UNKNOWN
        elif self.accelerator in PLATFORMS:
            cls = machine.find(*PLATFORMS[self.accelerator])
        else:
            return UNKNOWN
        return Instance(cls) if isinstance(cls, Class) else UNKNOWN

    def import_platform(self) -> None:
        """Follow what importing the platform does, and what its plugin registers."""
        machine = self.machine
        if package := self.extensions.platform(self.accelerator):
            for module, name in self.extensions.registered_classes(package):
                machine.find(module, name)
        elif self.accelerator in PLATFORMS:
            module = PLATFORMS[self.accelerator][0]
            for name in re.findall(rb"(?m)^(\w+)\(\)$", self.symbols.source(module)[1] or b""):
                machine.call(machine.find(module, name.decode()), [])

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
