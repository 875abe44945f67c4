"""Build vLLM's engine config from the baked command, with folders that hold only configs."""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from .request import Request


def engine_config(parsed: Any, request: Request, folder: Path) -> Any:
    """Where the draft's config is lacking, leave speculation out."""
    name = getattr(parsed, "model_tag", None) or parsed.model
    parsed.model = _checkpoint(folder / "model", name, request["config"])
    parsed.tokenizer = parsed.hf_config_path = parsed.revision = None
    # A reasoning parser is made from the tokenizer.
    parsed.skip_tokenizer_init, parsed.reasoning_parser = True, ""
    if hasattr(parsed, "reasoning_config"):
        parsed.reasoning_config = None
    if any("auto_map" in each for each in (request["config"], request["draft"] or {})):
        parsed.trust_remote_code = False  # vLLM or Transformers may have classes of its own
    settings = parsed.speculative_config
    if request["draft_lack"]:
        parsed.speculative_config = None
    elif request["draft"] is not None and settings.get("model"):
        settings["model"] = _checkpoint(folder / "draft", settings["model"], request["draft"])
        settings.pop("revision", None)
    elif request["draft"] is not None:
        subfolder = settings.get("subfolder") or settings["method"]
        _checkpoint(Path(parsed.model), subfolder, request["draft"])
    arguments = import_module("vllm.engine.arg_utils").AsyncEngineArgs.from_cli_args(parsed)
    usage = import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
    return arguments.create_engine_config(usage_context=usage)


def reads_remote_config(parsed: Any, request: Request) -> bool:
    """vLLM prefers its own class for a config to the model's."""
    own = getattr(import_module("vllm.transformers_utils.config"), "_CONFIG_REGISTRY", ())
    remote = (each for each in (request["config"], request["draft"] or {}) if "auto_map" in each)
    return bool(parsed.trust_remote_code) and any(e.get("model_type") not in own for e in remote)


def _checkpoint(parent: Path, name: str, config: dict[str, Any]) -> str:
    """The folder keeps the model's name, from which vLLM may infer the speculative method."""
    folder = parent / os.path.normpath(f"/{name}").lstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    quantisation = config.get("quantization_config")
    if isinstance(quantisation, dict) and "quantization" in quantisation:  # as ModelOpt's file is
        (folder / "hf_quant_config.json").write_text(json.dumps(quantisation))
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)
