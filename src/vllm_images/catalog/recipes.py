"""Load a target's recipe, with all that it extends and its patches."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm_images.catalog import document, text
from vllm_images.catalog.document import Node
from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.flags import normalise_serve, secret_error, typed_flags
from vllm_images.catalog.merge import merge
from vllm_images.catalog.packages import is_path
from vllm_images.catalog.process import Program, Server
from vllm_images.catalog.profiles import PROFILES, profile_trees
from vllm_images.catalog.project import ProjectFiles, require_patch_name, yaml_file
from vllm_images.catalog.recipe_schema import SHORT_FORMS, RecipeFile
from vllm_images.catalog.validation import validate
from vllm_images.errors import BadInput, NotFound, Where, shown, suggestion
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES
from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.runtime.serving.profiles import unknown_profile
from vllm_images.runtime.serving.revisions import usable
from vllm_images.runtime.serving.secrecy import (
    is_secret,
    is_secret_variable,
    value_holds_credential,
)

if TYPE_CHECKING:
    from vllm_images.catalog.patches import LoadedPatch

MAX_EXTENDS_DEPTH = 16
MAX_EXTENDED_FILES = 256
MAX_WHEEL_BYTES = 256 << 20
_BUILTIN_PREFIX = "builtin:"


@dataclass(frozen=True)
class Recipe:
    name: str
    values: RecipeFile
    process: Server | Program
    origin: Node  # the merged tree, for where each value came from
    files: Sequence[Path] = ()  # all that it is made of, its own last
    profiles: Mapping[str, Recipe] = field(default_factory=dict)  # the recipe as each leaves it
    profile: str | None = None  # the one that has been laid over it
    unset: frozenset[str] = frozenset()  # the image's variables that this profile removes
    inherited_accepts: frozenset[str] = frozenset()  # the subjects that a profile did not add
    inherits_chip: bool = False  # from a built-in file, so its author may have meant another

    @property
    def title(self) -> str:
        return f"{self.name} ({self.profile})" if self.profile else self.name

    @property
    def variants(self) -> list[Recipe]:
        """Return every way to serve it: with no profile, and then with each."""
        return [self, *self.profiles.values()]

    def with_profile(self, name: str | None) -> Recipe:
        if name is None:
            return self
        if name not in self.profiles:
            raise BadInput(unknown_profile(self.name, name, self.profiles))
        return self.profiles[name]

    def with_commits(self, commits: Mapping[str, Mapping[str, str]]) -> Recipe:
        """Return it with these commits of its models, in place of any others."""
        if not self.server:
            return self
        profiles = {name: each.with_commits(commits) for name, each in self.profiles.items()}
        server = replace(self.server, commits=usable(commits, self.values.env))
        return replace(self, process=server, profiles=profiles)

    @property
    def server(self) -> Server | None:
        return self.process if isinstance(self.process, Server) else None

    @property
    def awaits_model(self) -> bool:
        """Tell whether it is a patched base, whose model and flags are given at the start."""
        return not (self.server or self.values.command)

    @property
    def flags(self) -> Flags:
        """A program has none."""
        return self.server.flags if self.server else Flags({})

    def summary(self) -> dict[str, Any]:
        """Return the JSON that `list` prints of it."""
        values, server = self.values, self.server
        return {
            "target": self.name,
            **values.model_dump(include={"description", "hardware", "platform", "base"}),
            "chip": values.run.chip,
            "model": server and server.model,
            "speculative": self.flags.speculation.get("method"),
            "patches": list(dict.fromkeys(values.patches)),
            "profiles": list(self.profiles),
            "evidence": dict(values.evidence),
        }


class Catalog:
    """A catalogue reads each file once, however many targets use it."""

    def __init__(self, project: ProjectFiles) -> None:
        self.project = project
        self._files: dict[Path, tuple[Node, list[tuple[Path, Where]]]] = {}
        self._patches: dict[str, LoadedPatch] = {}

    def recipe(self, target: str) -> Recipe:
        name = self.project.target(target)
        path = self.project.targets[name]
        layers: list[Node] = []
        self._collect(text.inside(self.project.root, path, Where(path, 1)), [], layers)
        merged = Node({}, layers[-1].where)
        for layer in layers:
            merged = merge(merged, layer)
        trees = profile_trees(layers, merged, self.project.owns)
        if (written := merged.mapping.get(PROFILES)) and written.mapping:
            kept = {key: node for key, node in written.mapping.items() if key in trees}
            merged.mapping[PROFILES] = written._replace(value=kept)
        recipe = recipe_of(name, merged, [each.where.file for each in layers])
        profiles = {key: self._marked(_profile(recipe, key, tree)) for key, tree in trees.items()}
        return replace(self._marked(recipe), profiles=profiles)

    def _marked(self, recipe: Recipe) -> Recipe:
        owns, stated_in = self.project.owns, recipe.origin.find("run", "chip").where.file
        inherits = recipe.values.run.chip and owns(recipe.files[-1]) and not owns(stated_in)
        return replace(recipe, inherits_chip=bool(inherits))

    def patches(self, recipe: Recipe) -> list[LoadedPatch]:
        listed = recipe.origin.mapping["patches"].items if recipe.values.patches else []
        named = {node.text("a patch's name"): node.where for node in listed}
        return [self.patch(name, where) for name, where in named.items()]

    def patch(self, name: str, where: Where | None = None) -> LoadedPatch:
        """Return the project's patch of this name, or else the built-in one."""
        if found := self.find_patch(name, where):
            return found
        cause = f"there is no recipes/patches/{name}{suggestion(name, self.project.patch_names())}"
        raise where.error(cause) if where else NotFound(cause)

    def find_patch(self, name: str, where: Where | None = None) -> LoadedPatch | None:
        from vllm_images.catalog.patches import load_patch  # `list` needs no patch engine

        if name in self._patches:
            return self._patches[name]
        error = where.error if where else BadInput
        require_patch_name(name, error)
        for root in self.project.roots:
            folder = root / "recipes/patches" / name
            if manifest := yaml_file(folder / "patch", self.project.pending):
                text.inside(root, manifest, where or Where(manifest, 1))
                self._patches[name] = load_patch(manifest, root, self.project.pending)
                return self._patches[name]
            if folder.is_dir() and any(folder.iterdir()):
                raise error(f"{shown(folder)} has no patch.yaml")
        return None

    def wheels(self, recipe: Recipe) -> dict[str, tuple[str, bytes]]:
        """Return each local wheel's file name and content, by its text under `install`."""
        wheels = {}
        packages = recipe.values.install.packages if recipe.values.install else []
        for index, package in enumerate(packages):
            if is_path(package):
                where = recipe.origin.find("install", "packages", index).where
                root = self.project.root_of(where.file)
                path = text.inside(root, where.file.parent / package, where)
                wheels[package] = (path.name, text.read_bytes(path, MAX_WHEEL_BYTES))
        return wheels

    def wheel_folders(self, recipe: Recipe) -> dict[str, Path]:
        """Return each folder of `install.find_links`, by its text there."""
        folders = {}
        links = recipe.values.install.find_links if recipe.values.install else []
        for index, link in enumerate(links):
            if "://" not in link:
                where = recipe.origin.find("install", "find_links", index).where
                root = self.project.root_of(where.file)
                folders[link] = text.inside(root, where.file.parent / link, where)
                if not folders[link].is_dir():
                    raise where.error(f"install.find_links: there is no folder {link}")
        return folders

    def _collect(self, path: Path, chain: list[Path], layers: list[Node]) -> None:
        node, parents = self._file(path)
        chain = [*chain, path]
        for parent, where in parents:
            if parent in chain:
                circle = " -> ".join(map(shown, [*chain, parent]))
                raise where.error(
                    f"these files extend each other in a loop: {circle}; remove one `extends`"
                )
            if len(chain) > MAX_EXTENDS_DEPTH or len(layers) >= MAX_EXTENDED_FILES:
                limits = f"{MAX_EXTENDS_DEPTH} levels or {MAX_EXTENDED_FILES} files"
                raise where.error(
                    f"the chain of `extends` is over the limit of {limits}; merge some of those "
                    "files"
                )
            self._collect(parent, chain, layers)
        layers.append(node)

    def _file(self, path: Path) -> tuple[Node, list[tuple[Path, Where]]]:
        if path not in self._files:
            node = document.load(path, self.project.pending)
            # Keys that start with x- only hold anchors.
            values = {key: each for key, each in node.mapping.items() if not key.startswith("x-")}
            if "serve" in values:
                values["serve"] = normalise_serve(values["serve"])
            for key in values.keys() & SHORT_FORMS.keys():
                values[key] = _long_form(values[key], SHORT_FORMS[key])
            if "files" in values:
                values["files"] = _each(values["files"], lambda each: _long_form(each, "from"))
            if PROFILES in values:
                values[PROFILES] = _each(values[PROFILES], normalise_serve)
            parents = values.pop("extends").items if "extends" in values else []
            found = [(self._parent(path, each), each.where) for each in parents]
            self._files[path] = (node._replace(value=values), found)
        return self._files[path]

    def _parent(self, child: Path, node: Node) -> Path:
        """Return the file beside the child, or else the built-in file of that path."""
        name, root = node.text("extends").replace("\\", "/"), self.project.root_of(child)
        builtin = self.project.builtin / "recipes"
        places = [(self.project.builtin, builtin / name.removeprefix(_BUILTIN_PREFIX))]
        if not name.startswith(_BUILTIN_PREFIX):
            places.insert(0, (root, child.parent / name))
        for root, path in places:
            if found := yaml_file(text.inside(root, path, node.where)):
                return text.inside(root, found, node.where)
        known = [os.path.relpath(path, child.parent) for path in child.parent.rglob("*.y*ml")]
        known += [f"{_BUILTIN_PREFIX}{path.stem}" for path in builtin.glob("*.yaml")]
        raise node.where.error(f"extends: there is no {name}{suggestion(name, known)}")


def _long_form(node: Node, main_key: str) -> Node:
    """Spell a short form out, so that it merges as its long form does."""
    if isinstance(node.value, dict) or node.is_null:
        return node
    return node._replace(value={main_key: node._replace(replace=False)}, unquoted=False)


def _each(node: Node, change: Callable[[Node], Node]) -> Node:
    changed = {key: change(each) for key, each in node.mapping.items()}
    return node._replace(value=changed) if changed else node


def recipe_of(name: str, merged: Node, files: Sequence[Path]) -> Recipe:
    values = validate(RecipeFile, merged)
    _refuse_secrets(values, merged)
    for subject in (e for e in values.accept if e in values.patches or e.startswith("files ")):
        what = "a patch's state" if subject in values.patches else "a file's place"
        raise merged.find("accept", subject).where.error(
            f"accept: an error in {what} cannot be accepted; fix it instead"
        )
    _refuse_both(values, merged)
    flags = typed_flags(merged.mapping["serve"]) if "serve" in merged.mapping else {}
    port = flags.get("port", 1)
    if type(port) is not int or not 0 < port < 65536:
        raise merged.find("serve", "args", "port").where.error(f"{port!r} is not a port")
    model = values.serve.model
    process = Server(model, flags) if model else Program(values.command or serve_argv(None, {}))
    return Recipe(name, values, process, merged, files)


def _refuse_both(values: RecipeFile, merged: Node) -> None:
    if not values.install:
        return
    added = {import_name(re.split(r"[^\w.-]", each)[0]) for each in values.install.packages}
    for index, name in enumerate(values.install.remove):
        if import_name(name) in added:
            raise merged.find("install", "remove", index).where.error(
                f"{name} is listed under both install.packages and install.remove; keep one of them"
            )


def _profile(recipe: Recipe, name: str, tree: Node) -> Recipe:
    if not recipe.server:
        raise tree.where.error(
            "a recipe with `profiles` needs serve.model; set it, or remove the profiles"
        )
    varied = recipe_of(recipe.name, tree, recipe.files)
    if not varied.server:
        raise tree.where.error("a profile cannot remove serve.model")
    had, has = recipe.values.env, varied.values.env
    for variable in (each for each in SEARCH_VARIABLES if had.get(each) != has.get(each)):
        raise tree.find("env", variable).where.error(
            f"a profile cannot change {variable}, which decides whether the patched vLLM runs; "
            "set it in the recipe's own `env`"
        )
    unset, inherited = frozenset(had.keys() - has.keys()), frozenset(recipe.values.accept)
    return replace(varied, profile=name, unset=unset, inherited_accepts=inherited)


def _refuse_secrets(values: RecipeFile, merged: Node) -> None:
    for variable, value in values.env.items():
        is_key_file = re.fullmatch(r"/.*\.(pem|key)", value)
        if value and not is_key_file and is_secret_variable(variable, value):
            raise secret_error(variable, merged.find("env", variable).where, variable)
    for key, node in merged.leaves():
        is_baked = key.partition(".")[0] in ("serve", "command", "labels")
        if is_baked and isinstance(node.value, str) and value_holds_credential(node.value):
            raise node.where.error(
                f"{key} holds a credential, which must not be baked into an image; "
                "give it when the image is started"
            )
    for index, word in enumerate(values.command):
        flag, equals, _ = word.partition("=")
        valued = equals or not [*values.command, "-"][index + 1].startswith("-")
        if flag.startswith("--") and is_secret(flag) and valued:
            raise secret_error(flag, merged.find("command", index).where, "a variable")
