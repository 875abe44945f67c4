"""A patch's base is what it meets: a source, with the patches before it applied."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from vllm_images.bases.opening import Sources
from vllm_images.check.patches.reader import CachedReader
from vllm_images.check.patches.stack import judge_patches, steps_left
from vllm_images.check.python.outliner import cached_outliner
from vllm_images.errors import BadInput, Failure
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.install import DockerStep
from vllm_images.plan.model import Plan
from vllm_images.plan.request import BaseRequest
from vllm_images.runtime.patching.model import Patch, Verdict
from vllm_images.runtime.patching.tree import Overlay, Tree
from vllm_images.sources import Source
from vllm_images.workspace import Workspace


@dataclass(frozen=True)
class PatchBase:
    source: Source
    tree: Overlay
    earlier: list[Verdict]
    verdict: Verdict | None  # none for a patch that does not exist yet
    companions: Sequence[str] = ()  # their addresses

    @property
    def title(self) -> str:
        """Return a name for the source that means the same on another machine."""
        source = self.source
        if not source.address.startswith(("/", LAYOUT_PREFIX)):
            return source.label
        version = source.tree.version("vllm")
        return f"vllm {version}" if version else source.address.rpartition("/")[2]


@dataclass(frozen=True)
class PatchStack:
    """These are the patches that go onto one base, in their order."""

    request: BaseRequest
    patches: Sequence[Patch]
    needs_docker: Sequence[DockerStep] = ()

    @classmethod
    def of(cls, plan: Plan) -> "PatchStack":
        return cls(plan.request, plan.patches, plan.needs_docker)


def patch_base_of(workspace: Workspace, stack: PatchStack, name: str, source: Source) -> PatchBase:
    """Check the patches as `check` does."""
    reader = CachedReader(cached_outliner(workspace.cache), workspace.cache)
    steps = steps_left(stack.needs_docker, stack.request, source)
    verdicts = judge_patches(stack.patches, steps, source, reader).verdicts
    at = next((n for n, each in enumerate(verdicts) if each.name == name), len(verdicts))
    changes = {path: new for each in verdicts[:at] for path, new in each.changes.items()}
    own = next(iter(verdicts[at:]), None)
    return PatchBase(source, Overlay(source.tree, changes), verdicts[:at], own)


def stack_for(
    workspace: Workspace, name: str, target: str | None, packages: Collection[str] = ()
) -> PatchStack:
    """Return the target's patches, with this one last if it is not listed, or else it alone."""
    stack = PatchStack.of(_plan_before(workspace, target, name)) if target else None
    stack = stack or PatchStack(BaseRequest(), [])
    is_listed = any(each["name"] == name for each in stack.patches)
    stored = None if is_listed else workspace.catalog.find_patch(name)
    patches = [*stack.patches, *([stored.spec] if stored else [])]
    return PatchStack(stack.request.reading(patches, packages), patches, stack.needs_docker)


def _plan_before(workspace: Workspace, target: str, name: str) -> Plan:
    """A recipe may list a patch before it is first saved."""
    recipe = workspace.catalog.recipe(target)
    listed = recipe.values.patches
    if name not in listed or workspace.catalog.find_patch(name):
        return workspace.plan(target)
    values = recipe.values.model_copy(update={"patches": listed[: listed.index(name)]})
    return workspace.planner.plan(dataclasses.replace(recipe, values=values))


def open_source(
    workspace: Workspace, request: BaseRequest, typed: str | None, companions: Sequence[str]
) -> tuple[Source, list[str]]:
    """Open a source, or else the base. Return the addresses of its companions too."""
    sources = Sources(workspace)
    source = sources.one(typed, request) if typed else sources.base(request)
    opened = [sources.companion(each, request) for each in companions]
    source = source.with_companions(opened)
    if failure := source.install_failure:
        workspace.reporter.warn(
            f"the patch is tried on {source.label} without the packages under `install`; if it "
            f"uses them, confirm it with a build. They could not be installed: {failure}"
        )
    if not any(map(source.tree.has_package, request.search.packages)):
        raise BadInput(
            f"{source.label} does not contain {' or '.join(sorted(request.search.packages))}"
        )
    return source, [each.address for each in opened]


def open_packages(workspace: Workspace, typed: str, names: Iterable[str]) -> Tree:
    request = BaseRequest().reading([], [each for each in names if each.isidentifier()])
    return open_source(workspace, request, typed, ())[0].tree


def open_patch_base(
    workspace: Workspace, stack: PatchStack, name: str, typed: str | None, companions: Sequence[str]
) -> PatchBase:
    """Return the patch's base in a source, if every patch before it fits there."""
    source, addresses = open_source(workspace, stack.request, typed, companions)
    patch_base = patch_base_of(workspace, stack, name, source)
    for each in patch_base.earlier:
        said = f"{each.name}, which comes before {name}, is {each.state} on {source.label}"
        if each.failed:
            raise Failure(f"{said}; rebase that first\n{each.detail}")
        if each.state == "unchecked" and not each.changes:
            workspace.reporter.warn(f"{said}, and is not applied: {each.detail}")
    return dataclasses.replace(patch_base, companions=addresses)


def users_of(workspace: Workspace, name: str) -> list[str]:
    recipes = map(workspace.catalog.recipe, workspace.targets)
    return [each.name for each in recipes if name in each.values.patches]


def only_user(workspace: Workspace, name: str, option: str) -> str:
    """Return the target whose base is meant when no source is named."""
    users = users_of(workspace, name)
    if len(users) != 1:
        listed = f"; the patch is used by {', '.join(users)}" if users else ""
        raise BadInput(
            f"say which vLLM to work on: pass {option} with a release or image, or --target to "
            f"use a target's base{listed}"
        )
    return users[0]
