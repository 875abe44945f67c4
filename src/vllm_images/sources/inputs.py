"""Find the files and folders that a serve command reads, and look for them in an image."""

import fnmatch
import glob
from collections.abc import Iterable, Iterator, Mapping
from posixpath import join
from typing import Any, NamedTuple

from vllm_images.catalog.flag_view import Flags
from vllm_images.catalog.recipes import Recipe
from vllm_images.runtime.locating.filesystem import Filesystem
from vllm_images.runtime.serving.argv import SPECULATIVE, json_or_text

SOURCE_SUFFIXES = (".py", ".jinja")
SCRIPTS = "serve.source"
CHAT_TEMPLATE = "--chat-template"
TEMPLATES = "vllm/transformers_utils/chat_templates"  # where vLLM also looks for one
_FILES = ("config", "log-config-file", "ssl-ca-certs", "ssl-certfile", "ssl-keyfile")
_PLUGINS = ("tool-parser-plugin", "reasoning-parser-plugin")  # or a module's name
_FOLDERS = ("tokenizer", "hf-config-path", "generation-config")  # or a name on a hub


class Input(NamedTuple):
    subject: str  # the setting that names it
    path: str  # a glob in serve.source, and escaped as one elsewhere

    def __str__(self) -> str:
        is_escaped = self.subject != SCRIPTS
        return self.path.replace("[[]", "[").replace("[*]", "*") if is_escaped else self.path


class Search(NamedTuple):
    """A recipe looks for these packages, with these variables and scripts of its own."""

    packages: set[str]
    env: Mapping[str, str]
    scripts: list[str]
    paths: frozenset[str] = frozenset()  # that its serve command reads
    files: frozenset[str] = frozenset()  # whose content it needs, other than packages' source

    def joined(self, other: "Search") -> "Search":
        """Return a search for all that this one and another with the same key look for."""
        return self._replace(
            packages=self.packages | other.packages,
            paths=self.paths | other.paths,
            files=self.files | other.files,
        )

    @property
    def sets_a_path(self) -> bool:
        return "PATH" in self.env or "PYTHONPATH" in self.env


class Place(NamedTuple):
    path: str  # absolute, with links followed
    exists: bool
    elsewhere: str = ""  # if not, where the image has such a file in a folder of that name


def recipe_inputs(recipe: Recipe) -> list[Input]:
    server, scripts = recipe.server, recipe.values.serve.source
    return inputs(server.model, server.flags, scripts) if server else inputs(None, {}, scripts)


def inputs(model: str | None, flags: Mapping[str, Any], scripts: Iterable[str]) -> list[Input]:
    named = (Input(subject, glob.escape(path)) for subject, path in _named(model, Flags(flags)))
    return [*named, *(Input(SCRIPTS, each) for each in scripts)]


def _named(model: str | None, flags: Flags) -> Iterator[tuple[str, str]]:
    texts = {name: value for name, value in flags.items() if value and isinstance(value, str)}
    for name, text in texts.items():
        is_plugin = name in _PLUGINS and ("/" in text or text.endswith(".py"))
        # This is how vLLM tells a template's path from its text.
        is_template = f"--{name}" == CHAT_TEMPLATE and not set(text) & set("{}\n")
        if name in _FILES or is_plugin or is_template:
            yield f"--{name}", text
    adapters = flags.get("lora-modules") or []
    folders = [
        ("serve.model", model),
        (f"--{SPECULATIVE}.model", flags.speculation.get("model")),
        *((f"--{name}", texts.get(name)) for name in _FOLDERS),
        *(
            ("--lora-modules", _mapping(each).get("path") or str(each).partition("=")[2])
            for each in (adapters if isinstance(adapters, list) else [adapters])
        ),
    ]
    for subject, folder in folders:
        if isinstance(folder, str) and folder.startswith(("/", "./", "../")):
            yield subject, folder


def _mapping(value: object) -> Mapping[str, Any]:
    parsed = json_or_text(value) if isinstance(value, str) else value
    return parsed if isinstance(parsed, dict) else {}


def locate(filesystem: Filesystem, workdir: str, pattern: str) -> Place:
    """Look for a path or a glob, as a container that starts in `workdir` would."""
    found = ["/"]
    for part in join(glob.escape(workdir), pattern).split("/"):
        if glob.has_magic(part):
            listed = (
                (folder, fnmatch.filter(filesystem.listdir(folder), part)) for folder in found
            )
            found = [join(folder, name) for folder, names in listed for name in names]
        else:
            found = [join(folder, part) for folder in found]
    exists = any(filesystem.is_file(each) or filesystem.is_dir(each) for each in found)
    return Place(filesystem.realpath(join(workdir, pattern)), exists)


def is_mounted(pattern: str, mounts: Iterable[str]) -> bool:
    """Tell whether an absolute path or glob lies under a mount, or is a folder above one."""
    parts = [each for each in pattern.split("/") if each]
    return pattern.startswith("/") and any(
        all(map(fnmatch.fnmatchcase, filter(None, mount.split("/")), parts)) for mount in mounts
    )
