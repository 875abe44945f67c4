"""Gather what the `chat` check needs in its container, and apply `accept` to its result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.recipes import Recipe
from vllm_images.containers.probe import Finding, Untried
from vllm_images.errors import Failure
from vllm_images.models.location import mount_of
from vllm_images.models.places import model_place, tokenizer_place
from vllm_images.models.tokenizer_files import tokenizer_files
from vllm_images.verifier.chat.request import (
    FILES,
    FOLDER,
    NAME,
    PARSERS,
    REQUEST_FILE,
    Case,
    settings,
)
from vllm_images.workspace import Workspace


@dataclass
class ChatRequest:
    recipes: list[Recipe] = field(default_factory=list)  # one for each case, in order
    files: dict[str, bytes] = field(default_factory=dict)  # by path in the container
    not_tried: list[Untried] = field(default_factory=list)
    main: str | None = None  # the profile that is being verified

    def results(self, found: Sequence[Finding | Untried]) -> tuple[list[Finding], list[Untried]]:
        """Match what the probe has reported to the cases."""
        checks, not_tried = [], list(self.not_tried)
        unfinished = [Untried(NAME, "it crashed or ran out of time")] * len(self.recipes)
        for recipe, each in zip(self.recipes, [*found, *unfinished], strict=False):
            if isinstance(each, Untried):
                not_tried.append(each._replace(reason=self.about(recipe, each.reason)))
                continue
            if not each.ok and (reason := recipe.values.accept.get(NAME)):
                each = Finding(
                    NAME,
                    True,
                    f"the recipe accepts this: {reason}",
                    warnings=[each.detail],
                )
            checks.append(each._replace(detail=self.about(recipe, each.detail)))
        return checks, not_tried

    def about(self, recipe: Recipe, text: str) -> str:
        return text if recipe.profile == self.main else f"(profile {recipe.profile}) {text}"


def chat_request(
    workspace: Workspace, recipe: Recipe, profiles: Sequence[Recipe], may_read: bool
) -> ChatRequest:
    """Ask about the recipe, and about each of these profiles that changes what the check reads."""
    request, cases, seen = ChatRequest(main=recipe.profile), list[Case](), []
    for each in (recipe, *profiles):
        if not each.server or (own := settings(each.server.model, each.server.written)) in seen:
            continue
        seen.append(own)
        try:
            files, mounted = _files(workspace, each, may_read)
        except Failure as error:
            if any(map(own.get, PARSERS)):  # with no parser, nothing is known to be untested
                reason = f"it needs the model's tokenizer: {error.cause}"
                request.not_tried.append(Untried(NAME, request.about(each, reason)))
            continue
        folder = f"{FOLDER}/{len(cases)}"
        request.files |= {f"{folder}/{name}": content for name, content in files.items()} | mounted
        request.recipes.append(each)
        cases.append(Case(profile=each.profile, folder=folder, settings=own))
    if cases:
        request.files[REQUEST_FILE] = json.dumps(cases).encode()
    return request


def _files(
    workspace: Workspace, recipe: Recipe, may_read: bool
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the model's files by name, and the mounted ones that flags name, by path."""
    server, root = recipe.server, workspace.files.root
    assert server
    place = tokenizer_place(recipe, server, root)
    mounts = list(map(Mount.parse, recipe.values.run.mounts))
    paths = [str(server.flags.get(name, "")) for name in FILES]
    hosts = {
        p: Path(m.expanded().host) for p in paths if p[:1] == "/" and (m := mount_of(p, mounts))
    }
    is_local = hosts or place.folder or model_place(recipe, server, root).folder
    if is_local and not may_read:
        raise Failure(
            "this check would give a published image files of this machine; pass --trust to "
            "allow that"
        )
    model = workspace.served([recipe])[recipe.title].model
    if model.config is None or model.lack:
        raise Failure(model.cause)
    files = tokenizer_files(place, bool(server.flags.get("trust-remote-code")), workspace.cache)
    if "config.json" not in files or server.flags.keys() & {"tokenizer", "hf-config-path"}:
        files["config.json"] = json.dumps(model.config).encode()
    return files, {path: host.read_bytes() for path, host in hosts.items() if host.is_file()}
