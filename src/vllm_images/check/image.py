"""Tell whether the base is the right image: its vendor's build, with the needed packages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from vllm_images.accelerators import ACCELERATORS, CPU, Accelerator
from vllm_images.catalog.accelerator import accelerator, chip_of
from vllm_images.check.problems import BASE, ERROR, MODEL, UNCHECKED, WARNING, Problem, softened
from vllm_images.errors import nearest
from vllm_images.plan.model import Plan
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.tree import Tree, to_text
from vllm_images.runtime.serving.argv import SPECULATIVE
from vllm_images.sources import Source
from vllm_images.sources.browsing import python_files, read_all

_CONNECTOR = "--kv-transfer-config.kv_connector"
# Each row has a setting, a pattern for its value, and the modules of which vLLM then imports one.
_NEEDS = (
    ("--distributed-executor-backend", "ray", ["ray"]),
    ("--data-parallel-backend", "ray", ["ray"]),
    ("--load-format", "fastsafetensors", ["fastsafetensors"]),
    ("--load-format", "instanttensor", ["instanttensor"]),
    ("--load-format", "runai_streamer.*", ["runai_model_streamer"]),
    (_CONNECTOR, "Nixl.*", ["nixl", "rixl", "nixl_rocm"]),
    (_CONNECTOR, "LMCache.*", ["lmcache"]),
    (_CONNECTOR, "Mooncake.*", ["mooncake"]),
    (_CONNECTOR, "MoRIIO.*", ["mori"]),
)
_VARIABLE = re.compile(r"\bAITER_\w+")


def wrong_build(plan: Plan, source: Source, unseen: str) -> Iterator[Problem]:
    wanted = accelerator(plan.recipe, plan.base)
    if source.image.has_module is None or not wanted.kind:
        return
    for cause in list(_other_builds(wanted, source))[:1]:
        problem = Problem(
            ERROR, BASE, f"the base is the wrong image for {wanted.kind}: {cause}", "wrong-image"
        )
        if accelerator(plan.recipe, "") != wanted:
            problem = softened(problem, WARNING, "but this is only a guess from the base's name")
        yield softened(problem, UNCHECKED, f"but {unseen}") if unseen else problem


def _other_builds(wanted: Accelerator, source: Source) -> Iterator[str]:
    if wanted.plugin:
        has = source.image.has_module
        is_there = import_name(wanted.plugin) in source.plugins
        if has and not is_there and has(import_name(wanted.plugin)) is False:
            yield f"it lacks {wanted.plugin}"
        return
    for package in ["vllm"] if wanted == CPU else ["torch", "vllm"]:  # any torch runs on a CPU
        version = source.tree.version(package) or ""
        for each in ACCELERATORS.values():
            if each.build and each != wanted and re.search(rf"[+.]{each.build}(\.|$)", version):
                yield f"its {package} is {version}, a build for {each.kind}"


def missing_packages(
    plan: Plan, config: Mapping[str, Any], source: Source, tree: Tree, unseen: str
) -> Iterator[Problem]:
    """Only an image shows all that is installed."""
    if (has := source.image.has_module) is None:
        return
    values = plan.recipe.values
    adds = " ".join([*plan.added, *(values.install.packages if values.install else ())])
    may_add = unseen or ("`install` may add it" if values.install else "")
    may_add = may_add or (
        "a mount may hold it" if values.run.mounts and "PYTHONPATH" in plan.env else ""
    )
    for subject, modules, is_sure in _needs(plan, config, tree):
        if any(map(has, modules)) or any(each in import_name(adds) for each in modules):
            continue
        problem = Problem(
            ERROR,
            subject,
            f"it needs the package {modules[0]}, which the base lacks",
            "missing-package",
        )
        if may_add:
            yield softened(problem, UNCHECKED, f"but {may_add}")
        else:
            yield (
                problem if is_sure else softened(problem, WARNING, "unless a kernel takes its type")
            )


def _needs(
    plan: Plan, config: Mapping[str, Any], tree: Tree
) -> Iterator[tuple[str, list[str], bool]]:
    flags = plan.recipe.flags
    settings = {f"--{name}": value for name, value in flags.items()}
    for name, keys in list(settings.items()):
        settings |= {f"{name}.{k}": v for k, v in keys.items()} if isinstance(keys, dict) else {}
    if module := settings.get(f"{_CONNECTOR}_module_path"):
        yield f"{_CONNECTOR}_module_path", [str(module).partition(".")[0]], True
        settings.pop(_CONNECTOR, None)
    for subject, pattern, modules in _NEEDS:
        if re.fullmatch(pattern, str(settings.get(subject))):
            yield subject, modules, True
    is_suffix = settings.get(method := f"--{SPECULATIVE}.method") == "suffix"
    if is_suffix and b"has_arctic_inference()" in (tree.read("vllm/config/speculative.py") or b""):
        yield method, ["arctic_inference"], True
    # vLLM reads Quark's other types by itself, and emulates these where the chip has no kernel.
    quantization = str(config.get("quantization_config"))
    if "'quant_method': 'quark'" in quantization and re.search(r"'dtype': 'fp[46]", quantization):
        chip = chip_of(plan.recipe, plan.base)
        yield MODEL, ["quark"], bool(chip and chip.kind == "rocm" and not chip.has_mx)


def misspelt_variables(plan: Plan, source: Source, tree: Tree) -> Iterator[Problem]:
    """AITER's compiled code reads variables too, so only a near miss of a known one counts."""
    ours = [name for name in plan.env if _VARIABLE.fullmatch(name)]
    files = [tree.read("vllm/envs.py")] if ours else []
    if ours and (image := source.image).packages and image.has_module and image.has_module("aiter"):
        aiter = image.packages("aiter")
        files += read_all(aiter, list(python_files(aiter, "aiter"))).values()
    known = {name for each in files for name in _VARIABLE.findall(to_text(each or b""))}
    for name in ours:
        if name not in known and (near := nearest(name, sorted(known), 0.85)):
            yield Problem(
                WARNING,
                name,
                f"the base's AITER does not use this variable; did you mean {near}?",
                "variable",
            )
