"""Work out how one target is to be run, once for every format."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from vllm_images.accelerators import CPU, Accelerator
from vllm_images.catalog.accelerator import accelerator
from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.process import Server
from vllm_images.catalog.recipe_schema import Run
from vllm_images.catalog.recipes import Recipe
from vllm_images.errors import BadInput
from vllm_images.models import modelscope
from vllm_images.models.checkpoints import ServerView
from vllm_images.models.hub_settings import HubSettings, hub_home
from vllm_images.models.location import HUB_CACHE, ModelCache, model_cache
from vllm_images.oci.reference import LAYOUT_PREFIX
from vllm_images.plan.model import Launch
from vllm_images.progress import Remark
from vllm_images.runtime.serving import argv, caches, profiles
from vllm_images.runtime.serving.arguments import (
    PRINT_COMMAND,
    Arguments,
    may_be_program,
    overrides,
)
from vllm_images.runtime.serving.overrides import Command
from vllm_images.runtime.serving.revisions import usable
from vllm_images.runtime.serving.secrecy import is_secret_variable, masked


class RunOptions(TypedDict, total=False):
    image: str | None
    profile: str | None
    arguments: Sequence[str] | None  # for the image's launcher
    env: Sequence[str] | None  # NAME=VALUE, or NAME to pass one by name
    mounts: Sequence[str] | None
    network: str | None
    master: str | None  # the address of rank 0
    model_cache: Path | None
    pull_secrets: Sequence[str] | None  # Kubernetes Secrets, in place of the recipe's
    rdma_resource: str | None  # likewise
    # Whether a named image gets all that it asks of the host, or a function that asks the user
    trust: bool | Callable[[str], bool]


class Expansion(str):
    """The format must expand this argument, whereas every other is kept as text."""


@dataclass(frozen=True)
class Service:
    name: str
    image: str
    platform: str
    run: Run  # with the accelerators that the flags need
    accelerator: Accelerator
    arguments: list[str]
    flags: Flags  # the baked ones with the overrides
    is_server: bool
    started: Server | None  # unless these arguments would start something else
    nodes: int
    network: str | None
    env: dict[str, str]
    image_env: Mapping[str, str]
    passed: list[str]  # variables that go by name
    mounts: list[Mount]
    cache: ModelCache
    cache_folder: str  # on the host
    names_cache: bool  # whether the user chose that folder, or it is only this machine's usual one
    master: str | None
    profile: str | None = None
    never_pull: bool = False  # the image is in the engine, or in no registry
    on_podman: bool = False
    own_name: str | None = None  # that the user gave the container or the workload
    detaches: bool = False
    is_confined: bool = False  # its settings come from an image, not from the user's recipe
    asks: Sequence[str] = ()  # what such an image wants beyond its chip's usual
    # If it sees only some of the cached models: their folders, by their places in the cache
    read_only_models: Mapping[str, str] | None = None

    @property
    def typed(self) -> str:
        """Return what to call it in a command."""
        return self.image if self.is_confined else self.name

    @property
    def workload(self) -> str:
        return self.own_name or self.name

    def ranks(self, chosen: int | None) -> Sequence[int]:
        if chosen is not None and chosen >= self.nodes:
            raise BadInput(
                f"--rank is out of range: it counts from 0, and {self.name} has {self.nodes} "
                "node(s)"
            )
        return range(self.nodes) if chosen is None else [chosen]

    @property
    def devices(self) -> list[str]:
        numbers = self._named_devices or range(self.run.accelerators or 1)
        found = (each.replace("{n}", str(n)) for each in self.run.devices for n in numbers)
        return list(dict.fromkeys(found))

    @property
    def server_env(self) -> dict[str, str]:
        """Return the variables that the server would have, if it were started from here."""
        passed = {name: os.environ[name] for name in self.passed if name in os.environ}
        return {**self.image_env, **passed, **self.env}

    @property
    def server_view(self) -> ServerView | None:
        return ServerView(self.started, self.server_env, self.all_mounts) if self.started else None

    @property
    def container_env(self) -> dict[str, str]:
        """Return `env` for a container that has only `devices`, and numbers them from 0."""
        named = self._named_devices
        renumbered = ",".join(str(sorted(named).index(each)) for each in named)
        return self.env | ({self.accelerator.visible[0]: renumbered} if named else {})

    @property
    def container_passed(self) -> list[str]:
        return [name for name in self.passed if name in self.env or name not in self.container_env]

    @property
    def _named_devices(self) -> list[int]:
        """Return the devices that a variable chooses, unless the first ones hold them."""
        if not self.accelerator.is_renumbered:
            return []
        words = self.server_env.get(self.accelerator.visible[0], "").split(",")
        named = [int(each) for each in words] if all(e.strip().isdecimal() for e in words) else []
        is_numbered = any("{n}" in each for each in self.run.devices)
        return (
            named if is_numbered and max(named, default=0) >= (self.run.accelerators or 1) else []
        )

    @property
    def cache_mount(self) -> Mount | None:
        """Return None if one of the user's mounts takes the model cache's place."""
        path = self.env[self.cache.variable]
        is_taken = any(
            os.path.normpath(each.path) == os.path.normpath(path) for each in self.mounts
        )
        return None if is_taken else Mount(self.cache_folder, path)

    @property
    def all_mounts(self) -> list[Mount]:
        return [*self.cache_mounts, *self.model_mounts, *self.mounts]

    @property
    def own_home(self) -> str:
        """Return the folder in the model cache that only this image can write to."""
        repository = re.sub(r"(:[^/@]*)?(@.*)?$", "", self.image)
        if self.image.startswith(LAYOUT_PREFIX):
            repository = os.path.abspath(self.image.removeprefix(LAYOUT_PREFIX))
        return f"/image-home/{self.name}-{hashlib.sha256(os.fsencode(repository)).hexdigest()[:12]}"

    @property
    def cache_parts(self) -> dict[str, str]:
        """Return the model cache's writable folders, and their places, as the ends of paths.

        The top of the hub's cache holds the saved token, so an image gets a top of its own.
        """
        if not (cache := self.cache_mount):
            return {}
        parts = {"": ""}
        if self.read_only_models is not None:
            parts = {self.own_home: ""}
        elif self.is_confined and self.cache == HUB_CACHE:
            parts = {self.own_home: "", "/hub": "/hub"}
        taken = [os.path.normpath(each.path) for each in self.mounts]
        return {part: place for part, place in parts.items() if cache.path + place not in taken}

    @property
    def model_mounts(self) -> list[Mount]:
        top, models = self.env[self.cache.variable], self.read_only_models or {}
        return [Mount(host, top + place, read_only=True) for place, host in models.items()]

    @property
    def cache_mounts(self) -> list[Mount]:
        """Return the model cache, and within it this machine's models if they are kept apart."""
        if not (cache := self.cache_mount):
            return []
        hosts = {place: cache.host + part for part, place in self.cache_parts.items()}
        hub = str(HubSettings.from_environment().cache.absolute())
        is_usual = self.cache == HUB_CACHE and not self.names_cache
        is_taken = any(os.path.normpath(each.path) == f"{cache.path}/hub" for each in self.mounts)
        if (
            is_usual
            and not is_taken
            and hub != f"{cache.host}/hub"
            and self.read_only_models is None
        ):
            hosts["/hub"] = hub
        return [Mount(host, cache.path + place) for place, host in hosts.items()]

    @property
    def shared_arguments(self) -> list[str]:
        """Return the launcher's arguments that are the same on every node."""
        profile = [profiles.OPTION, self.profile] if self.profile else []
        is_said = self.nodes == 1 or "nnodes" in self.flags
        return [*profile, *self.arguments, *([] if is_said else ["--nnodes", str(self.nodes)])]

    def port(self, rank: int = 0) -> int | None:
        """Return None for a program or a headless rank, which have no HTTP server."""
        has_http = self.is_server and rank == 0 and not self.flags.get("headless")
        return self.flags.port if has_http else None

    def rank_arguments(self, rank: int, master: str, index: str | None = None) -> list[str]:
        """Add vLLM's multi-node flags. `index` stands in for a rank that is known only later."""
        arguments = self.shared_arguments
        if self.nodes == 1:
            return arguments
        added = ["--node-rank", index or str(rank)]
        added += [] if "master-addr" in self.flags else ["--master-addr", master]
        return [*arguments, *added, *(["--headless"] if rank else [])]

    def doubts(self) -> list[Remark]:
        """Say why the accelerators that are asked for may not be those that the server needs."""
        count, needed = self.run.accelerators, self.flags.ranks_per_node(self.nodes) or 1
        if count and "config" in self.flags:
            return [
                Remark.warning(
                    f"{count} accelerator(s) are assumed, as parallel sizes in the --config file "
                    "are not read; set run.accelerators if the server needs more"
                )
            ]
        if count is None and self.accelerator != CPU and (self.accelerator.kind or needed > 1):
            return [
                Remark.warning(
                    f"{self.name} gives its container no GPU; set `run.gpus: true` or "
                    "`run.devices`, "
                    "or `run.accelerators: 0` if it needs none"
                )
            ]
        return []

    def holds_secret(self) -> bool:
        """Tell whether an override or a variable carries a secret's value."""
        starred = "***" in str(masked(self.flags)) and "***" not in str(self.flags)
        return starred or any(is_secret_variable(*each) for each in self.env.items() if each[1])


def make_service(plan: Launch, image: str, options: RunOptions) -> Service:
    if unknown := sorted(options.keys() - RunOptions.__annotations__.keys()):
        raise TypeError(f"there is no option {', '.join(unknown)}")
    recipe, env, typed = plan.recipe, options.get("env") or (), options.get("arguments") or ()
    given = dict(each.split("=", 1) for each in env if "=" in each)
    try:
        words = Arguments(typed, not recipe.values.command, may_be_program)
        # One among the launcher's flags counts too, or it would get the wrong accelerators.
        named = (each for each in (options.get("profile"), words.profile) if each is not None)
        profile = profiles.split([f"{profiles.OPTION}={each}" for each in named])[0]
        plan = plan.with_profile(profile)
        baked = Server("", {}) if recipe.awaits_model else plan.recipe.server
        server = baked and _overridden(baked, words, given)
    except argv.UsageError as error:
        raise BadInput(str(error)) from None
    is_asking = words.only_prints or words.names_program
    if server and not (server.model or "config" in server.flags or is_asking):
        raise BadInput(f"{plan.name} has no model of its own; give one after --, then any flags")
    flags, run = server.flags if server else Flags({}), plan.recipe.values.run
    for name in ("port", "nnodes"):
        if not re.fullmatch("[0-9]{1,5}", str(flags.get(name, 1))):
            raise BadInput(f"--{name} takes a whole number, not {flags[name]}")
    cache = model_cache(plan.env | given)
    usual = hub_home() if cache == HUB_CACHE else modelscope.usual_cache()
    passed = [*run.secrets, *run.host_env, *(each for each in env if "=" not in each)]
    own = {cache.variable: plan.env.get(cache.variable, cache.path)}
    if caches.ROOT not in (*plan.env, *passed):  # inside the one mount that every format has
        own[caches.ROOT] = f"{(own | given)[cache.variable]}/compiled"
    nodes, arguments = flags.nodes(run.nodes), list(words.words)
    if (ranks := _typed_ranks(plan.recipe, flags, words)) and ranks < nodes:
        arguments += ["--nnodes", str(ranks)]
        nodes, flags = ranks, Flags(flags | {"nnodes": ranks})
    # A program's flags are not the server's, and a variable may choose the later devices.
    picks = any(name.endswith("_VISIBLE_DEVICES") for name in (*plan.env, *given, *passed))
    may_shrink = not picks and not words.names_program
    changed = {
        "accelerators": _count(recipe, profile, flags, nodes, may_shrink),
        "pull_secrets": list(options.get("pull_secrets") or run.pull_secrets),
        "rdma_resource": options.get("rdma_resource") or run.rdma_resource,
    }
    return Service(
        name=plan.name,
        image=image,
        platform=plan.platform,
        run=run.model_copy(update=changed),
        accelerator=accelerator(plan.recipe, plan.base),
        arguments=[PRINT_COMMAND] * words.only_prints + arguments,
        flags=flags,
        is_server=server is not None,
        started=None if is_asking else server,
        nodes=nodes,
        network=options.get("network") or run.network,
        env=own | given,
        image_env=plan.env,
        passed=[name for name in dict.fromkeys(passed) if name not in given],
        mounts=_mounts(run.mounts, options.get("mounts") or ()),
        cache=cache,
        cache_folder=os.path.abspath(options.get("model_cache") or usual),
        names_cache=bool(options.get("model_cache")),
        master=options.get("master"),
        profile=profile,
    )


def _overridden(server: Server, given: Arguments, env: Mapping[str, str]) -> Server:
    words = overrides(given.words)
    if given.names_program:  # which is a guess, so its flags may be the server's after all
        words = list(itertools.dropwhile(lambda word: word[:1] != "-", words))
    command = Command(server.model, server.written, words)
    return Server(command.model or server.model, command.flags, usable(server.commits, env))


def _typed_ranks(recipe: Recipe, flags: Flags, given: Arguments) -> int | None:
    """Return how many ranks the user's flags make, if they change that and not the nodes."""
    if not recipe.server or given.names_program:
        return None
    typed = {flag.name for flag in argv.split_arguments(overrides(given.words))[1]}
    if flags.parallel_sizes(2) == recipe.flags.parallel_sizes(2) or typed & {"nnodes", "config"}:
        return None
    return flags.world_size(2)


def _mounts(own: Sequence[str], given: Sequence[str]) -> list[Mount]:
    """Let a given mount take the place of the recipe's at the same path."""
    mounts = map(Mount.parse, (*own, *given))
    return list({os.path.normpath(each.path): each for each in mounts}.values())


def _count(
    recipe: Recipe, profile: str | None, flags: Flags, nodes: int, may_shrink: bool
) -> int | None:
    """Return `run.accelerators`, unless it was written for other parallel sizes than these."""
    chosen = recipe.with_profile(profile)
    run, needed = chosen.values.run, flags.ranks_per_node(nodes)
    if run.accelerators is None:
        return needed if run.resource or run.gpus or run.devices else None
    if not run.accelerators or needed is None or not chosen.server:
        return run.accelerators
    is_profiles = profile and recipe.values.profiles[profile].run.accelerators is not None
    if needed == _needed_by(chosen if is_profiles else recipe):
        return run.accelerators
    return needed if may_shrink else max(needed, run.accelerators)


def _needed_by(recipe: Recipe) -> int | None:
    return recipe.flags.ranks_per_node(recipe.flags.nodes(recipe.values.run.nodes))
