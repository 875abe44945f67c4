"""Take the patches whose fix a new base has off the recipes that no longer need them."""

from collections.abc import Sequence
from pathlib import Path

from vllm_images import git
from vllm_images.catalog.recipes import Catalog
from vllm_images.errors import BadInput, Failure, Unreachable, shown
from vllm_images.patchwork import recipe_edits
from vllm_images.patchwork.base import PatchStack, open_source, patch_base_of, users_of
from vllm_images.patchwork.bumping.carrying import RebaseResult
from vllm_images.patchwork.sharing import files_of, users_outside
from vllm_images.workspace import Workspace


def retire(workspace: Workspace, results: Sequence[RebaseResult]) -> Workspace:
    """Remove each entry that none of its users needs, and then each patch that none lists."""
    files, recipes = workspace.files, list(map(workspace.catalog.recipe, workspace.targets))
    wanted = {recipe.name: dict.fromkeys(recipe.values.patches) for recipe in recipes}
    fixed = [result for result in results if result.is_retired]
    for result in fixed:
        entries = {r.name: recipe_edits.listing_files(files, r, result.patch) for r in recipes}
        for path in entries[result.plan.name]:
            users = [name for name in entries if path in entries[name]]
            if all(_has_fix(workspace, name, result.patch, results) for name in users):
                files = recipe_edits.without_entry(files, path, result.patch)
        # An entry that others need does no harm where the build finds the fix present.
        if (
            not result.may_stay_listed
            or result.outcome == "dropped"
            or not entries[result.plan.name]
        ):
            del wanted[result.plan.name][result.patch]
    for recipe in map(Catalog(files).recipe, wanted):
        for lost in wanted[recipe.name].keys() - set(recipe.values.patches):
            del wanted[recipe.name][lost]
    retired = workspace.with_pending(recipe_edits.with_patch_lists(files, wanted).pending)
    unlisted = {result.patch for result in fixed if not users_of(retired, result.patch)}
    gone = [path for name in sorted(unlisted) for path in _spare_files(retired, name)]
    return retired.with_pending(dict.fromkeys(gone))


def _has_fix(
    workspace: Workspace, target: str, patch: str, results: Sequence[RebaseResult]
) -> bool:
    for result in results:
        if (result.plan.name, result.patch) == (target, patch):
            return result.is_retired
    plan = workspace.plan(target)
    try:
        source, _ = open_source(workspace, plan.request, None, ())
    except (BadInput, Unreachable) as error:
        workspace.reporter.warn(
            f"the patch {patch} is kept, as {target} may still need it: {error.cause}"
        )
        return False
    verdict = patch_base_of(workspace, PatchStack.of(plan), patch, source).verdict
    return bool(verdict and verdict.retire)


def _spare_files(workspace: Workspace, name: str) -> list[Path]:
    """Return a patch's files if git has them all, and nothing else in the project uses one.

    Other projects may list a built-in patch.
    """
    project, manifest = workspace.files, workspace.catalog.patch(name).manifest
    folder = manifest.parent
    top = next((each for each in folder.parents if (each / ".git").exists()), None)
    if top is None or project.root == project.builtin or not project.owns(folder):
        return []
    if user := next(iter(users_outside(project, folder).values()), None):
        workspace.reporter.note(f"{shown(folder)} is kept, as {shown(user)} uses it")
        return []
    try:
        changed = git.run("status", "--porcelain", "--ignored", "--", str(folder), cwd=top).stdout
    except Failure:
        return []
    inside = list(folder.rglob("*"))
    # Git vouches only for a link, but what would be deleted is the file that it points to.
    has_link = folder.resolve() != folder or any(each.is_symlink() for each in inside)
    return [] if changed or has_link else files_of(project, manifest)
