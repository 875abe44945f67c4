"""Read what a built image starts. Anyone may have written it, so all of it is validated."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from vllm_images.accelerators import CHIPS
from vllm_images.catalog.flags import from_json
from vllm_images.catalog.lock import Commits
from vllm_images.catalog.process import Program, Server
from vllm_images.catalog.recipe_schema import Evidence, RecipeFile, Run
from vllm_images.catalog.recipes import Recipe
from vllm_images.catalog.validation import NAME, matching, validate
from vllm_images.errors import BadInput, Where
from vllm_images.plan import about, image_config
from vllm_images.plan.about import NO_PROFILE
from vllm_images.plan.model import Launch
from vllm_images.plan.planner import FORMAT
from vllm_images.runtime.serving.argv import SPECULATIVE

_Name = Annotated[str, matching(NAME, "a name")]
_Runs = dict[str, dict[str, Any]]
_Figures = dict[str, dict[str, int | None]]
_Value = TypeVar("_Value")


class _Started(BaseModel):
    model: str | None
    flags: dict[str, Any]
    command: list[str]
    env: dict[str, str | None]  # of a profile, only what differs
    description: str = ""


class _Patch(BaseModel):
    name: str
    digest: str


class _Description(_Started):
    format: int
    target: _Name
    base: str
    patches: list[_Patch]
    source: list[str] = []
    commits: Commits = {}
    profiles: dict[_Name, _Started] = {}


@dataclass(frozen=True)
class Recorded:
    """This is what an image says of itself, with None for what it does not record."""

    launch: Launch
    patches: dict[str, str]  # their digests
    packages: list[str] | None
    memory: _Figures  # by profile
    lacks: list[str]
    unknown: list[str]  # of what a later release wrote under `run`


def read_image(name: str, labels: Mapping[str, str], platform: str, image_json: bytes) -> Recorded:
    def parsed(what: str, text: str | bytes, kind: type[_Value]) -> _Value:
        try:
            return TypeAdapter(kind).validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise BadInput(f"{name}: {what} cannot be read: {place} {first['msg']}") from None

    def label(key: str, kind: type[_Value]) -> _Value | None:
        return parsed(f"its label {key}", labels[key], kind) if labels.get(key) else None

    if parsed("its image.json", image_json, dict[str, Any]).get("format") != FORMAT:
        raise image_config.newer_release(name, labels)
    baked = parsed("its image.json", image_json, _Description)
    order = labels.get(image_config.PROFILES_LABEL, "").split(",")
    baked.profiles = {k: baked.profiles[k] for k in order if k in baked.profiles} | baked.profiles
    runs, said = label(about.RUN_LABEL, _Runs), label(about.EVIDENCE_LABEL, dict[str, Any])
    packages, memory = label(about.PACKAGES_LABEL, list[str]), label(about.MEMORY_LABEL, _Figures)
    shared = {
        "description": labels.get("org.opencontainers.image.description", ""),
        "hardware": (said or {}).get("hardware"),
        "base": baked.base,
        "platform": platform,
        "evidence": {k: v for k, v in (said or {}).items() if k in Evidence.model_fields},
    }
    recipe, unknown = _recipe(name, baked, shared, runs or {})
    found = {
        "`run` settings": runs,
        "evidence": said,
        "packages": packages,
        "memory figures": memory or None,
        "vLLM version": labels.get(image_config.VLLM_LABEL) or None,
        "commit or date": labels.get(image_config.CREATED_LABEL) or None,
    }
    hashes = (labels.get(key, "") for key in (image_config.PLAN_LABEL, image_config.RECIPE_LABEL))
    launch = Launch(recipe, recipe.values.base, platform, next(hashes), next(hashes), [])
    patches = {each.name: each.digest for each in baked.patches}
    lacks = [what for what, value in found.items() if value is None]
    return Recorded(launch, patches, packages, memory or {}, lacks, unknown)


def model_of(labels: Mapping[str, str]) -> str | None:
    """Return the served model from the labels alone. Earlier releases have it in the command."""
    try:
        match json.loads(labels.get(image_config.COMMAND_LABEL) or "[]"):
            case ["vllm", "serve", str(model), *_]:
                return model
    except (ValueError, RecursionError):
        return None
    return labels.get(about.MODEL_LABEL) or None


def _recipe(
    image: str, baked: _Description, shared: Mapping[str, Any], runs: _Runs
) -> tuple[Recipe, list[str]]:
    unknown: dict[str, None] = {}

    def variant(name: str, started: _Started, more: Mapping[str, Any]) -> Recipe:
        run = dict(runs.get(name, runs.get(NO_PROFILE, {})))
        inherits_chip = bool(run.pop("inherits_chip", False))
        for key in list(run):
            if key not in Run.model_fields or (key == "chip" and str(run[key]) not in CHIPS):
                unknown[f"{key}: {json.dumps(run.pop(key))}"] = None
        args = {key: value for key, value in started.flags.items() if key != SPECULATIVE}
        serve = {"model": started.model, "args": args, "source": baked.source}
        serve["speculative"] = started.flags.get(SPECULATIVE, {})
        values = {**shared, **more, "env": baked.env | started.env, "run": run, "serve": serve}
        values["command"] = started.command if started.model is None else []
        used = {key: value for key, value in values.items() if value}
        tree = from_json(used, Where(Path(image), 0))
        process = (
            Server(started.model, started.flags) if started.model else Program(started.command)
        )
        made = Recipe(baked.target, validate(RecipeFile, tree), process, tree)
        return replace(made, profile=name or None, inherits_chip=inherits_chip)

    def summary(name: str) -> dict[str, Any]:
        usual, own = (runs.get(each, {}).get("accelerators") for each in (NO_PROFILE, name))
        run = {"accelerators": own} if own not in (None, usual) else {}
        return {"description": baked.profiles[name].description, "run": run}

    profiles = {name: variant(name, each, {}) for name, each in baked.profiles.items()}
    plain = variant(NO_PROFILE, baked, {"profiles": {name: summary(name) for name in profiles}})
    whole = replace(plain, profiles=dict(sorted(profiles.items())))
    return whole.with_commits(baked.commits), list(unknown)
