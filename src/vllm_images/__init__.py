"""Build patched vLLM images with a baked serve command, from one YAML recipe per target."""

from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.progress import Reporter, StderrReporter
from vllm_images.version import __version__ as __version__

__all__ = [
    "BadInput",
    "Built",
    "Bumped",
    "CapturedPatch",
    "Changes",
    "Comparison",
    "Diff",
    "Difference",
    "Downloaded",
    "Failure",
    "Inspection",
    "Locked",
    "Match",
    "Plan",
    "Project",
    "Published",
    "Rebased",
    "Report",
    "Reporter",
    "RunOptions",
    "Saved",
    "Script",
    "Shown",
    "Started",
    "StderrReporter",
    "Unreachable",
    "Verified",
    "Workload",
    "open_project",
    "read_prompts",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_images.api import Project, open_project
    from vllm_images.capture.script import Script
    from vllm_images.check.report import Report
    from vllm_images.deploy.service import RunOptions
    from vllm_images.measuring.prompts import read_prompts
    from vllm_images.measuring.workload import Workload
    from vllm_images.operations.build import Built
    from vllm_images.operations.capture_patch import CapturedPatch
    from vllm_images.operations.changes import Changes
    from vllm_images.operations.compare import Comparison
    from vllm_images.operations.diff import Diff
    from vllm_images.operations.download import Downloaded
    from vllm_images.operations.list_published import Published
    from vllm_images.operations.lock import Locked
    from vllm_images.operations.published import Inspection
    from vllm_images.operations.rebase_patch import Rebased
    from vllm_images.operations.render import Difference
    from vllm_images.operations.save_patch import Saved
    from vllm_images.operations.search import Match
    from vllm_images.operations.show import Shown
    from vllm_images.operations.start import Started
    from vllm_images.operations.verify import Verified
    from vllm_images.patchwork.bumping.summary import Bumped
    from vllm_images.plan.model import Plan
else:
    _HOMES = {
        "Project": "api",
        "open_project": "api",
        "read_prompts": "measuring.prompts",
        "Built": "operations.build",
        "Bumped": "patchwork.bumping.summary",
        "CapturedPatch": "operations.capture_patch",
        "Changes": "operations.changes",
        "Comparison": "operations.compare",
        "Difference": "operations.render",
        "Downloaded": "operations.download",
        "Inspection": "operations.published",
        "Locked": "operations.lock",
        "Plan": "plan.model",
        "Rebased": "operations.rebase_patch",
        "Report": "check.report",
        "Saved": "operations.save_patch",
        "Verified": "operations.verify",
        "Diff": "operations.diff",
        "Published": "operations.list_published",
        "Shown": "operations.show",
        "Started": "operations.start",
        "Match": "operations.search",
        "Script": "capture.script",
        "Workload": "measuring.workload",
        "RunOptions": "deploy.service",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"vllm_images has no {name}")
        from importlib import import_module

        return getattr(import_module(f"vllm_images.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *_HOMES]
