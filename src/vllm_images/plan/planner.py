"""Work out a Plan's files and hash."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from vllm_images.catalog.lock import Pins
from vllm_images.catalog.patches import LoadedPatch
from vllm_images.catalog.recipes import Recipe
from vllm_images.catalog.toolchain import BUILTIN_TEMPLATES, Toolchain
from vllm_images.plan import model
from vllm_images.plan.dockerfile import Renderer, instructions
from vllm_images.plan.model import File, Plan
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.runtime.patching.plugins import module_name
from vllm_images.runtime.programs import program
from vllm_images.runtime.serving.argv import serve_argv
from vllm_images.runtime.serving.endpoint import DEFAULT_PORT

FORMAT = 1
REVIEWED_FILES = ("Dockerfile", "image.json")
COPIED_FOLDERS = ("runtime", "patches", "install")
_MAX_COMMAND_LABEL = 16_000


class Planner:
    def __init__(self, toolchain: Toolchain, pins: Pins) -> None:
        self.toolchain = toolchain
        self.pins = pins
        self.renderer = Renderer(toolchain.templates)
        self.runtime = {
            f"runtime/vllm_images_runtime/{name}": File(source)
            for name, source in toolchain.runtime.items()
        }
        # The first steps run this by name; `apply` then writes it again with the other programs.
        self.runtime["runtime/patch"] = File(program("patch", "python3"), 0o755)

    def plan(
        self,
        recipe: Recipe,
        patches: Sequence[LoadedPatch],
        wheels: Mapping[str, tuple[str, bytes]],
        base: str | None = None,
        platform: str | None = None,
    ) -> Plan:
        values, specs = recipe.values, [patch.spec for patch in patches]
        stated = (values.base, values.platform)
        base, platform = base or values.base, platform or values.platform
        pin = self.pins.get((base, platform))
        command = values.command or serve_argv(values.serve.model, recipe.flags)
        port = None if values.command else recipe.flags.get("port", DEFAULT_PORT)
        env = dict(
            sorted(values.env.items(), key=lambda kv: (kv[0] not in SEARCH_VARIABLES, kv[0]))
        )
        labels = _labels(recipe, base, command)
        image = {
            "format": FORMAT,
            "target": recipe.name,
            "base": base,
            "platform": platform,
            # So that an image built with --base differs from one of a recipe that had that base.
            **({"overrides": stated} if (base, platform) != stated else {}),
            "patches": [{"name": spec["name"], "digest": patch_digest(spec)} for spec in specs],
            "plugins": [module_name(spec["name"]) for spec in specs if "plugin" in spec],
            "env": env,
            "source": values.serve.source,
            "model": values.serve.model,
            "flags": recipe.flags,
            "command": command,
        }
        context = {
            "target": recipe.name,
            "base": model.from_image(base, None),
            "base_digest": "",
            "home": IMAGE_DIR,
            "patch_command": ["python3", "-ISB", f"{IMAGE_DIR}/patch"],
            "install": values.install.packages if values.install else [],
            "patches": specs,
            "patch_names": [spec["name"] for spec in specs],
            "search_env": {name: env[name] for name in env if name in SEARCH_VARIABLES},
            "env": {name: env[name] for name in env if name not in SEARCH_VARIABLES},
            "labels": labels,
            "argument_labels": {
                model.PLAN_LABEL: "PLAN_HASH",
                model.BASE_DIGEST_LABEL: "BASE_DIGEST",
            },
            "port": port,
            "entrypoint": model.ENTRYPOINT,
            "health": {"command": model.HEALTH_COMMAND, "retries": model.HEALTH_RETRIES}
            | model.HEALTH_SECONDS,
        }
        dockerfile, has_own_steps = self._dockerfile(recipe, context)
        files = self.runtime | _patch_files(patches) | _install_files(recipe, wheels)
        files |= {"image.json": _json_file(image), "Dockerfile": File(dockerfile.encode())}
        plan_hash = _hash(files)
        if pin:
            context |= {"base": model.from_image(base, pin), "base_digest": pin.digest}
            files["Dockerfile"] = File(self._dockerfile(recipe, context)[0].encode())
        needs_docker = [f"the script patch {spec['name']}" for spec in specs if "script" in spec]
        needs_docker += ["`install`"] if values.install else []
        needs_docker += [f"the steps of templates/{values.template}"] if has_own_steps else []
        return Plan(
            recipe=recipe,
            base=base,
            platform=platform,
            pin=pin,
            patches=specs,
            notes=[f"patch {each.spec['name']}: {note}" for each in patches for note in each.notes],
            command=command,
            port=port,
            env=env,
            labels=labels,
            files=dict(sorted(files.items())),
            hash=plan_hash,
            needs_docker=needs_docker,
        )

    def _dockerfile(self, recipe: Recipe, context: dict[str, Any]) -> tuple[str, bool]:
        """The text, and whether it does anything that the built-in template does not."""
        name, where = recipe.values.template, recipe.origin.find("template").where
        standard = f"{BUILTIN_TEMPLATES}Dockerfile.j2"
        rendered = self.renderer.render(name, context, where)
        if self.toolchain.templates[name] == self.toolchain.templates[standard]:
            return rendered, False
        own, usual = (
            instructions(rendered),
            instructions(self.renderer.render(standard, context, where)),
        )
        for step in usual:
            if step.startswith(("FROM", "RUN", "ENTRYPOINT")) and step not in own:
                raise where.error(f"templates/{name} must keep this built-in step: {step}")
        return rendered, own != usual


def _labels(recipe: Recipe, base: str, command: list[str]) -> dict[str, str]:
    command_text = json.dumps(command)
    return {
        "org.opencontainers.image.title": recipe.name,
        "org.opencontainers.image.description": recipe.values.description,
        model.BASE_NAME_LABEL: base,
        model.TARGET_LABEL: recipe.name,
        # A Dockerfile line is limited; image.json has the command whatever its length.
        model.COMMAND_LABEL: command_text if len(command_text) <= _MAX_COMMAND_LABEL else "",
    }


def _patch_files(patches: Sequence[LoadedPatch]) -> dict[str, File]:
    files = {}
    for patch in patches:
        stem = f"patches/{patch.spec['name']}"
        files[f"{stem}.json"] = _json_file(patch.spec)
        files |= {f"{stem}/{name}": File(content, 0o755) for name, content in patch.files.items()}
    return files


def _install_files(recipe: Recipe, wheels: Mapping[str, tuple[str, bytes]]) -> dict[str, File]:
    install = recipe.values.install
    if install is None:
        return {}
    packages = [f"./{wheels[each][0]}" if each in wheels else each for each in install.packages]
    files = {f"install/{name}": File(content) for name, content in wheels.values()}
    return files | {
        "install/install.json": _json_file(install.model_dump() | {"packages": packages})
    }


def _json_file(value: object) -> File:
    return File(json.dumps(value, indent=2).encode() + b"\n")


def _hash(files: Mapping[str, File]) -> str:
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(f"{name!a} {file.mode:o} {len(file.content)}\n".encode() + file.content)
    return digest.hexdigest()
