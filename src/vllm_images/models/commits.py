"""Choose the commit of each repository on the hub that a recipe serves."""

import json
from collections.abc import Iterator, Mapping, Sequence

from vllm_images.catalog.lock import Commits, ModelKey
from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.recipes import Recipe
from vllm_images.models.checkpoints import code_repositories
from vllm_images.models.config_file import Answer
from vllm_images.models.configs import ModelConfigs
from vllm_images.models.hub_settings import COMMIT
from vllm_images.models.location import locate_model
from vllm_images.models.places import draft_key, flag_text
from vllm_images.progress import Reporter

_NOT_PINNED = "so the image is not pinned to a commit, and serves the newest one when it starts"


def relocked_commits(
    configs: ModelConfigs,
    recipes: Sequence[Recipe],
    locked: Mapping[str, Commits],
    update: bool,
    reporter: Reporter,
) -> dict[str, Commits]:
    """Return each recipe's commits. One that cannot be had anew stays as it is locked."""
    used = {each.name: _repositories(configs, each, reporter) for each in recipes}
    wanted = {
        target: [name for name in names if update or name not in locked.get(target, {})]
        for target, names in used.items()
    }
    roles: dict[str, set[str]] = {}
    for target, names in wanted.items():
        for name in names:
            roles.setdefault(name, set()).update(used[target][name])
    new = _newest(configs, roles, reporter)
    found = {}
    for target in used:
        kept = {name: pins for name, pins in locked.get(target, {}).items() if name in used[target]}
        found[target] = kept | {name: new[name] for name in wanted[target] if name in new}
    return found


def _newest(configs: ModelConfigs, roles: Mapping[str, set[str]], reporter: Reporter) -> Commits:
    hub = configs.hub
    heads = hub.commits(roles, reporter)
    keys = [
        ModelKey(name, commit) for name, commit in heads.items() if roles[name] != {"tokenizer"}
    ]
    answers = {key.name: answer for key, answer in hub.ask(keys, reporter).items()}
    recorded, found = {key.name for key in configs.locked}, {}
    for name, commit in heads.items():
        answer = answers.get(name, Answer({}))
        if answer.config is None and name in recorded:  # or the lock would lose its config
            reporter.warn(f"{answer.cause}; the lock keeps the commit that it has")
        elif "model" in roles[name] and "speculators_config" in (answer.config or {}):
            reporter.warn(
                f"{name} is not pinned to a commit, as vLLM would look for that commit in the "
                "target model's repository"
            )
        else:
            found[name] = {"revision": commit} | _code(configs, name, answer, reporter)
    return found


def _code(configs: ModelConfigs, name: str, answer: Answer, reporter: Reporter) -> dict[str, str]:
    """vLLM has one revision for all of a model's code, so only one other repository can have it."""
    classes = (answer.config or {}).get("auto_map")
    others = code_repositories(classes)
    if not others or not isinstance(classes, dict):
        return {}
    if len(others) > 1 or any("--" not in json.dumps(each) for each in classes.values()):
        reporter.warn(
            f"{name} loads code from several repositories, so {others[0]} is not pinned to a commit"
        )
        return {}
    commit = configs.hub.commits(others, reporter).get(others[0])
    return {"code_revision": commit} if commit else {}


def _repositories(configs: ModelConfigs, recipe: Recipe, reporter: Reporter) -> dict[str, set[str]]:
    """Return the roles of each repository whose revision the recipe leaves open."""
    found: dict[str, set[str]] = {}
    notes = []
    for variant in recipe.with_commits({}).variants:
        env, mounts = variant.values.env, list(map(Mount.parse, variant.values.run.mounts))
        endpoint = env.get("HF_ENDPOINT", configs.hub.settings.endpoint).rstrip("/")
        for role, (name, revision, _) in _named(variant):
            is_on_hub = locate_model(name, env, mounts).kind == "hub"
            if not is_on_hub or (configs.root / name / "config.json").is_file():
                continue
            if revision and not COMMIT.fullmatch(revision):
                notes.append(f"{name} has the revision {revision}, {_NOT_PINNED}")
            elif role == "model" and variant.flags.get("hf-config-path", name) != name:
                notes.append(f"{name} cannot be pinned beside --hf-config-path, {_NOT_PINNED}")
            elif not revision and endpoint == configs.hub.settings.endpoint:
                found.setdefault(name, set()).add(role)
    for note in dict.fromkeys(notes):
        reporter.note(f"{recipe.name}: {note}")
    return found


def _named(recipe: Recipe) -> Iterator[tuple[str, ModelKey]]:
    if not (server := recipe.server):
        return
    revision = flag_text(server.flags.get("revision"))
    yield "model", ModelKey(server.model, revision)
    if (draft := draft_key(server)) and not draft.subfolder:
        yield "draft", draft
    if (tokenizer := flag_text(server.flags.get("tokenizer"))) and tokenizer != server.model:
        own = flag_text(server.flags.get("tokenizer-revision"))
        yield "tokenizer", ModelKey(tokenizer, own or revision)
