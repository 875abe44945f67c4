"""Runs inside a real vLLM: prints what each architecture's class that imports supports."""

import json
import logging
import sys

from vllm_images.verifier.probe import serve_parser

logging.disable(logging.CRITICAL)
serve_parser()

from vllm.model_executor.models import interfaces, registry  # noqa: E402 (once it has a platform)

found = {}
for name, entry in registry.ModelRegistry.models.items():
    try:
        cls = entry.load_model_cls()
    except Exception:
        continue
    found[name] = {
        "eagle3": bool(interfaces.supports_eagle3(cls)),
        "pp": bool(interfaces.supports_pp(cls)),
        "lora": bool(interfaces.supports_lora(object.__new__(cls))),
    }
with open(sys.argv[1], "w") as file:
    json.dump(found, file)
