"""Read a recipe of spark-vllm-docker or sparkrun as its launcher would, and run nothing."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from vllm_images.catalog import document
from vllm_images.catalog.document import Node
from vllm_images.catalog.flag_view import Flags
from vllm_images.errors import BadInput, shown, suggestion
from vllm_images.importing.hardware import SPARK_CLUSTER
from vllm_images.importing.shell import ShellCommand, Word, commands
from vllm_images.importing.starting import other_base_note
from vllm_images.oci.reference import DOCKER_HUB, Reference, normal_base

_KEYS = {"recipe_version", "name", "description", "model", "container", "build_args", "mods"}
_KEYS |= {"defaults", "env", "command", "cluster_only", "solo_only"}
_KEYS |= {"runtime", "metadata", "model_revision", "min_nodes", "max_nodes", "mode"}  # sparkrun's
# The defaults from which sparkrun writes a command, if the recipe has none.
_FLAGS = """
host port tensor_parallel pipeline_parallel data_parallel gpu_memory_utilization max_model_len
max_num_batched_tokens max_num_seqs served_model_name dtype quantization enforce_eager
enable_prefix_caching trust_remote_code distributed_executor_backend kv_cache_dtype
"""
_BRACES = re.compile(r"\{\{|\}\}|\{(\w+)\}|[{}]")
_BACKEND = "distributed-executor-backend"
_OF_EACH_HOST = ("VLLM_HOST_IP", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_IB_HCA")


class Mod(NamedTuple):
    name: str  # of its patch
    typed: str
    script: Path

    def advice(self, base: str) -> str:
        command = ["patch", "new", self.name, "--from-script", shown(self.script), "--base", base]
        return (
            f"the recipe lacks the mod {self.typed}; {'unzip it, ' * self.typed.endswith('.zip')}"
            f"run `vllm-images {shlex.join(command)}`, which says what to add to the recipe"
        )


def lacking_files(values: dict[str, Any]) -> list[str]:
    """Return a note for each file that a flag names and no mod has brought."""
    return [
        f"--{name} names {value}, which the base may lack; put it in the image with `files`"
        for name, value in values["serve"].get("args", {}).items()
        if re.fullmatch(r"\w[\w./-]*\.(jinja2?|py)", str(value))
        and not any(each.endswith(f"/{value}") for each in values.get("files", ()))
    ]


class SparkRecipe:
    def __init__(self, text: str, path: Path | None) -> None:
        self.path, self.lines = path, text.split("\n")
        try:
            self.root = document.parse(textwrap.dedent(text), Path("text"))
        except BadInput as error:
            raise BadInput(f"--from-command, line {str(error).removeprefix('text:')}") from None
        self.keys = {key: node for key, node in self.root.mapping.items() if not node.is_null}
        self.notes = [
            f"left out {key} (line {node.where.line}), as vllm-images does not know that key"
            for key, node in self.keys.items()
            if key not in _KEYS
        ]
        version = self._text("recipe_version") or ("2" if "runtime" in self.keys else "1")
        self.is_sparkrun = version != "1"
        self.launcher = "sparkrun" if self.is_sparkrun else "spark-vllm-docker"
        if version not in ("1", "2"):
            self.notes.append(f"recipe_version {version} is read as version 2, the newest known")
        if (
            not (runtime := self._text("runtime") or "vllm")
            .lower()
            .startswith(("vllm", "eugr-vllm"))
        ):
            raise self.error(
                "runtime",
                f"this sparkrun recipe starts {runtime}, and only those that start vLLM can be "
                "imported",
            )
        if "pre_exec" in self.keys:
            raise self.error(
                "pre_exec",
                "these commands change the container, and cannot be imported from here; put "
                "them in a mod's run.sh, and list that under `mods`",
            )

    def error(self, key: str, cause: str) -> BadInput:
        return _at(self.root.find(key)).error(f"{key}: {cause}")

    def commands(self) -> Iterator[ShellCommand]:
        """Yield the launch script: an export for each variable, and then the filled-in command."""
        for name, node in self._mapping("env").items():
            value = _as_python_prints(node, name)
            if not name.isidentifier():
                raise _at(node).error(f"env: {name!r} is not a variable's name")
            word = f'{name}="{value}"'
            if re.search(r'(?<!\\)"|(?<!\\)\\$', value):
                word = f"{name}={shlex.quote(value)}"
                note = (
                    f"{name} keeps its quotes in the recipe, although spark-vllm-docker's "
                    "run-recipe.py drops them; remove them if they are not part of the value"
                )
                self.notes += [] if self.is_sparkrun else [note]
            yield ShellCommand([_at(node, "export"), _at(node, word)], "", False)
        if not (template := self._text("command") or self._usual_command()):
            raise self.error("command", "a spark-vllm-docker recipe needs this key")
        first = self.root.find("command").where.line
        first += bool(re.search(r":\s*[|>]", self.lines[first - 1]))
        lines = (
            self._filled(Word(text, at)) for at, text in enumerate(template.split("\n"), first)
        )
        # run-recipe.py removes blank lines, so one does not end a continued command.
        joined = re.sub(
            r"(?<=\\\n)(?: *\n)+", lambda blank: blank[0].replace("\n", "\\\n"), "\n".join(lines)
        )
        yield from commands(joined, first)

    def completed(
        self, values: dict[str, Any], base: str | None
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the command's values with the base and the nodes added."""
        base = self._base(base)
        args = values["serve"].setdefault("args", {})
        if self.is_sparkrun and (name := self._mapping("defaults").get("served_model_name")):
            args.setdefault("served-model-name", _as_python_prints(name, "served_model_name"))
        if revision := self._text("model_revision"):
            args.setdefault("revision", revision)
        if args.get(_BACKEND) == "ray":
            del args[_BACKEND]
            self.notes.append(
                f"left --{_BACKEND} ray out of the recipe. vllm-images starts no Ray cluster, "
                "and uses vLLM's own multi-node mode, as run-recipe.py does by default"
            )
        nodes, run = self._nodes(args), values.get("run", {})
        if nodes > 1:
            by_name = [name for name in _OF_EACH_HOST if name not in values.get("env", {})]
            run = {"nodes": nodes, **SPARK_CLUSTER, "host_env": by_name} | run
        name_of = self._text("name") or (self.path.stem if self.path and self.is_sparkrun else "")
        evidence = {"source": f"The {self.launcher} recipe {name_of}".strip()}
        head = {"hardware": f"{nodes}x DGX Spark", "extends": "builtin:shared/dgx-spark.yaml"}
        return head | values | {"base": base, "run": run, "evidence": evidence}, self.notes

    def _usual_command(self) -> str:
        words = ["vllm", "serve", "{model}"] if self.is_sparkrun else []
        for key, node in self._mapping("defaults").items() if words else ():
            flag = "--" + re.sub("parallel$", "parallel-size", key).replace("_", "-")
            value = _as_python_prints(node, key)
            if key in _FLAGS.split() and value != "False":
                words += [flag] if value == "True" else [flag, f"'{{{key}}}'"]
        return " ".join(words)

    def _filled(self, line: Word, depth: int = 0) -> str:
        model = {"model": self.keys["model"]} if "model" in self.keys else {}
        defaults = model | self._mapping("defaults")

        def replace(match: re.Match[str]) -> str:
            if self.is_sparkrun and not match[1]:  # it has no escapes, as it leaves JSON alone
                return match[0]
            if match[0] in ("{{", "}}"):
                return match[0][0]
            if not (name := match[1]):
                raise line.error(
                    f"this {match[0]} does not start a {{placeholder}}; write it twice to keep "
                    "it as text"
                )
            if name == "tensor_parallel" and self._is_set("solo_only") and not self.is_sparkrun:
                return "1"  # whatever the default is
            if name not in defaults or defaults[name].is_null:
                hint = suggestion(name, defaults.keys() - {name})
                raise line.error(f"{match[0]} has no value under defaults{hint}")
            value = _as_python_prints(defaults[name], name)
            is_nested = self.is_sparkrun and depth < len(defaults)
            return self._filled(line._replace(text=value), depth + 1) if is_nested else value

        return _BRACES.sub(replace, line.text)

    def _base(self, given: str | None) -> str:
        container, built_with = self._text("container"), shlex.join(self._texts("build_args"))
        named = container + (f" (built with {built_with})" if built_with else "")
        if given:
            if container and given != container:
                self.notes.append(other_base_note(named))
            elif "/" not in given:
                self.notes.append(
                    f"the base {named} must be in your local engine. The recipe spells it "
                    f"{normal_base(given)}, so Docker Hub is asked if the engine lacks it"
                )
            return given
        if not container:
            raise self.error("container", "the recipe names no container image, so pass --base")
        if "/" not in container or (built_with and not self.is_sparkrun):
            raise self.error(
                "container",
                f"{named} is an image that spark-vllm-docker builds locally, so pass --base: an "
                f"arm64 image of vLLM, or `--base {container}` if your engine has it",
            )
        try:
            reference = Reference.parse(container)
        except BadInput as error:
            raise self.error("container", str(error)) from None
        if reference.registry == DOCKER_HUB and not container.startswith(DOCKER_HUB):
            self.notes.append(
                f"assuming that the recipe's container is {reference}; pass --base to use "
                "another image"
            )
        return container

    def _nodes(self, args: dict[str, Any]) -> int:
        """Return how many Sparks the command needs, each having one GPU."""
        flags = Flags(args)
        if not (nodes := flags.number("nnodes") if "nnodes" in flags else flags.world_size(2)):
            raise self.error("command", "its parallel sizes must be whole numbers from 1")
        if nodes > 1 and self._is_set("solo_only"):
            raise self.error("solo_only", f"the command needs {nodes} GPUs, and a Spark has one")
        if nodes > 1:
            note = (
                f"the recipe serves from {nodes} Sparks; on each, export {', '.join(_OF_EACH_HOST)}"
            )
            alone = "; for one Spark, remove `run` and make each parallel size 1"
            self.notes.append(note + ("" if self._is_set("cluster_only") else alone))
        elif self._is_set("cluster_only") or self._text("min_nodes") not in ("", "1"):
            self.notes.append(
                "the recipe is for a cluster, but its command does not say for how many Sparks; "
                "set run.nodes and a parallel size"
            )
        return nodes

    def mods(self) -> list[Mod]:
        found = []
        for typed in self._texts("mods"):
            # A mod's path starts at the root of the checkout, somewhere above the recipe.
            above = self.path.absolute().parents if self.path else ()
            places = (e / within / typed for e in above for within in ("", "mods"))
            folder = next((each for each in places if each.exists()), Path(typed))
            folder = folder.with_suffix("") if folder.suffix == ".zip" else folder
            name = "-".join(re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", folder.name.lower())) or "mod"
            found.append(Mod(name, typed, folder / "run.sh"))
        return found

    def _text(self, key: str) -> str:
        value = self.keys[key].value if key in self.keys else ""
        if not isinstance(value, str):
            raise self.error(key, "must be text")
        return value

    def _texts(self, key: str) -> list[str]:
        return (
            [_as_python_prints(node, key) for node in self.keys[key].items]
            if key in self.keys
            else []
        )

    def _mapping(self, key: str) -> dict[str, Node]:
        value = self.keys[key].value if key in self.keys else {}
        if not isinstance(value, dict):
            raise self.error(key, "must be a mapping")
        return value

    def _is_set(self, key: str) -> bool:
        text = self._text(key).lower()
        if text not in ("", "true", "yes", "on", "false", "no", "off"):
            raise self.error(key, "must be true or false")
        return text in ("true", "yes", "on")


def _as_python_prints(node: Node, name: str) -> str:
    """Return a value as it reaches the launch script, where true is True and 0.70 is 0.7."""
    if not isinstance(node.value, str):
        raise _at(node).error(f"{name} must be one value; put quotes around it")
    if node.is_null:
        raise _at(node).error(f'{name} has no value; write "" for an empty one')
    is_typed = node.unquoted and re.fullmatch(r"[-+]?[0-9][0-9_]*(\.[0-9]*)?|[A-Za-z]+", node.value)
    return str(yaml.safe_load(node.value)) if is_typed else node.value


def _at(node: Node, text: str = "") -> Word:
    return Word(text, node.where.line)
