"""Build patched vLLM images with a baked serve command, from one YAML recipe per target."""

from vllm_images.errors import BadInput, Failure, Unreachable
from vllm_images.progress import Reporter, StderrReporter

__all__ = [
    "BadInput",
    "Failure",
    "Project",
    "Reporter",
    "StderrReporter",
    "Unreachable",
    "open_project",
]
__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_images.api import Project, open_project
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"vllm_images has no {name}")
        from vllm_images import api

        return getattr(api, name)
