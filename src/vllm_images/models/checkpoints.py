"""Work out which checkpoints a server reads, and where on this machine it looks for each."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from vllm_images.catalog.lock import ModelKey
from vllm_images.catalog.mounts import Mount
from vllm_images.catalog.process import Server
from vllm_images.models import modelscope
from vllm_images.models.location import GGUF, locate_model, mount_of
from vllm_images.models.places import draft_key, flag_text

Role = Literal["model", "draft", "tokenizer", "config", "code"]


class RequiredCheckpoint(NamedTuple):
    role: Role
    key: ModelKey
    load_format: str | None = None  # None where no weights are read
    is_optional: bool = False  # vLLM looks here, but the recipe does not say that it exists

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.key.name, self.key.subfolder)))


class OnHub(NamedTuple):
    cache: Path  # which holds a folder for each repository


class Elsewhere(NamedTuple):
    """This tool does not fetch such a checkpoint."""

    cause: str
    folder: Path | None = None  # where it would be on this machine
    command: str | None = None  # that would fetch it
    is_fetched_at_start: bool = False
    other_folders: tuple[Path, ...] = ()  # where only a newer ModelScope looks


@dataclass(frozen=True)
class ServerView:
    """This is what a server sees when it starts."""

    server: Server
    env: Mapping[str, str]
    mounts: Sequence[Mount]  # with the model cache

    def checkpoints(self) -> list[RequiredCheckpoint]:
        return list(dict.fromkeys(self._checkpoints()))

    def _checkpoints(self) -> Iterator[RequiredCheckpoint]:
        model, flags = self.server.model, self.server.flags
        revision, form = flag_text(flags.get("revision")), str(flags.get("load-format", "auto"))
        key = ModelKey(model, revision)
        if self._download_dir and isinstance(self.source(RequiredCheckpoint("config", key)), OnHub):
            yield RequiredCheckpoint("config", key)  # as that flag moves only the weights
        yield RequiredCheckpoint("model", key, None if form == "dummy" else form)
        if draft := draft_key(self.server):
            settings = flags.speculation
            loading = settings.get("draft_load_config")
            form = str(loading.get("load_format", "auto")) if isinstance(loading, dict) else form
            is_optional = bool(draft.subfolder and not settings.get("subfolder"))
            yield RequiredCheckpoint("draft", draft, None if form == "dummy" else form, is_optional)
            yield from self._own_code(draft.name, settings.get("code_revision"))
        tokenizer = ModelKey(
            flag_text(flags.get("tokenizer")) or model,
            flag_text(flags.get("tokenizer-revision")) or revision,
        )
        if tokenizer != key:
            yield RequiredCheckpoint("tokenizer", tokenizer)
        if flags.get("tokenizer") and revision and not flags.get("tokenizer-revision"):
            yield RequiredCheckpoint(
                "tokenizer", ModelKey(tokenizer.name)
            )  # offline, vLLM looks at main
        if config := flag_text(flags.get("hf-config-path")):
            yield RequiredCheckpoint("config", ModelKey(config, revision))
        yield from self._own_code(model, flags.get("code-revision"))

    def _own_code(self, name: str, revision: object) -> Iterator[RequiredCheckpoint]:
        """The lock has a revision only for code that is in another repository."""
        if revision and revision != self.server.commits.get(name, {}).get("code_revision"):
            yield RequiredCheckpoint("code", ModelKey(name, flag_text(revision)))

    def named_in(self, folder: Path, role: Role) -> Iterator[RequiredCheckpoint]:
        """Yield the other repositories that a checkpoint's own files send vLLM to."""
        flags = self.server.flags
        for path in sorted(folder.glob("*config.json")):
            try:
                config = json.loads(path.read_bytes())
            except (OSError, ValueError, RecursionError):
                continue
            match config:
                case {"speculators_config": {"verifier": {"name_or_path": str(name)}}} if (
                    role == "model"  # vLLM serves the verifier, with this checkpoint as its draft
                ):
                    key = ModelKey(name, flag_text(flags.get("revision")))
                    yield RequiredCheckpoint("model", key, str(flags.get("load-format", "auto")))
            if isinstance(config, dict) and flags.get("trust-remote-code"):
                is_draft = role == "draft"
                code = (
                    flags.speculation.get("code_revision")
                    if is_draft
                    else flags.get("code-revision")
                )
                for name in code_repositories(config.get("auto_map")):
                    yield RequiredCheckpoint("code", ModelKey(name, flag_text(code)))

    def source(self, checkpoint: RequiredCheckpoint) -> OnHub | Elsewhere:
        name = checkpoint.key.name
        kind = locate_model(name, self.env, self.mounts).kind
        if kind == "store":
            return Elsewhere("it is in object storage, which vllm-images does not read")
        if kind == "path":
            return self._at_path(checkpoint)
        if kind == "redirected":
            return Elsewhere("VLLM_MODEL_REDIRECT_PATH may send vLLM to another place for it")
        if kind == "modelscope":
            return self._on_modelscope(checkpoint)
        inside = (
            self._download_dir if checkpoint.load_format and not checkpoint.key.subfolder else None
        )
        inside = inside or self.env.get("HF_HUB_CACHE") or self.env.get("HUGGINGFACE_HUB_CACHE")
        inside = inside or f"{self.env.get('HF_HOME')}/hub"
        if (cache := self._on_host(inside)) is None:
            return _out_of_reach(inside)
        if gguf := GGUF.fullmatch(name):
            words = ["hf", "download", gguf[1], "--include", gguf[3] or f"*{gguf[2]}*.gguf"]
            command = shlex.join([*words, *_revision(checkpoint), "--cache-dir", str(cache)])
            return Elsewhere("it is a GGUF model", None, command, is_fetched_at_start=True)
        return OnHub(cache)

    @property
    def _download_dir(self) -> str | None:
        return flag_text(self.server.flags.get("download-dir"))

    def _on_host(self, path: str) -> Path | None:
        mount = mount_of(path, self.mounts)
        return Path(mount.expanded().host) if mount and not mount.is_volume else None

    def _at_path(self, checkpoint: RequiredCheckpoint) -> Elsewhere:
        path, model = PurePosixPath(checkpoint.name), PurePosixPath(self.server.model)
        if (folder := self._on_host(str(path))) is None:
            return Elsewhere("it is not in a folder that is mounted from this machine")
        cause = f"{folder} does not have all of it"
        top = model if path.is_relative_to(model) else path  # a bundled draft comes with its model
        served = self.server.flags.get("served-model-name") if top == model else None
        # A served name may be any word, so it counts only where the path bears it out.
        is_named = isinstance(served, str) and "/" in served and served.endswith(f"/{top.name}")
        repository = str(served) if is_named else "ORG/NAME"
        words = ["hf", "download", repository, *_revision(checkpoint)]
        place = self._on_host(str(top)) or folder
        place = place.parent if place.suffix == ".gguf" else place
        return Elsewhere(cause, folder, shlex.join([*words, "--local-dir", str(place)]))

    def _on_modelscope(self, checkpoint: RequiredCheckpoint) -> Elsewhere:
        inside = self._download_dir or self.env.get("MODELSCOPE_CACHE", "")
        if (cache := self._on_host(inside)) is None:
            return _out_of_reach(inside)
        has_own_folder = bool(self._download_dir)
        command = modelscope.command(checkpoint.key, cache, has_own_folder)
        first, *others = modelscope.folders(checkpoint.key, cache, has_own_folder)
        return Elsewhere("it comes from ModelScope", first, command, True, tuple(others))


def code_repositories(auto_map: object) -> list[str]:
    """Transformers writes a class of another repository as ORG/NAME--module.Class."""
    return list(dict.fromkeys(re.findall(r'"([\w.-]+/[\w.-]+)--', json.dumps(auto_map))))


def _out_of_reach(inside: str) -> Elsewhere:
    cause = f"vLLM keeps it in {inside}, which is not mounted from this machine"
    return Elsewhere(cause)


def _revision(checkpoint: RequiredCheckpoint) -> list[str]:
    return ["--revision", checkpoint.key.revision] if checkpoint.key.revision else []
