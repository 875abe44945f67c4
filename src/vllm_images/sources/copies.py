"""Make sure that the copy of a package which gets patched is the one that the base serves.

The locator knows the usual ways to a package. What it cannot follow matters only where the image
holds another copy to end up at, which is looked for here.
"""

import dataclasses
import fnmatch
import json
from collections.abc import Mapping
from posixpath import basename, dirname
from typing import Any

from vllm_images.oci.stack import Stack
from vllm_images.runtime import IMAGE_DIR
from vllm_images.runtime.locating.command import Start, for_scripts, trace
from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.locating.interpreter import SEARCH_VARIABLES, import_paths
from vllm_images.runtime.locating.shell import UNKNOWN
from vllm_images.runtime.locating.survey import LocateError, Site, copies_on, serving_python
from vllm_images.sources.inputs import Search


def vetted(
    stack: Stack, site: Site, settings: Mapping[str, Any], env: dict[str, str], search: Search
) -> Site:
    """Return the site with what else is in doubt. Raise where no builder could be trusted."""
    doubts, warnings = list(site.doubts), list(site.warnings)
    start, entry = serving_python(stack, env)[2], _entrypoint(stack, settings, env)
    unsure = [site.command] if site.command and not start.is_sure else []
    unsure += (
        ["the base's ENTRYPOINT"] if entry and not entry.is_sure and not search.scripts else []
    )
    copies = _other_copies(stack, site) if unsure or site.unknown_code or doubts else []
    others = ", ".join(copies)
    if others and site.unknown_code:
        doubts.append(f"{', '.join(site.unknown_code)} runs code that may import {others}")
    if others and unsure:
        cause = (
            f"{unsure[0]} may change the import path in a way that cannot be read, and there is "
            f"{others}"
        )
        remedy = _choices(site, copies)
        if search.sets_a_path:
            warnings.append(
                f"{cause}; confirm that the recipe's env selects the copy that you mean to patch"
            )
        elif entry and start.is_sure and not _may_lead_to(copies, stack, settings, entry):
            warnings.append(f"{cause}, which none of its scripts names; to be sure, {remedy}")
        else:
            raise LocateError(f"{cause}; {remedy}")
    if entry:
        _require_same_copies(stack, site, entry, env, search)
        site = _with_effects(site, entry, start)
    is_only_copy = bool(doubts) and not others and all(map(site.roots.get, search.packages))
    return dataclasses.replace(site, doubts=doubts, warnings=warnings, is_only_copy=is_only_copy)


def _entrypoint(stack: Stack, settings: Mapping[str, Any], env: dict[str, str]) -> Start | None:
    """Return how the base itself would start vLLM, unless our launcher does that already."""
    words = [*(settings.get("Entrypoint") or []), *(settings.get("Cmd") or [])]
    if not words or words[0] == f"{IMAGE_DIR}/serve":
        return None
    entry = trace(stack, env, words)
    if entry.python is None:  # it only prepares the way for whatever it is given
        then = trace(stack, entry.env, ["vllm"])
        return Start(then.env, then.python, entry.scripts, entry.is_sure)
    return entry


def _may_lead_to(
    copies: list[str], stack: Stack, settings: Mapping[str, Any], entry: Start
) -> bool:
    """Tell whether the ENTRYPOINT could reach a copy: one that is installed, or that it names."""
    words = [*(settings.get("Entrypoint") or []), *(settings.get("Cmd") or [])]
    scripts = (for_scripts(read_text(stack, each)) for each in entry.scripts if UNKNOWN not in each)
    text = "\n".join([*words, *scripts, entry.env.get("PWD", "")])
    is_named = "PYTHONPATH" in text or any(dirname(each) in text for each in copies)
    return is_named or any("-packages/" in each for each in copies)


def _choices(site: Site, copies: list[str]) -> str:
    """Say which `env` chooses each copy."""
    ours = site.roots.get(basename(copies[0]))
    each_env = (
        f"`env: {json.dumps({'PYTHONPATH': dirname(each)})}` for {each}"
        for each in filter(None, [ours, *copies])
    )
    return f"give the recipe {', or '.join(each_env)}"


def _other_copies(stack: Stack, site: Site) -> list[str]:
    found = (folder for name in site.roots for folder in stack.packages_named(name))
    # A folder inside another package, as ray has for vllm, is never imported under its own name.
    tops = (each for each in found if not _is_in_package(stack, each))
    return [each for each in tops if each not in site.roots.values()]


def _is_in_package(stack: Stack, folder: str) -> bool:
    site, mark, rest = folder.partition("-packages/")
    outermost = [site + mark + rest.partition("/")[0]] if "/" in rest else []
    return any(stack.is_file(f"{each}/__init__.py") for each in [dirname(folder), *outermost])


def _require_same_copies(
    stack: Stack, site: Site, entry: Start, env: dict[str, str], search: Search
) -> None:
    if not entry.is_sure and search.sets_a_path:
        return  # nothing better than the recipe's own choice is known
    changed = {k: entry.env.get(k, "") for k in SEARCH_VARIABLES if entry.env.get(k) != env.get(k)}
    if entry.python and entry.python != site.python:
        changed.setdefault("PATH", f"{dirname(entry.python)}:{env.get('PATH', '')}")
    paths = import_paths(stack, entry.env, entry.python or site.python)
    for name in sorted(search.packages):
        for served in copies_on(stack, paths, name)[:1]:
            ours = site.roots[name] or "none"
            is_chosen = dirname(ours) in search.env.get("PYTHONPATH", "").split(":")
            is_chosen |= search.env.get("PATH", "").split(":")[0] == dirname(site.command or "/")
            if served != ours and not is_chosen and stack.is_file(f"{served}/__init__.py"):
                wanted = changed or {"PYTHONPATH": dirname(served)}
                remedy = json.dumps({k: v.replace(UNKNOWN, "...") for k, v in wanted.items()})
                raise LocateError(
                    f"its ENTRYPOINT serves {served}, and the vllm-images launcher would serve "
                    f"{ours}. "
                    f"Give the recipe `env: {remedy}`"
                )


def _with_effects(site: Site, entry: Start, start: Start) -> Site:
    """Add what the base's ENTRYPOINT does and the `vllm` command alone does not."""
    scripts = [each.replace(UNKNOWN, "...") for each in entry.scripts if each not in start.scripts]
    names = [name for name, value in entry.env.items() if start.env.get(name) != value]
    # Python itself puts the working folder, or its script's, on the path.
    known = {"", entry.env.get("PWD"), *map(dirname, entry.scripts)}
    known |= set(start.env.get("PYTHONPATH", "").split(":"))
    adds_paths = not known.issuperset(entry.env.get("PYTHONPATH", "").split(":"))
    names = [name for name in names if name != "PWD" and (name != "PYTHONPATH" or adds_paths)]
    return dataclasses.replace(site, entry_scripts=scripts, entry_variables=names)


def dropped(site: Site, search: Search) -> list[str]:
    """Warn of what the base's ENTRYPOINT does that the recipe does not do in its place."""
    scripts = site.entry_scripts
    lost = [name for name in site.entry_variables if name not in search.env]
    does = [
        f"{verb} {', '.join(each)}" for verb, each in (("runs", scripts), ("sets", lost)) if each
    ]
    if not does or any(fnmatch.filter(scripts, pattern) for pattern in search.scripts):
        return []
    return [
        f"the vllm-images launcher replaces the base's ENTRYPOINT, which {' and '.join(does)}; "
        "put what is "
        "needed under `env`, or in a script under `serve.source`"
    ]
