"""Choose the wheels that `install` adds to a base, as pip would choose them there."""

import copy
import re
import tempfile
from collections.abc import Iterator, Mapping
from email.message import Message
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from vllm_images.catalog.lock import LockedWheel
from vllm_images.catalog.packages import WHEEL_NAME, wheel_url
from vllm_images.errors import Failure, Unreachable, suggestion
from vllm_images.installing import NeedsDocker, inventory
from vllm_images.installing.constraints import Constraint, base_constraints, has_own_index
from vllm_images.installing.fetching import Fetched, Fetcher
from vllm_images.installing.finding import Offer, offer_at, offers, origins, project_of
from vllm_images.installing.interpreter import Interpreter, interpreter_of, markers
from vllm_images.installing.inventory import applies, fits, parse_version
from vllm_images.installing.solver import NoSolution, solve
from vllm_images.net.threads import in_parallel
from vllm_images.runtime.locating.distributions import Distribution, import_name, parse_metadata
from vllm_images.runtime.patching.tree import to_text
from vllm_images.sources.image import ImageFiles
from vllm_images.sources.wheel import read_member

_PARALLEL_DOWNLOADS = 4
_ABSENT = "was not found in the|there (is|are) no versions? of"  # in uv's words


def resolve(
    fetcher: Fetcher, base: ImageFiles, env: Mapping[str, str], platform: str
) -> list[LockedWheel]:
    """Return the wheels by name, each of them fetched. `env` is the base's own."""
    install, values = fetcher.install, fetcher.install.values
    python, where = interpreter_of(base.stack, base.tree.site, platform), install.where
    fetcher.reporter.say(f"resolving {', '.join(values.packages)} for {python}")
    has, needs = _installed(base, platform)
    with tempfile.TemporaryDirectory() as folder:
        wanted, direct = _wanted(fetcher, Path(folder), markers(base.tree.site, platform))
        listed = {import_name(each.name) for each in wanted}
        held = base_constraints(
            base, env, has, platform, listed, set(map(import_name, values.replace))
        )
        _write_site(site := Path(folder, "site"), has, needs, direct)
        asked = (list(map(str, wanted)), [each.constraint for each in held])
        try:
            chosen = solve(Path(folder), site, *asked, origins(install), python, values.deps)
        except (NoSolution, Unreachable) as error:
            causes = [*_in_the_way(held, str(error))] if isinstance(error, NoSolution) else []
            is_plain = install.suits_pip and not values.index
            is_absent = not causes or re.search(_ABSENT, str(error))
            if is_plain and is_absent and has_own_index(base.tree, env):
                raise NeedsDocker(f"only the base's own index may have it: {error}") from None
            if isinstance(error, Unreachable):
                raise
            heading = f"{where}: `install` cannot be resolved for {python}: {error}"
            raise Failure("\n".join([heading, *causes])) from None

    def fetch(package: tuple[str, str]) -> Fetched:
        return direct.get(package[0]) or fetcher.offered(_best(fetcher, *package, python))

    removed = set(map(import_name, values.remove))  # even if a new package asks for one
    kept = sorted(each for each in chosen if import_name(each[0]) not in removed)
    fetched = in_parallel(fetch, kept, _PARALLEL_DOWNLOADS)
    wheels = list(map(_locked, fetched))
    new = {import_name(each.name): wheel for each, wheel in zip(wheels, fetched, strict=True)}
    for each in (each for each in wanted if each.extras):
        name = import_name(each.name)
        known = _extras(_metadata(new[name]) if name in new else has[name].metadata(base.stack))
        for extra in sorted({*map(canonicalize_name, each.extras)} - known):
            hint = suggestion(extra, known) or f"; it has {', '.join(sorted(known)) or 'none'}"
            raise where.error(f"{each.name} has no extra {extra}{hint}")
    for warning in _left_broken(needs, wheels, markers(base.tree.site, platform)):
        fetcher.reporter.warn(warning)
    return wheels


Needs = dict[str, list[Requirement]]  # by the distribution that has them


def _installed(base: ImageFiles, platform: str) -> tuple[dict[str, Distribution], Needs]:
    """Return what the base has, and those of its requirements that it does not break itself.

    A base that lacks one, as a ROCm build may, is meant to, and nothing is fetched to fix it.
    """
    found, where = inventory.installed(base.tree), markers(base.tree.site, platform)
    base.stack.prefetch(each.metadata_path for each in found.values())
    read = {name: each.metadata(base.stack) for name, each in found.items()}
    stated = {name: each.version or read[name]["Version"] or "" for name, each in found.items()}
    has = {k: found[k]._replace(version=text) for k, text in stated.items() if parse_version(text)}
    needs = {
        name: [
            each
            for each in inventory.requirements(read[name])
            if not applies(each, where) or fits(each, stated.get(import_name(each.name)))
        ]
        for name in has
    }
    return has, needs


def _write_site(
    site: Path, has: Mapping[str, Distribution], needs: Needs, direct: Mapping[str, Fetched]
) -> None:
    """Write just the metadata of the base's packages, less those that a given file replaces."""
    site.mkdir()
    for name in has.keys() - set(map(import_name, direct)):
        version = parse_version(has[name].version)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        for wanted in map(copy.copy, needs[name]):
            wanted.url = None  # whatever is installed came from there
            extras = re.findall(r'extra == "(.+?)"', str(wanted.marker))
            lines += [f"Requires-Dist: {wanted}", *(f"Provides-Extra: {each}" for each in extras)]
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text("\n".join([*lines, ""]), encoding="utf-8")


def _wanted(
    fetcher: Fetcher, scratch: Path, where: Mapping[str, str]
) -> tuple[list[Requirement], dict[str, Fetched]]:
    """Return the requirements, and by name the wheels that the recipe gives by path or URL."""
    install, wanted, direct = fetcher.install, [], {}
    for package in install.values.packages:
        url, local = wheel_url(package), install.local.get(package)
        if file := local[0] if local else url and offer_at(url).file:
            if not (re.fullmatch(WHEEL_NAME, file) and (name := project_of(file))):
                raise install.where.error(
                    f"{file} is not a valid file name for a wheel; keep the name that it was "
                    "built with"
                )
            wheel = fetcher.local(*local) if local else fetcher.offered(offer_at(url or ""))
            _require_no_urls(wheel, where)
            named = "" if local else package.removesuffix(url or "").strip(" @")
            package, direct[name] = f"{named or name} @ {wheel.copy_to(scratch).as_uri()}", wheel
        try:
            wanted.append(Requirement(package))
        except InvalidRequirement:
            raise install.where.error(f"{package!r} is not a package and its version") from None
    return wanted, direct


def _require_no_urls(wheel: Fetched, where: Mapping[str, str]) -> None:
    for each in inventory.requirements(_metadata(wheel)):
        if each.url and applies(each, where):
            raise NeedsDocker(f"{wheel.file} requires {each.name} from a URL")


def _metadata(wheel: Fetched) -> Message:
    names = [each for each in wheel.names if re.fullmatch(r"[^/]+\.dist-info/METADATA", each)]
    content = read_member(wheel.file, wheel.archive, names[0]) if names else b""
    return parse_metadata(to_text(content))


def _extras(metadata: Message) -> set[str]:
    used = re.findall(
        r"""extra *== *["'](.+?)["']""", " ".join(metadata.get_all("Requires-Dist", []))
    )
    return set(map(canonicalize_name, [*metadata.get_all("Provides-Extra", []), *used]))


def _best(fetcher: Fetcher, name: str, version: str, python: Interpreter) -> Offer:
    """Return the file of this version that pip would take, from the first source that has one."""
    ranks = {tag: -at for at, tag in enumerate(python.tags())}
    for listed in offers(fetcher.install, name):
        fitting = []
        for offer in listed:
            _, its_version, build, tags = parse_wheel_filename(offer.file)
            if its_version == parse_version(version) and (taken := tags & ranks.keys()):
                rank = (not offer.is_yanked, max(ranks[tag] for tag in taken), build, offer.file)
                fitting.append((rank, offer))
        if fitting:
            return max(fitting, key=lambda each: each[0])[1]
    raise NeedsDocker(f"no index lists a wheel of {name} {version} for {python}")


def _locked(wheel: Fetched) -> LockedWheel:
    name, version, _, _ = parse_wheel_filename(wheel.file)
    return LockedWheel(name=name, version=str(version), file=wheel.file, sha256=wheel.sha256)


def _in_the_way(held: list[Constraint], account: str) -> Iterator[str]:
    named = set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w|\w", account)))
    for each in dict.fromkeys(held):
        if canonicalize_name(each.name) in named:
            yield str(each)


def _left_broken(
    needs: Needs, wheels: list[LockedWheel], where: Mapping[str, str]
) -> Iterator[str]:
    new = {import_name(each.name): each.version for each in wheels}
    for owner in sorted(needs.keys() - new.keys()):
        for wanted in needs[owner]:
            version = new.get(import_name(wanted.name))
            if version and applies(wanted, where) and not fits(wanted, version):
                yield (
                    f"the base's package {owner} requires {wanted.name}{wanted.specifier}, and "
                    f"`install` brings {version}; that matters only if the server uses {owner}"
                )
