"""Make a plan for patches that no recipe is named for, as an image is opened for a plan."""

from collections.abc import Sequence

from vllm_images.catalog.document import Node
from vllm_images.catalog.process import Program
from vllm_images.catalog.recipe_schema import RecipeFile
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import Where
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.model import Plan
from vllm_images.workspace import Workspace

_NO_BASE = f"{LAYOUT_PREFIX}none"
_NO_PROGRAM = ["true"]


def bare_plan(workspace: Workspace, names: Sequence[str]) -> Plan:
    """Return a plan with these patches, no base and no server. It has the first one's name."""
    manifests = [workspace.catalog.patch(name).manifest for name in names]
    where = Where(manifests[0] if names else workspace.files.root, 1)
    values = RecipeFile(base=_NO_BASE, patches=list(names), command=_NO_PROGRAM)
    origin = Node({"patches": Node([Node(name, where) for name in names], where)}, where)
    recipe = Recipe(names[0] if names else "none", values, Program(_NO_PROGRAM), origin)
    return workspace.planner.plan(recipe)
