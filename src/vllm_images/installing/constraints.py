"""Work out what a resolution must leave as it is in a base, and why."""

import configparser
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from posixpath import basename, dirname, join
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from vllm_images.catalog.recipe_schema import Install
from vllm_images.installing import NeedsDocker
from vllm_images.installing.guards import guarded_requirements, overwritten
from vllm_images.installing.interpreter import markers
from vllm_images.installing.inventory import applies, fits, installed, parse_version, requirements
from vllm_images.oci.stack import Stack
from vllm_images.runtime.locating.distributions import Distribution, import_name
from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.patching.install import CONSTRAINT_VARIABLES, PROTECTED
from vllm_images.runtime.patching.installed import Installed
from vllm_images.sources.image import ImageFiles

_PIP_SETTINGS = ("/etc/xdg/pip", "/etc", "/root/.pip", "/root/.config/pip")  # a later one wins


class Constraint(NamedTuple):
    name: str
    constraint: str
    reason: str

    def __str__(self) -> str:
        return f"  {self.reason}. To allow that, list {self.name} under `install.replace`"


def base_constraints(
    base: ImageFiles,
    env: Mapping[str, str] | None,
    has: Mapping[str, Distribution],
    platform: str,
    listed: Collection[str],
    replace: Collection[str],
) -> list[Constraint]:
    """Return the constraints. Names are normalised. With the base's `env`, pip's are among them."""
    found = [
        Constraint(name, f"{name}=={each.version}", f"the base's {name} {each.version} must stay")
        for name, each in has.items()
        if name in PROTECTED or (name not in listed and _is_own_build(base.stack, each))
    ]
    where = markers(base.tree.site, platform)
    for owner in (each for each in PROTECTED if each in has and each not in replace):
        for wanted in requirements(has[owner].metadata(base.stack)):
            name = import_name(wanted.name)
            version = has[name].version if name in has and name not in listed else ""
            if parse_version(version) and applies(wanted, where) and not fits(wanted, version):
                reason = (
                    f"the base chose {name} {version} over {owner}'s {wanted.specifier}, and the "
                    "install would change it"
                )
                found.append(Constraint(name, f"{name}=={version}", reason))
    for owner, wanted in guarded_requirements(base.tree, platform):
        name, text = import_name(wanted.name), f"{wanted.name}{wanted.specifier}"
        # An owner that is replaced brings requirements of its own.
        if owner not in listed and name in has and fits(wanted, has[name].version):
            found += (
                [Constraint(name, text, f"{owner} requires {text}")] if wanted.specifier else []
            )
    for file in _constraint_files(base.tree, env) if env is not None else ():
        found += _constraints(base.stack, join(base.workdir, file), ())
    return [each for each in found if each.name not in replace]


def broken_by_installer(
    base: ImageFiles, built: Installed, install: Install, platform: str
) -> list[str]:
    """Hold what the base's own installer has resolved to the rules of a resolution made here."""
    before, after = installed(base.tree), installed(built)
    new = {name for name, each in after.items() if before.get(name) != each}
    names = (re.match(r"[\w.-]+(?= *[=@\[])|\w+|", basename(each)) for each in install.packages)
    listed = {import_name(each[0]) for each in names if each}
    listed |= {import_name(each.partition("@")[0].strip()) for each in install.packages}
    has = {name: each for name, each in before.items() if parse_version(each.version)}
    held = base_constraints(
        base, None, has, platform, listed, set(map(import_name, install.replace))
    )
    broken = (
        e
        for e in held
        if e.name in new and not fits(Requirement(e.constraint), after[e.name].version)
    )
    return [
        *map(str, broken),
        *overwritten(base.tree, built, new, [*install.replace, *install.remove]),
    ]


def _is_own_build(stack: Stack, distribution: Distribution) -> bool:
    """Tell whether it has a local version, or came from a checkout, a file or a URL."""
    version = parse_version(distribution.version)
    is_in_checkout = not dirname(distribution.info).endswith("-packages")
    has_origin = stack.is_file(join(distribution.info, "direct_url.json"))
    return bool(version and version.local) or is_in_checkout or has_origin


def has_own_index(tree: Installed, env: Mapping[str, str]) -> bool:
    """Tell whether the base's installer is set to look somewhere that this machine's may not."""
    is_in_env = any(re.fullmatch(r"(PIP|UV)_.*(INDEX(_URL)?|FIND_LINKS)", name) for name in env)
    return is_in_env or bool(_configured(tree, env, "index-url", "extra-index-url", "find-links"))


def _constraint_files(tree: Installed, env: Mapping[str, str]) -> list[str]:
    named = [env[name] for name in CONSTRAINT_VARIABLES if name in env]
    return list(dict.fromkeys(" ".join(named or _configured(tree, env, "constraint")).split()))


def _configured(tree: Installed, env: Mapping[str, str], *keys: str) -> list[str]:
    folders = [*_PIP_SETTINGS, dirname(dirname(tree.site.python))]
    files = [*(join(each, "pip.conf") for each in folders), env.get("PIP_CONFIG_FILE", "/")]
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        with suppress(configparser.Error):
            parser.read_string(read_text(tree.filesystem, file))
    found = (parser.get(each, key, fallback="") for each in ("global", "install") for key in keys)
    return list(filter(None, found))


def _constraints(stack: Stack, file: str, within: tuple[str, ...]) -> Iterator[Constraint]:
    if not stack.is_file(file) or file in within:
        raise NeedsDocker(f"the base's pip constraints in {file} cannot be read from its files")
    for line in read_text(stack, file).replace("\\\n", " ").splitlines():
        line = re.split(r"(^|\s)(#|--hash)", line)[0].strip()
        if other := re.fullmatch(r"(?:-[cr]|--constraint|--requirement)[ =]*(\S+)", line):
            inner = stack.realpath(join(dirname(file), other[1]))
            yield from _constraints(stack, inner, (*within, file))
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            if wanted.specifier:
                yield Constraint(
                    import_name(wanted.name), line, f"the base's {file} holds `{line}`"
                )
