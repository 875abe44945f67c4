"""Runs inside a real vLLM: prints the outcome of the `chat` check for each case, as JSON."""

import contextlib
import json
import multiprocessing
import sys
from pathlib import Path

import shims  # noqa: F401

from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.verifier import probe
from vllm_images.verifier.chat.check import check_chat


def outcome(case):
    name, (folder, flags) = case
    parsed = probe.serve_parser().parse_args(serve_argv("org/model", flags)[1:])
    return f"\n{probe.RESULT_MARK}{json.dumps([name, check_chat(parsed, Path(folder))])}"


if __name__ == "__main__":
    first, *others = json.loads(Path(sys.argv[1]).read_text()).items()
    print(outcome(first), flush=True)
    from vllm.tool_parsers import ToolParserManager

    for name in ToolParserManager.list_registered():
        with contextlib.suppress(Exception):
            ToolParserManager.get_tool_parser(name)
    # vLLM keeps every tokenizer, so each process takes only a few cases.
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=10) as pool:
        print(*pool.imap(outcome, others), sep="\n")
