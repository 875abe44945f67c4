"""Find the packages that a recipe's own steps changed to the base's harm."""

import email.parser
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from posixpath import join

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.locating.survey import distributions, import_name
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.runtime.patching.installed import Installed


def disturbed(
    base: Installed, built: Installed, allowed: Iterable[str], platform: str
) -> list[str]:
    """Describe each protected package that changed, and each requirement of vLLM's now broken."""
    before, after = (
        distributions(each.filesystem, each.site.directories)[0] for each in (base, built)
    )
    changed = {name for name in before if after.get(name) != before[name]} - set(
        map(import_name, allowed)
    )
    causes = dict.fromkeys(changed & set(PROTECTED), "the base's own build must stay")
    for owner, wanted in _requirements(built, platform):
        name = import_name(wanted.name)
        if name in changed and _fits(wanted, before[name]) and not _fits(wanted, after.get(name)):
            causes.setdefault(name, f"{owner} requires {wanted.name}{wanted.specifier}")
    return [
        f"  {name} went from {before[name]} to {after.get(name, 'nothing')}, and {cause}. "
        f"To allow that, list {name} under `install.replace`"
        for name, cause in sorted(causes.items())
    ]


def _fits(wanted: Requirement, version: str | None) -> bool:
    return version is not None and wanted.specifier.contains(version, prereleases=True)


def _requirements(tree: Installed, platform: str) -> Iterator[tuple[str, Requirement]]:
    """Yield what vLLM and its plugins require on the image's own Python and platform."""
    machine = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}.get(platform, platform[6:])
    where = {
        "platform_machine": machine,
        "sys_platform": "linux",
        "platform_system": "Linux",
        "extra": "",
    }
    if version := re.search(r"python(3\.\d+)", f"{tree.site.install_dir} {tree.site.python}"):
        where |= {"python_version": version[1], "python_full_version": f"{version[1]}.0"}
    for folder in tree.site.directories:
        for info in tree.filesystem.listdir(folder):
            owner = import_name(info.partition("-")[0])
            if info.endswith(".dist-info") and owner in ("vllm", *tree.site.plugins):
                metadata = read_text(tree.filesystem, join(folder, info, "METADATA"))
                for text in (
                    email.parser.HeaderParser().parsestr(metadata).get_all("Requires-Dist", [])
                ):
                    with suppress(
                        InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName
                    ):
                        wanted = Requirement(text)
                        if wanted.marker is None or wanted.marker.evaluate(where):
                            yield owner, wanted
