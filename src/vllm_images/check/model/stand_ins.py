"""These stand in for the parts of vLLM and Transformers that read files or start processes.

This file is never imported. It is evaluated beside vLLM's source, and in the same way.
"""

from importlib import import_module
from typing import Any

# The world puts its own values in the place of these.
UNKNOWN: Any = None
capability: Any = None
config_json: Any = None
implied_keys: Any = None
names_its_target: Any = None
note_unregistered: Any = None

_OTHER_NAMES = {
    "n_head": "num_attention_heads",
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}
# A config's class often has a default for these, or works them out from others.
_OFTEN_IMPLIED = (
    *_OTHER_NAMES.values(),
    *("vocab_size", "num_key_value_heads", "head_dim", "layer_types", "tie_word_embeddings"),
    *("model_type", "architectures", "dtype", "torch_dtype"),
)
# Its class may turn any other mapping into an object.
_PLAIN = ("quantization", "compression", "rope_", "auto_map", "eagle", "dflash", "speculators")
_GENERATING = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel", "Eagle3")
_WITH_EXPERTS = ("moe", "mixtral", "deepseek", "oss", "llama4")  # in a model type
_ONLY_IN_VLLM = ("eagle", "medusa", "mlp_speculator")  # Transformers has no such drafts


class PreTrainedConfig:
    _is_whole = False  # so a key that it lacks is not there
    _implied: Any = ()  # unless it is one of these

    def __init__(self, **keys: Any) -> None:
        self.update(keys)

    def __getattr__(self, name: str) -> Any:
        if self._is_whole and name not in _OFTEN_IMPLIED and name not in self._implied:
            raise AttributeError(name)
        return UNKNOWN

    def update(self, keys: Any) -> None:
        for name, value in keys.items():
            setattr(self, name, value)

    def to_dict(self) -> Any:
        return dict(self.__dict__)

    def get_text_config(self, *_: Any, **__: Any) -> Any:
        return self.__dict__.get("text_config", self.__dict__.get("_unread_text", self))


class Loaded(PreTrainedConfig):
    """This is a config.json, in whichever class Transformers or vLLM has for it."""

    def __init__(self, keys: Any, implied: Any) -> None:
        self._implied = implied
        for name, value in keys.items():
            if isinstance(value, dict) and name == "text_config":
                value = Loaded(value, implied)
            elif isinstance(value, dict) and not name.startswith(_PLAIN):
                value = UNKNOWN
                if "num_attention_heads" not in keys:
                    self._unread_text = UNKNOWN
                self._implied = [*implied, "text_config"]  # its class may move the flat keys there
            is_implied = name in _OFTEN_IMPLIED and value in (None, [])
            setattr(self, name, UNKNOWN if is_implied else value)
            if name in _OTHER_NAMES and _OTHER_NAMES[name] not in keys:
                setattr(self, _OTHER_NAMES[name], value)
        if dtype := keys.get("dtype") or keys.get("torch_dtype"):
            is_usual = dtype in ("bfloat16", "float16", "float32")
            converted = getattr(import_module("torch"), dtype) if is_usual else UNKNOWN
            self.dtype = self.torch_dtype = converted
        if keys.get("use_sliding_window") is False:
            self.sliding_window = None
        # Transformers saves every key, except that it may shorten an inner config.
        text = self.__dict__.get("text_config", self).__dict__
        if "quantization_config" in text and "quantization_config" not in keys:
            self.quantization_config = text["quantization_config"]  # where vLLM would find it
        self._is_whole = "num_attention_heads" in text and "max_position_embeddings" in text
        if any(word in str(keys.get("model_type")) for word in _WITH_EXPERTS):
            self._is_whole &= any("experts" in name and "per_tok" not in name for name in text)

    def _is_a(self, cls: Any) -> Any:
        is_other = getattr(cls, "model_type", UNKNOWN) != self.model_type
        return False if is_other or not issubclass(cls, PreTrainedConfig) else UNKNOWN

    def name_rope_alike(self) -> None:
        """Give the scaling under both of its names, as releases of Transformers differ."""
        older, newer = self.__dict__.get("rope_scaling"), self.__dict__.get("rope_parameters")
        rope = older or newer
        if older and newer:
            rope = UNKNOWN
        elif rope and not is_rope_parameters_nested(rope):
            kind = rope.get("rope_type", rope.get("type", "default"))
            rope = {**rope, "rope_type": {"su": "longrope", "mrope": "default"}.get(kind, kind)}
        if rope or self._is_whole:
            self.rope_scaling, self.rope_parameters = rope, rope or {"rope_type": "default"}


def get_config(
    model: Any, *_: Any, hf_overrides_kw: Any = None, hf_overrides_fn: Any = None, **__: Any
) -> Any:
    if (keys := config_json(model)) is None:
        return UNKNOWN
    if keys.get("speculators_config") is not None:
        keys = _from_speculators(keys)
    config = Loaded(keys, implied_keys(keys.get("model_type")))
    config.update({"name_or_path": model, **(hf_overrides_kw or {})})
    if hf_overrides_fn:
        config = hf_overrides_fn(config)
    config.name_rope_alike()
    if "text_config" in config.__dict__:
        config.text_config.name_rope_alike()
    return config


def _from_speculators(keys: Any) -> Any:
    """vLLM has a function for each kind of draft in that format, which fills in a usual config."""
    converters = import_module("vllm.transformers_utils.configs.speculators.algos")
    usual = keys["transformer_layer_config"]
    getattr(converters, "update_" + keys["speculators_model_type"])(keys, usual)
    return {**usual, "model_type": "speculators"}


def is_rope_parameters_nested(rope: Any) -> Any:
    return any(isinstance(each, dict) for each in rope.values())


def maybe_override_with_speculators(
    model: Any, tokenizer: Any, vllm_speculative_config: Any = None, **_: Any
) -> Any:
    return model, tokenizer, UNKNOWN if names_its_target(model) else vllm_speculative_config


def get_subfolder_path(model: Any, subfolder: Any, *_: Any, **__: Any) -> Any:
    return f"{model}/{subfolder}" if config_json(f"{model}/{subfolder}") else UNKNOWN


def get_model_path(model: Any, *_: Any, **__: Any) -> Any:
    return model


maybe_model_redirect = get_model_path


def get_pooling_config(model: Any, *_: Any, **__: Any) -> Any:
    """Sentence Transformers' files are not read. A model that generates is taken to have none."""
    names = (config_json(model) or {}).get("architectures")
    return None if names and names[0].endswith(_GENERATING) else UNKNOWN


get_sentence_transformer_tokenizer_config = get_pooling_config


def _try_resolve_transformers(_: Any, architecture: Any, model: Any) -> Any:
    note_unregistered(architecture)
    return None if model.hf_config.model_type in _ONLY_IN_VLLM else UNKNOWN


def using_transformers_backend(model: Any) -> Any:
    """Which of that backend's classes it would be depends on the model's processor."""
    return UNKNOWN if model.architecture.startswith("Transformers") else False


def get_device_capability(*_: Any, **__: Any) -> Any:
    return import_module("vllm.platforms.interface").DeviceCapability(*capability)


def is_gguf(model: Any) -> Any:
    return False if config_json(model) else UNKNOWN


def initialize_token_ids(reasoning: Any, *_: Any, **__: Any) -> Any:
    """Only the tokenizer can say whether it has the parser's tokens."""
    reasoning._enabled = UNKNOWN


def _set_default_reasoning_config_args(_: Any) -> Any:
    """That config only serves to look up the tokens, so none is made."""
