"""Gather what all the checks of one command draw on."""

import bisect
import functools
from collections.abc import Mapping, Sequence

from vllm_images.check.python.outliner import cached_outliner
from vllm_images.check.server import CheckContext
from vllm_images.errors import Failure
from vllm_images.models.facts import Served
from vllm_images.plan.model import Plan
from vllm_images.sources.releases import Releases
from vllm_images.workspace import Workspace

_REGISTRY = "vllm/model_executor/models/registry.py"


def make_context(
    workspace: Workspace, plans: Sequence[Plan], served: Mapping[str, Served] | None = None
) -> CheckContext:
    served = served or workspace.served([plan.recipe for plan in plans])
    releases = Releases(workspace.cache, is_essential=False)
    newer = functools.cache(functools.partial(_first_release, releases))
    return CheckContext(cached_outliner(workspace.cache), workspace.cache, served, newer)


def _first_release(releases: Releases, architecture: str) -> str:
    """Return a clause on the first release that has it, or nothing if the index does not answer."""

    def has_it(number: int) -> bool:
        source = releases.open("vllm", listed[number]).tree.read(_REGISTRY) or b""
        # The architectures that vLLM has dropped are listed there too, each with a version.
        return f'"{architecture}": ('.encode() in source

    try:
        listed = releases.select("vllm", ">=0.11")
        if not has_it(len(listed) - 1):
            return f"; {listed[-1]['version']}, the newest release, has none either"
        first = bisect.bisect(range(len(listed)), False, key=has_it)
    except Failure:
        return ""
    return f"; vLLM {'first has' if first else 'already has'} one in {listed[first]['version']}"
