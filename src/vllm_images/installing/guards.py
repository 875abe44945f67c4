"""Find the packages that a recipe's own steps changed to the base's harm."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from posixpath import dirname, join, relpath

from packaging.requirements import Requirement

from vllm_images.installing.interpreter import markers
from vllm_images.installing.inventory import applies, files_of, fits, installed, requirements
from vllm_images.oci.stack import Stack
from vllm_images.runtime.locating.distributions import import_name
from vllm_images.runtime.patching.install import PROTECTED
from vllm_images.runtime.patching.installed import Installed

_FLASHINFER, _FLASHINFER_KERNELS = "flashinfer_python", ("flashinfer_jit_cache", "flashinfer_cubin")
_COMPARED_AT_ONCE = 32  # files that two packages share, such as a namespace's __init__.py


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
    lifted = set(map(import_name, allowed))
    found = {k: v for k, v in guarded_changes(base, built, platform).items() if k not in lifted}
    for name in set(touched).intersection(PROTECTED) - lifted:
        found.setdefault(
            name, "has files that a wheel changes, and the base's own build must not be replaced"
        )
    return [
        f"  {name} {what}. To allow that, list {name} under `install.replace`"
        for name, what in sorted(found.items())
    ]


def guarded_changes(base: Installed, built: Installed, platform: str) -> dict[str, str]:
    """Describe, by name, each change of version that needs `install.replace`."""
    before, after = (
        {name: each.version for name, each in installed(tree).items() if each.version}
        for tree in (base, built)
    )
    changed = {name for name in before if after.get(name) != before[name]}
    causes = dict.fromkeys(changed & set(PROTECTED), "the base's own build must not be replaced")
    for owner, wanted in guarded_requirements(built, platform):
        name = import_name(wanted.name)
        if name in changed and fits(wanted, before[name]) and not fits(wanted, after.get(name)):
            causes.setdefault(name, f"{owner} requires {wanted.name}{wanted.specifier}")
    return {
        name: f"went from {before[name]} to {after[name]}, but {cause}"
        if name in after
        else f"{before[name]} was removed, but {cause}"
        for name, cause in causes.items()
    }


def mismatched_kernels(
    base: Installed, built: Installed, allowed: Iterable[str], env: Mapping[str, str]
) -> list[str]:
    """Describe each package of prebuilt kernels that no longer has FlashInfer's version."""

    def mismatched(tree: Installed) -> dict[str, tuple[str, str]]:
        has = {name: each.version for name, each in installed(tree).items()}
        own = has.get(_FLASHINFER, "").partition("+")[0]
        kernels = {k: v for k, v in has.items() if own and k.startswith(_FLASHINFER_KERNELS)}
        return {k: (v, own) for k, v in kernels.items() if v.partition("+")[0] != own}

    lifted = tuple(map(import_name, allowed))
    new = {} if env.get("FLASHINFER_DISABLE_VERSION_CHECK") else mismatched(built)
    return [
        f"  {name} is {version} and {_FLASHINFER} is {own}, so FlashInfer fails on import, or from "
        f"0.7 ignores those kernels. Install both in one version, or to allow that, list {name} "
        "under `install.replace`"
        for name, (version, own) in sorted(new.items() - mismatched(base).items())
        if name not in lifted
    ]


def overwritten(
    base: Installed, built: Installed, new: Collection[str], allowed: Iterable[str]
) -> list[str]:
    """Describe each `new` distribution that takes the place of another's files."""
    before, after, lifted = installed(base), installed(built), set(map(import_name, allowed))
    old = base.filesystem
    assert isinstance(old, Stack)
    theirs = {path for name in before.keys() & new for path in files_of(before[name], old)}
    found = []
    for name in sorted((after.keys() & new) - lifted):
        site = dirname(after[name].info)
        files = sorted(each for each in files_of(after[name], built.filesystem) - theirs)
        files = [each for each in files if not each.endswith(".pyc")]
        pairs = [(path, path) for path in files]
        if name not in before:  # a package also hides one of its name further on in Python's path
            tops = [path for path in files if path == join(site, _top(path, site), "__init__.py")]
            pairs += [(join(d, relpath(p, site)), p) for p in tops for d in base.site.directories]
        pairs = [
            each for each in pairs if old.is_file(each[0]) and _top(each[1], site) not in lifted
        ]
        old.prefetch(there for there, _ in pairs[:_COMPARED_AT_ONCE])
        for there, path in pairs:
            if old.read(there) == built.filesystem.read(path):
                continue
            old.prefetch(each.record_path for each in before.values())
            owner = next((k for k, each in before.items() if there in files_of(each, old)), None)
            if owner not in (*lifted, *new) and (owner or name not in before):
                owner = owner or _top(path, site)
                found.append(
                    f"  {name} takes the place of {there}, which belongs to the base's {owner}. "
                    f"To allow that, list {owner} under `install.replace`"
                )
            break
    return found


def _top(path: str, site: str) -> str:
    return import_name(relpath(path, site).lstrip("./").partition("/")[0].removesuffix(".py"))


def guarded_requirements(tree: Installed, platform: str) -> Iterator[tuple[str, Requirement]]:
    """Yield what vLLM and its plugins require on the image's own Python and platform."""
    where = markers(tree.site, platform)
    for owner, distribution in installed(tree).items():
        if owner in ("vllm", *tree.site.plugins):
            wanted = requirements(distribution.metadata(tree.filesystem))
            yield from ((owner, each) for each in wanted if applies(each, where))
