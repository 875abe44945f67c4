"""Work out a Plan's files and hash."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence

from vllm_images.catalog.files import AddedFile, load_files
from vllm_images.catalog.lock import Commits, Pin, PinKey, Pins, Resolution, Resolutions, pin_of
from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.recipes import Catalog, Recipe
from vllm_images.catalog.toolchain import BUILTIN_TEMPLATE, Toolchain
from vllm_images.plan import identity, image_config, model
from vllm_images.plan.about import FindMemory, about_labels
from vllm_images.plan.config_files import config_files
from vllm_images.plan.dockerfile import Renderer, added_steps, instructions, summary
from vllm_images.plan.image_config import PROFILES_LABEL, RECIPE_LABEL, ImageConfig
from vllm_images.plan.install import (
    DockerStep,
    PlannedInstall,
    described,
    plan_install,
    source_folder,
)
from vllm_images.plan.model import ContextFile, Plan, json_file
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES
from vllm_images.runtime.patching import adding
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.runtime.patching.model import Patch
from vllm_images.runtime.patching.plugins import module_name
from vllm_images.runtime.programs import program

FORMAT = 1
COPIED_FOLDERS = ("runtime", "patches", "install", "files", "config")
_MAX_COMMAND_LABEL = 16_000
_WANTED = "install/install.json"
_COPY_FILES = f"COPY files/ {adding.STAGED}/"


class Planner:
    def __init__(
        self,
        catalog: Catalog,
        toolchain: Toolchain,
        pins: Pins,
        installs: Resolutions,
        commits: dict[str, Commits],
        memory: FindMemory,
    ) -> None:
        self.memory = memory
        self.catalog = catalog
        self.toolchain = toolchain
        self.pins = pins
        self.installs = installs
        self.commits = commits
        self.renderer = Renderer(toolchain.templates)
        modules = {f"vllm_images_runtime/{path}": text for path, text in toolchain.runtime.items()}
        self.runtime = _copied(modules, within="runtime/")
        # The first steps run this by name; `apply` then writes it again with the other programs.
        self.runtime |= _copied({"patch": program("patch", "python3")}, 0o755, "runtime/")

    def plan(self, recipe: Recipe, base: str | None = None, platform: str | None = None) -> Plan:
        recipe = recipe.with_commits(self.commits.get(recipe.name, {}))
        patches, values, server = self.catalog.patches(recipe), recipe.values, recipe.server
        specs, base, platform = (
            [each.spec for each in patches],
            base or values.base,
            platform or values.platform,
        )
        names = sorted(values.env, key=lambda name: (name not in SEARCH_VARIABLES, name))
        env = {name: values.env[name] for name in names}
        watched = {name for each in recipe.variants for name in each.values.env} - env.keys()
        port = recipe.flags.port if server or recipe.awaits_model else None
        config = ImageConfig(env, _labels(recipe, base), port, tuple(sorted(watched)))
        added = load_files(recipe, self.catalog.project)
        pin = pin_of(self.pins, base, platform, recipe.name)
        is_own_base = (base, platform) == (values.base, values.platform)
        locked = self.installs.get(recipe.name)
        install = plan_install(self.catalog, recipe, pin, locked, is_own_base)
        files = _patch_files(patches) | _install_files(recipe, install)
        files |= _staged(added)
        files |= _copied(
            {"image.json": json_file(_description(recipe, base, platform, specs, env))}
        )

        plain = _template_values(recipe, base, specs) | config.template_values()
        own_steps = self._own_steps(recipe, plain)
        recipe_hash = identity.recipe_hash(files, specs, values.description, own_steps)
        later = {RECIPE_LABEL: recipe_hash, PROFILES_LABEL: ",".join(values.profiles)}
        later |= about_labels(recipe, base, install, self.memory)
        later |= sorted(values.labels.items())
        config = dataclasses.replace(config, labels=config.labels | later)
        flag_files = _copied(config_files(recipe), within="config/")
        labelled = plain | config.all_labels() | {"has_config_files": bool(flag_files)}
        files |= flag_files | self.runtime | self._dockerfile(recipe, labelled)
        plan_hash = identity.plan_hash(files)
        if install:  # the lock's hashes stand for these, so a checkout may lack them
            files |= {f"install/{k}": ContextFile(v, None) for k, v in install.linked().items()}
        if pin:
            pinned = {"base": model.from_image(base, pin), "base_digest": pin.digest}
            files |= self._dockerfile(recipe, labelled | pinned)

        needs_docker = [DockerStep(f"the script patch {e['name']}") for e in specs if "script" in e]
        if values.apt:
            has_python = any(each.startswith("python") for each in values.apt)
            needs_docker.append(DockerStep("`apt`", changes_python=has_python))
        needs_docker += install.needs_docker if install else []
        needs_docker += (
            [DockerStep(f"the steps of templates/{values.template}")] if own_steps else []
        )
        at_start = filter(adding.runs_at_start, added) if specs else ()
        needs_docker += [DockerStep(f"the start-up code in {path}") for path in at_start]
        return Plan(
            recipe=recipe,
            base=base,
            platform=platform,
            pin=pin,
            patches=specs,
            notes=[f"patch {each.spec['name']}: {note}" for each in patches for note in each.notes],
            config=config,
            files=dict(sorted(files.items())),
            hash=plan_hash,
            recipe_hash=recipe_hash,
            needs_docker=needs_docker,
            added=added,
            install=install,
        )

    def plan_as_locked(self, recipe: Recipe, pin: Pin | None, locked: Resolution | None) -> Plan:
        """Return the plan that the recipe would have with these entries in the lock."""
        other, values = copy.copy(self), recipe.values
        other.pins = {PinKey(values.base, values.platform): pin} if pin else {}
        other.installs = {recipe.name: locked} if locked else {}
        return other.plan(recipe)

    def _dockerfile(self, recipe: Recipe, values: dict[str, object]) -> dict[str, ContextFile]:
        where = recipe.origin.find("template").where
        text = self.renderer.render(recipe.values.template, values, where)
        if recipe.values.files and _COPY_FILES not in instructions(text):
            raise where.error(
                f"`files` needs this step in templates/{recipe.values.template}: {_COPY_FILES}"
            )
        return {"Dockerfile": ContextFile(text.encode(), None)}

    def _own_steps(self, recipe: Recipe, values: dict[str, object]) -> list[str]:
        name, where = recipe.values.template, recipe.origin.find("template").where
        text, _ = self.toolchain.templates.get(name, ("", None))
        is_first = hashlib.sha256(text.encode()).hexdigest() == identity.FIRST_TEMPLATE_HASH
        if is_first or text == self.toolchain.templates[BUILTIN_TEMPLATE][0]:
            return []
        own, usual = (
            instructions(self.renderer.render(each, values, where))
            for each in (name, BUILTIN_TEMPLATE)
        )
        for step in usual:
            if step.startswith(("FROM", "RUN", "ENTRYPOINT")) and step not in own:
                raise where.error(
                    f"templates/{name} leaves out a built-in step that the image needs; put it "
                    f"back: {step}"
                )
        return added_steps(identity.without_image_id(own), identity.without_image_id(usual))


def _description(
    recipe: Recipe, base: str, platform: str, specs: Sequence[Patch], env: dict[str, str]
) -> dict[str, object]:
    """Return image.json. It is in the recipe's hash, so leave out a new key that is unused."""
    stated = (recipe.values.base, recipe.values.platform)
    pins = (pin for each in recipe.variants if each.server for pin in each.server.commits.items())
    commits = {name: dict(sorted(each.items())) for name, each in sorted(dict(pins).items())}
    profiles = {
        name: {
            "description": recipe.values.profiles[name].description,
            "env": {
                k: each.values.env.get(k) for k, _ in sorted(each.values.env.items() ^ env.items())
            },
            **_started(each),
        }
        for name, each in recipe.profiles.items()
    }
    return {
        "format": FORMAT,
        "target": recipe.name,
        "base": base,
        "platform": platform,
        # So that an image built with --base differs from one of a recipe that had that base.
        **({"overrides": stated} if (base, platform) != stated else {}),
        "patches": [{"name": spec["name"], "digest": patch_digest(spec)} for spec in specs],
        "plugins": [module_name(spec["name"]) for spec in specs if "plugin" in spec],
        "env": env,
        "source": recipe.values.serve.source,
        **_started(recipe),
        **({"apt": recipe.values.apt} if recipe.values.apt else {}),
        **({"commits": commits} if commits else {}),
        **({"profiles": profiles} if profiles else {}),
        **({"labels": dict(sorted(labels.items()))} if (labels := recipe.values.labels) else {}),
    }


def _started(recipe: Recipe) -> dict[str, object]:
    server = recipe.server
    return {
        "model": "" if recipe.awaits_model else server and server.model,
        "flags": server.written if server else {},
        "command": recipe.process.argv,
    }


def _template_values(recipe: Recipe, base: str, specs: Sequence[Patch]) -> dict[str, object]:
    return {
        "target": recipe.name,
        "base": model.from_image(base, None),
        "base_digest": "",
        "home": IMAGE_DIR,
        "patch_command": ["python3", "-ISB", f"{IMAGE_DIR}/patch"],
        "install": recipe.values.install.packages if recipe.values.install else [],
        "removed": recipe.values.install.remove if recipe.values.install else [],
        "apt": recipe.values.apt,
        "files": sorted(recipe.values.files),
        "patches": specs,
        "summary": list(summary(recipe, specs)),
        "has_config_files": False,  # as the recipe's hash must see the steps without them
        "patch_names": [spec["name"] for spec in specs],
    }


def _labels(recipe: Recipe, base: str) -> dict[str, str]:
    command_text = json.dumps(recipe.process.argv)
    return {
        "org.opencontainers.image.title": recipe.name,
        "org.opencontainers.image.description": recipe.values.description,
        image_config.BASE_NAME_LABEL: base,
        image_config.TARGET_LABEL: recipe.name,
        # A Dockerfile line is limited; image.json has the command whatever its length.
        image_config.COMMAND_LABEL: command_text if len(command_text) <= _MAX_COMMAND_LABEL else "",
    }


def _patch_files(patches: Sequence[LoadedPatch]) -> dict[str, ContextFile]:
    files: dict[str, ContextFile] = {}
    for patch in patches:
        stem = f"patches/{patch.spec['name']}"
        files |= _copied({f"{stem}.json": json_file(patch.spec)})
        files |= _copied({f"{stem}/{name}": text for name, text in patch.files.items()}, 0o755)
    return files


def _staged(added: Mapping[str, AddedFile]) -> dict[str, ContextFile]:
    """The `apply` step puts these in their places, once it has looked at what is there."""
    files = {f"files/root{path}": ContextFile(each.content, None) for path, each in added.items()}
    listed = ContextFile(json_file(model.additions(added)), None)
    return files | {f"files/{adding.LIST}": listed} if added else {}


def _install_files(recipe: Recipe, install: PlannedInstall | None) -> dict[str, ContextFile]:
    if install is None:
        values = recipe.values.install  # which may still have `replace`
        return {_WANTED: ContextFile(json_file(described(values, {}, {})), None)} if values else {}
    files = _copied({_WANTED: json_file(described(install.values, install.local, install.sources))})
    files |= {f"install/{name}": ContextFile(wheel, None) for name, wheel in install.local.values()}
    for source in install.sources.values():
        files |= _copied({f"install/{source_folder(source)}/{k}": v for k, v in source.items()})
    return files | (locked_files(install.resolution) if install.resolution else {})


def locked_files(resolution: Resolution) -> dict[str, ContextFile]:
    """Return the file that has the Dockerfile install exactly these wheels."""
    wheels = [each.model_dump() for each in resolution.packages]
    return _copied({"install/lock.json": json_file(wheels)})


def _copied(
    contents: Mapping[str, bytes], mode: int = 0o644, within: str = ""
) -> dict[str, ContextFile]:
    return {
        within + path: ContextFile(content, f"{IMAGE_DIR}/{path}", mode)
        for path, content in contents.items()
    }
