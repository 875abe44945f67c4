"""Tell what differs between two images or targets, with no pull."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllm_images.catalog.project import names_image
from vllm_images.catalog.recipes import Recipe
from vllm_images.oci.image import parse_env
from vllm_images.plan import about
from vllm_images.plan.image_config import BASE_DIGEST_LABEL, ENTRYPOINT, VLLM_LABEL
from vllm_images.plan.model import Launch, Plan, additions
from vllm_images.running.named import open_named
from vllm_images.runtime.patching.judge import patch_digest
from vllm_images.runtime.patching.model import Addition
from vllm_images.runtime.serving.caches import IMAGE_ID
from vllm_images.runtime.serving.profiles import BAKED
from vllm_images.sources import base_index
from vllm_images.workspace import Workspace

Facts = dict[str, Mapping[str, Any] | None]  # by section, with None for one that is not known
_WHOLE_ENV = "all variables"


class Change(NamedTuple):
    section: str
    name: str
    a: Any  # None where that side lacks it
    b: Any


@dataclass(frozen=True)
class Diff:
    a: str
    b: str
    changes: list[Change]
    not_compared: dict[str, str]  # why, by section

    def as_json(self) -> dict[str, Any]:
        changes = [each._asdict() for each in self.changes]
        return {"a": self.a, "b": self.b, "changes": changes, "not_compared": self.not_compared}


def diff(workspace: Workspace, a: str, b: str, *, published: bool = False) -> Diff:
    """Compare two images or targets. Of an image, only the last layers are read."""
    left, right = (_facts(workspace, each, published) for each in (a, b))
    whole = [each.pop(_WHOLE_ENV, None) for each in (left, right)]
    if all(whole):  # a target's base is not read, so only two images show its variables
        left["variables"], right["variables"] = whole
    changes, not_compared = [], {}
    for section, old in left.items():
        if old is None or (new := right[section]) is None:
            lacking = [name for name, side in ((a, left), (b, right)) if side[section] is None]
            not_compared[section] = f"not known of {' or '.join(dict.fromkeys(lacking))}"
            continue
        pairs = (Change(section, key, old.get(key), new.get(key)) for key in sorted({*old, *new}))
        changes += [each for each in pairs if json.dumps(each.a) != json.dumps(each.b)]
    return Diff(a, b, changes, not_compared)


def _facts(workspace: Workspace, typed: str, published: bool) -> Facts:
    if not names_image(typed):
        plan = workspace.plan(typed)
        patches = {each["name"]: patch_digest(each) for each in plan.patches}
        packages = json.loads(plan.config.labels[about.PACKAGES_LABEL] or "null")
        files = additions(plan.added)
        facts = _sections(plan, plan.base_digest, _locked_vllm(plan), patches, packages, files)
        return facts | {"start": {"entrypoint": ENTRYPOINT}}
    named = open_named(workspace, typed, published)
    found, label = named.recorded, named.image.labels.get
    base = label(BASE_DIGEST_LABEL), label(VLLM_LABEL)
    facts = _sections(
        found.launch, *base, found.patches, found.packages, named.record.get("added", {})
    )
    facts["start"] = {"entrypoint": named.entrypoint}
    env = parse_env(named.image.settings)
    facts[_WHOLE_ENV] = {k: v for k, v in env.items() if not k.startswith((IMAGE_ID, BAKED))}
    return facts | {"run": None} if about.RUN_LABEL not in named.image.labels else facts


def _locked_vllm(plan: Plan) -> str | None:
    index = plan.pin and base_index.find(plan.pin.index, plan.pin.digest, plan.request.search)
    install = plan.recipe.values.install
    is_replaced = install and "vllm" in install.replace
    return index["site"]["versions"].get("vllm") if index and not is_replaced else None


def _sections(
    plan: Launch,
    base_digest: str | None,
    vllm: str | None,
    patches: Mapping[str, str],
    packages: list[str] | None,
    files: Mapping[str, Addition],
) -> Facts:
    recipe, own = plan.recipe, _settings(plan.recipe)
    profiles: dict[str, Any] = {}
    for name, profile in recipe.profiles.items():
        profiles[name] = recipe.values.profiles[name].description or True
        for section, values in _settings(profile).items():
            changed = (k for k in {*values, *own[section]} if values.get(k) != own[section].get(k))
            profiles |= {f"{name}: {key}": values.get(key, "unset") for key in changed}
    return {
        "base": {"name": plan.base, "platform": plan.platform},
        "base digest": {"digest": base_digest} if base_digest else None,
        "vllm": {"version": vllm} if vllm else None,
        "patches": {name: digest[:12] for name, digest in patches.items()},
        "packages": None if packages is None else dict(map(_requirement, packages)),
        **own,
        "files": {path: f"{e['sha256'][:12]}, mode {e['mode']:o}" for path, e in files.items()},
        "profiles": profiles,
    }


def _settings(recipe: Recipe) -> dict[str, dict[str, Any]]:
    server, values = recipe.server, recipe.values
    started = {"model": server.model} if server else {"command": recipe.process.argv}
    return {
        "flags": started | dict(_flattened("--", server.flags if server else {})),
        "variables": values.env,
        "scripts": {"serve.source": values.serve.source} if values.serve.source else {},
        "run": {f"run.{k}": v for k, v in values.run.model_dump(exclude_defaults=True).items()},
    }


def _flattened(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        is_nested = value and isinstance(value, dict)
        yield from _flattened(f"{prefix}{key}.", value) if is_nested else [(prefix + key, value)]


def _requirement(text: str) -> tuple[str, str]:
    """Split a package's name from what is asked of it. A path or a URL is all name."""
    if told := re.fullmatch(r"(.+) (removed|source-\w+)|(apt:.+?)=(.+)", text):
        return told[1] or told[3], told[2] or told[4]
    parts = re.fullmatch(r"([\w.-]+)(?:==| ?(?=[<>!~\[@]))(.+)", text)
    return (parts[1].lower().replace("_", "-"), parts[2]) if parts else (text, "added")
