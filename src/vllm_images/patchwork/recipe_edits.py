"""Work out the edits to recipes that change a base or drop a patch. Nothing is written."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from vllm_images.catalog.project import ProjectFiles
from vllm_images.catalog.recipes import Catalog, Recipe
from vllm_images.catalog.yaml_edit import YamlEditor


def with_base(
    project: ProjectFiles, recipes: Iterable[Recipe], base: str, only: bool
) -> ProjectFiles:
    """Change each base where it is written, or with `only` in the target's own file."""
    for recipe in recipes:
        written = recipe.origin.find("base").where.file
        path = written if project.owns(written) and not only else recipe.files[-1]
        if recipe.values.base != base:
            editor = YamlEditor(path, project.pending)
            editor.put(("base",), base)
            project = project.with_pending({path: editor.content})
    return project


def listing_files(project: ProjectFiles, recipe: Recipe, patch: str) -> list[Path]:
    """Return the project's own files through which a recipe has a patch."""
    listed = recipe.origin.find("patches").items if recipe.values.patches else []
    files = (node.where.file for node in listed if node.value == patch)
    return [path for path in dict.fromkeys(files) if project.owns(path)]


def without_entry(project: ProjectFiles, path: Path, patch: str) -> ProjectFiles:
    editor = YamlEditor(path, project.pending)
    while patch in ([listed] if isinstance(listed := _patches_in(editor), str) else listed):
        if isinstance(listed, str):
            editor.put(("patches",), [])
        else:
            editor.remove(("patches", listed.index(patch)))
    return project.with_pending({path: editor.content})


def with_patch_lists(project: ProjectFiles, wanted: Mapping[str, Collection[str]]) -> ProjectFiles:
    """Give each target that would inherit other patches than these a list of its own."""
    catalog = Catalog(project)
    for name in sorted(wanted, key=lambda name: len(catalog.recipe(name).files)):  # parents first
        recipe = catalog.recipe(name)
        if list(dict.fromkeys(recipe.values.patches)) != list(wanted[name]):
            editor = YamlEditor(recipe.files[-1], project.pending)
            editor.put(("patches",), list(wanted[name]), tag="!replace")
            project = project.with_pending({recipe.files[-1]: editor.content})
            catalog = Catalog(project)
    return project


def _patches_in(editor: YamlEditor) -> list[str] | str:
    found = editor.root().locate("patches")
    listed: list[str] | str = found[0].entries[found[1]][1].plain() if found else []
    return listed
