"""Find the packages that a recipe's own steps changed to the base's harm."""

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement

from vllm_images.installing.interpreter import markers
from vllm_images.installing.inventory import applies, fits, installed, requirements
from vllm_images.runtime.locating.survey import import_name
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.runtime.patching.installed import Installed


def disturbed(
    base: Installed,
    built: Installed,
    allowed: Iterable[str],
    platform: str,
    touched: Iterable[str] = (),
) -> list[str]:
    """Describe each protected package that changed, and each requirement of vLLM's now broken.

    `touched` names the folders in which files were written or removed, whatever the versions say.
    """
    before, after = (
        {name: each.version for name, each in installed(tree).items() if each.version}
        for tree in (base, built)
    )
    lifted = set(map(import_name, allowed))
    changed = {name for name in before if after.get(name) != before[name]} - lifted
    causes = dict.fromkeys(changed & set(PROTECTED), "the base's own build must stay")
    for owner, wanted in guarded_requirements(built, platform):
        name = import_name(wanted.name)
        if name in changed and fits(wanted, before[name]) and not fits(wanted, after.get(name)):
            causes.setdefault(name, f"{owner} requires {wanted.name}{wanted.specifier}")
    found = {
        name: f"went from {before[name]} to {after.get(name, 'nothing')}, and {cause}"
        for name, cause in causes.items()
    }
    for name in set(touched).intersection(PROTECTED) - lifted:
        found.setdefault(name, "has files that a wheel changes, and the base's own build must stay")
    return [
        f"  {name} {what}. To allow that, list {name} under `install.replace`"
        for name, what in sorted(found.items())
    ]


def guarded_requirements(tree: Installed, platform: str) -> Iterator[tuple[str, Requirement]]:
    """Yield what vLLM and its plugins require on the image's own Python and platform."""
    where = markers(tree.site, platform)
    for owner, distribution in installed(tree).items():
        if owner in ("vllm", *tree.site.plugins):
            wanted = requirements(distribution.metadata(tree.filesystem))
            yield from ((owner, each) for each in wanted if applies(each, where))
