"""Turn one of the site's commands into a recipe's values, with its other ways as profiles."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_images.accelerators import ACCELERATORS, CHIPS, CUDA
from vllm_images.catalog.yaml_file import REMOVED
from vllm_images.errors import BadInput
from vllm_images.importing.from_command import command_values, path_notes
from vllm_images.importing.hardware import node_keys
from vllm_images.importing.site import (
    ADDRESS,
    Entry,
    Extra,
    Mode,
    Page,
    Site,
    SiteCommand,
    Words,
    hardware_name,
)
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference

Values = dict[str, Any]
_OF_EACH_NODE = ("node-rank", "master-addr", "headless")  # which `run` adds
_PLACEHOLDER = re.compile(r"\$\{?[A-Z_]+\b\}?")
_EXAMPLE = re.compile(r"(?:\./|/vllm-workspace/)?examples(/.+)")
_OWN_BUILDS = re.compile(r"vllm(-.*)?|torch.*|triton")
_MOVING = re.compile(r"(?!.*[0-9a-f]{7}).*(latest|nightly|main|dev)")
_MAKERS = ("docker.io/vllm/", "docker.io/rocm/", "quay.io/ascend/", "nvcr.io/nvidia/")


class Drafts(NamedTuple):
    modes: dict[str, Words]  # by a profile's name
    default: str | None


def drafts(page: Page, command: SiteCommand, chip: str) -> Drafts:
    """Return the speculative modes that the site offers beside this command."""
    feature, profile = page.features.spec_decoding, command.hardware_profile
    generations = (
        [profile.generation] if isinstance(profile.generation, str) else profile.generation
    )
    keys = [hardware_name(chip), *generations[:1], profile.brand.lower()]

    def is_offered(mode: Mode) -> bool:
        return (
            next(filter(None, map(mode.hardware.get, [*keys, "default"])), "") != "unsupported"
            and command.variant in (mode.variants or [command.variant])
            and command.strategy in (mode.strategies or [command.strategy])
        )

    if feature is None or not is_offered(feature):
        return Drafts({}, None)
    found = {}
    for name, mode in (feature.modes or {"": feature}).items():
        own = next(filter(None, map(mode.hardware_overrides.get, keys)), mode)
        if is_offered(mode) and (args := mode.args if own.args is None else own.args):
            method = re.search(r"method\W+(\w+)", re.sub(r"\w+_method", "", " ".join(args)))
            name = name or (method[1] if method else "draft")
            found[_profile_name(name)] = Words(args=args, env=mode.env | own.env)
    wanted = page.variant(command.variant).default_modes.get("spec_decoding"), feature.default_mode
    preferred = (_profile_name(each) for each in wanted if each)
    return Drafts(found, next((each for each in (*preferred, *found) if each in found), None))


def serving_values(command: SiteCommand, chip: str, mode: Words | None = None) -> Values:
    """Return `env`, `serve` and `run`. What each node sets for itself is only named."""
    mode = mode or Words()
    if command.argv[:2] != ["vllm", "serve"]:
        raise BadInput(
            "cannot import the command on vLLM's recipes site, as it runs "
            f"{shlex.join(command.argv[:3])} and not `vllm serve`; write the recipe yourself"
        )
    env = command.env | mode.env
    by_host = [name for name, value in env.items() if _PLACEHOLDER.fullmatch(value)]
    baked = {name: value for name, value in env.items() if name not in by_host}
    for name in (name for name, value in baked.items() if _PLACEHOLDER.search(value)):
        raise BadInput(
            f"vLLM's recipes site sets the variable {name} to {baked[name]}, which needs a "
            "shell; copy its command, put a value in, and give it to --from-command"
        )
    values, _ = command_values([*command.argv, *(mode.args or ())], baked)
    serve = values["serve"]
    serve["args"] = {k: v for k, v in serve.get("args", {}).items() if k not in _OF_EACH_NODE}
    for name, value in serve["args"].items():
        if isinstance(value, str) and _PLACEHOLDER.match(value):
            raise BadInput(
                f"vLLM's recipes site sets --{name} to {value}, which needs a shell; copy its "
                "command, put a value in, and give it to --from-command"
            )
        # The site names these as they lie in the CUDA image's working folder.
        if (kind := ACCELERATORS[CHIPS[chip].kind]) != CUDA and (
            found := _EXAMPLE.match(str(value))
        ):
            serve["args"][name] = kind.examples + found[1]
    run = node_keys(CHIPS[chip], serve["args"]) | values.get("run", {})
    return {"env": values.get("env", {}), "serve": serve, "run": run | _filled(host_env=by_host)}


def site_values(
    site: Site, entry: Entry, command: SiteCommand, chip: str, base: str | None, with_draft: bool
) -> tuple[Values, list[str]]:
    """Return the recipe's keys, and notes on what it cannot hold."""
    page, notes = site.page(entry), list[str]()
    offered, plain = drafts(page, command, chip), serving_values(command, chip)
    if with_draft and not (offered.default or "speculative" in plain["serve"]):
        raise BadInput(
            f"vLLM's recipes site has no draft model for {entry.hf_id} on {chip}; leave out --draft"
        )
    baked = offered.default if with_draft else None
    own = serving_values(command, chip, offered.modes.get(baked or ""))
    ways = {name: serving_values(command, chip, mode) for name, mode in offered.modes.items()}
    if "speculative" in own["serve"]:
        ways["no-draft"] = plain | {"serve": plain["serve"] | {"speculative": {}}}
    for strategy in (each for each in command.alternatives if each.startswith("single_node_")):
        try:
            other = site.alternative(command, strategy)
            way = serving_values(other, chip, drafts(page, other, chip).modes.get(baked or ""))
            _require_possible(page, command, other, way)
            if _gpus(way) == _gpus(own) == 1:  # one GPU has nothing to split in another way
                continue
            ways[_profile_name(strategy.removeprefix("single_node_"))] = way
        except BadInput as error:
            notes.append(
                f"vLLM's recipes site also lists the layout {strategy}, but no profile was made "
                f"for it: {error}"
            )
    is_the_sites = not base
    # As a reference, since a layout would be a folder of this machine.
    base = base or str(Reference.parse(command.docker_image.removeprefix("docker pull ")))
    packages, left = _packages(page, command)
    values = {
        "base": base,
        "install": packages,
        **own,
        "profiles": {name: found for name, way in ways.items() if (found := _profile(own, way))},
        "ci": _filled(follow=_moving_tag(base)),
        "evidence": _evidence(entry, page, chip),
    }
    notes += [*left, *_notes(entry, page, chip, values, is_the_sites), *path_notes(own)]
    return values, notes


def _gpus(values: Values) -> int:
    return int(values["run"]["accelerators"] * values["run"].get("nodes", 1))


def _require_possible(page: Page, usual: SiteCommand, other: SiteCommand, way: Values) -> None:
    """The site lists some that cannot start, and one such profile would stop the build."""
    count, chip = way["run"]["accelerators"], CHIPS[way["run"]["chip"]]
    if other.docker_image != usual.docker_image:
        raise BadInput(f"it needs the image {other.docker_image}")
    if count > chip.per_node:
        raise BadInput(f"it takes {count} accelerators, and a node has {chip.per_node}")
    needed = page.variant(usual.variant).vram_minimum_gb or 0
    if "--nnodes" in usual.argv and needed > count * chip.gib:
        raise BadInput(f"the model needs {needed:g} GB, which is more than one node has")


def _profile(own: Values, way: Values) -> Values:
    changed = _changes(own, way)
    return {**changed.pop("serve", {}), **changed}


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Values:
    """Return what, merged over the old values, gives the new."""
    found: Values = {key: REMOVED for key in old if key not in new}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict) and value != old[key]:
            # Another method starts afresh, so nothing of the old one may be left unsaid.
            is_afresh = key == "speculative" and value.get("method") != old[key].get("method")
            found[key] = (value or REMOVED) if is_afresh else _changes(old[key], value)
        elif key not in old or repr(value) != repr(old[key]):
            found[key] = value
    return found


def _profile_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower())) or "draft"


def _packages(page: Page, command: SiteCommand) -> tuple[list[str], list[str]]:
    """Return the requirements that can be installed as they stand, and a note on each other."""
    brand, packages, notes = command.hardware_profile.brand.lower(), [], []
    extras = [e for e in page.model.install.extras if not e.brand or brand in str(e.brand).lower()]
    is_for_a_client = any(re.search(r"separate (venv|env)", each.note) for each in extras)
    for extra in extras:
        if not (extra.optional or is_for_a_client) and (plain := _requirements(extra)):
            packages += plain
        else:
            how = "lists as optional" if extra.optional else "also asks for"
            note = (
                f"vLLM's recipes site {how} `{extra.command}`. The recipe leaves that out; check "
                f"whether the server needs it. {extra.note}"
            )
            notes.append(" ".join(note.split()))
    return list(dict.fromkeys(packages)), notes


def _requirements(extra: Extra) -> list[str]:
    """Return none unless it only asks pip for packages by name, from the usual index."""
    typed = re.fullmatch(r"(?:uv )?pip install (-U |--upgrade )?([^\n]+)", extra.command.strip())
    try:
        asked = [Requirement(word) for word in shlex.split(typed[2])] if typed else []
    except ValueError:
        return []
    for each in asked:
        # Under `install`, a bare name upgrades nothing.
        is_newest = typed and typed[1] and not each.specifier
        if (
            each.url
            or each.marker
            or is_newest
            or _OWN_BUILDS.fullmatch(canonicalize_name(each.name))
        ):
            return []
    return list(map(str, asked))


def _moving_tag(base: str) -> str | None:
    reference = None if base.startswith(LAYOUT_PREFIX) else Reference.parse(base)
    is_moving = reference and not reference.digest and _MOVING.match(reference.tag or "")
    return reference.tag if reference and is_moving else None


def _evidence(entry: Entry, page: Page, chip: str) -> Values:
    if page.status(chip) == "verified":
        note = (
            f"vLLM's recipes site lists this model as verified on {chip}, but not with which "
            "draft or layout."
        )
    else:
        others = [each for each in CHIPS if page.status(each) == "verified"]
        note = f"vLLM's recipes site has not verified this model on {chip}"
        note += f", only on {', '.join(others)}." if others else "."
    if version := page.model.min_vllm_version:
        note += f" It asks for vLLM {version} or later."
    return {"source": f"vllm-project/recipes, {ADDRESS}{entry.url}", "note": note}


def _notes(
    entry: Entry, page: Page, chip: str, values: Values, is_the_sites: bool
) -> Iterator[str]:
    base, serve = values["base"], values["serve"]
    if serve["model"].lower() != entry.hf_id.lower():
        yield (
            f"the recipe serves {serve['model']}, as that is the checkpoint that vLLM's recipes "
            f"site uses for {entry.hf_id} on this chip"
        )
    if values["ci"]:
        yield f"{base} is a moving tag: run `vllm-images lock` to pin it, and `bump` to follow it"
    if is_the_sites and not base.startswith(_MAKERS):
        yield (
            f"the base {base} is not published by vLLM or the chip's maker; check that you trust it"
        )
    if names := values["run"].get("host_env"):
        yield (
            f"before you start this recipe, export {', '.join(names)} on each node, with that "
            "node's own value"
        )
    if said := page.hardware_notes.get(hardware_name(chip), {}).get("body"):
        yield f"vLLM's recipes site says: {' '.join(str(said).split())}"
    for name, value in serve["args"].items():
        if re.fullmatch(r"\w[\w/.-]*\.(py|jinja)", str(value)):
            yield f"--{name} names the file {value}; if the base lacks it, add it under `files`"


def _filled(**values: Any) -> Values:
    return {key: value for key, value in values.items() if value}
