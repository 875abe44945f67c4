"""Runs inside a real vLLM: prints the outcomes of a dry start for each case, as JSON.

Each case has a process of its own, forked once the slow imports are done.
"""

import json
import os
import sys
from pathlib import Path

import torch  # noqa: F401
import transformers  # noqa: F401

from vllm_images.runtime.serving import probe
from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.runtime.serving.dry.platform import stand_in
from vllm_images.runtime.serving.dry.request import named_models
from vllm_images.runtime.serving.dry.start import dry_start

stand_in("cuda")
parser = probe.serve_parser()
for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
    if os.fork():
        os.wait()
        continue
    os.environ.update(case.pop("env", {}))
    flags = case.pop("flags", {})
    image = {"model": "org/model", "flags": flags, "command": serve_argv("org/model", flags)}
    request = {"accelerator": "cuda", "draft": None, "draft_lack": "", "doubt": ""} | case
    request["models"] = named_models("org/model", flags)
    outcomes = {each.name: each[1:] for each in dry_start(image, request, lambda: parser)}
    print(f"\n{probe.RESULT_MARK}{json.dumps([name, outcomes])}", flush=True)
    os._exit(0)
