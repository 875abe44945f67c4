"""Compare an image with its base, from the layers that it adds."""

import base64
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from posixpath import dirname, join, normpath, split
from typing import Any

from vllm_images.bases.job import Base, BaseReader
from vllm_images.capture.system_packages import SystemChanges, system_changes
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, Failure
from vllm_images.installing.inventory import files_of, installed
from vllm_images.oci.above import Above, MeasuredListing
from vllm_images.oci.image import Image, parse_env
from vllm_images.oci.table import Merged
from vllm_images.oci.tar_reader import MAX_READ_BYTES
from vllm_images.plan.image_config import BASE_NAME_LABEL
from vllm_images.runtime.locating.distributions import Distribution
from vllm_images.runtime.locating.filesystem import read_text
from vllm_images.runtime.locating.interpreter import home_of, import_paths
from vllm_images.runtime.locating.survey import LocateError, copies_on, survey
from vllm_images.runtime.patching.installed import Installed
from vllm_images.workspace import Workspace

# No server reads these, and an engine writes some of them at each step.
_LEFT_OVER = re.compile(
    r".*\.pyc|/(proc|sys|dev|run|var/(log|cache|lib/apt))/.*|.*/\.cache/(pip|uv)/.*"
    r"|/etc/(hosts|hostname|resolv\.conf|mtab)|/\.dockerenv|.*-packages/\.lock|.*/\.wget-hsts"
)


def is_hash_of(digest: bytes, recorded: str) -> bool:
    """Compare a sha256 with a hash as a RECORD writes it."""
    forms = (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
    return recorded.removeprefix("sha256=").rstrip("=") in forms


@dataclass(frozen=True)
class Compared:
    name: str
    platform: str
    settings: Mapping[str, Any]
    base_settings: Mapping[str, Any]
    stack: Above
    before: Installed
    after: Installed
    started: dict[str, str]  # the variables that a container of the image has

    @cached_property
    def added(self) -> dict[str, Distribution]:
        """Return the distributions that were installed, in place of the base's or not."""
        old = installed(self.before)
        return {
            name: each
            for name, each in installed(self.after).items()
            if (node := self.stack.node(each.record_path))
            and self.stack.is_own(node)
            and (old.get(name) != each or self._has_new_origin(each))
        }

    @cached_property
    def gone(self) -> dict[str, Distribution]:
        """Return the base's distributions that were removed or replaced."""
        now = installed(self.after)
        old = installed(self.before).items()
        return {name: each for name, each in old if name in self.added or name not in now}

    @cached_property
    def records(self) -> dict[str, dict[str, str]]:
        """Return the files of each added distribution, with the hashes that they came with."""
        self.stack.prefetch(each.record_path for each in self.added.values())
        real, found = functools.cache(self.stack.realpath), {}
        for name, each in self.added.items():
            rows = each.recorded(read_text(self.stack, each.record_path)).items()
            paths = ((split(normpath(path)), digest) for path, digest in rows)
            found[name] = {join(real(a), b): v for (a, b), v in paths if not b.endswith(".pyc")}
        return found

    @cached_property
    def edited(self) -> dict[str, str]:
        """Return each file that was changed after it was installed, with its distribution."""
        owners = {path: name for name, files in self.records.items() for path in files}
        as_installed = {
            path
            for name, files in self.records.items()
            for path, digest in files.items()
            if self._is_as_installed(path, digest, self.added[name])
        }
        return {path: name for path, name in owners.items() if path not in as_installed}

    @cached_property
    def system(self) -> SystemChanges:
        return system_changes(self.stack)

    @cached_property
    def written(self) -> dict[str, Merged]:
        """Return the files and links that differ from the base's, and that no installer wrote."""
        owned = {path for files in self.records.values() for path in files}
        own = {k: v for k, v in self._changes.items() if v and k not in owned}
        small = (k for k, v in own.items() if v.entry.kind == "file" and self.is_small(v))
        self.stack.below.prefetch(small)
        return {path: node for path, node in own.items() if not self._is_as_in_base(path, node)}

    @cached_property
    def deleted(self) -> list[str]:
        """Return the base's files that are gone, other than with their distribution."""
        infos = [f"{each.info}/" for each in self.gone.values()]
        # A new version lists all that its folders hold, which spares reading the old one's list.
        renewed = {
            f"{dirname(path)}/"
            for name in self.gone.keys() & self.added.keys()
            for path in self.records[name]
            if path.endswith("/__init__.py")
        }
        known = (*infos, *renewed)
        rest = [k for k, v in self._changes.items() if v is None and not k.startswith(known)]
        if rest:
            self.stack.below.prefetch(each.record_path for each in self.gone.values())
            theirs = {p for each in self.gone.values() for p in files_of(each, self.stack.below)}
            rest = [path for path in rest if path not in theirs]
        return rest

    @cached_property
    def roots(self) -> dict[str, str]:
        """Return the folder of each installed package that a change may lie in."""
        site, paths = (
            self.after.site,
            import_paths(self.stack, self.started, self.after.site.python),
        )
        folders = {f"{self.stack.realpath(each)}/" for each in site.directories}
        brought = [path for files in self.records.values() for path in files]
        changed = {*self.written, *self.deleted, *brought}
        tops = {p[len(f) :].partition("/")[0] for p in changed for f in folders if p.startswith(f)}
        found = {name: root for name, root in site.roots.items() if root}
        for name in filter(str.isidentifier, tops | paths.hooked.keys()):
            root = next(iter(copies_on(self.stack, paths, name)), "")
            # A folder that was only dropped beside the packages is nothing that a patch changes.
            is_installed = root and (
                self.stack.below.is_dir(root) or any(p.startswith(f"{root}/") for p in brought)
            )
            found |= {name: root} if is_installed else {}
        return found

    @property
    def env(self) -> dict[str, str]:
        old = parse_env(self.base_settings)
        return {k: v for k, v in parse_env(self.settings).items() if old.get(k) != v}

    def is_small(self, file: Merged) -> bool:
        return self.stack.is_own(file) and self.stack.measure(file).size <= MAX_READ_BYTES

    @cached_property
    def _changes(self) -> dict[str, Merged | None]:
        found = ((k, v) for k, v in self.stack.changes() if not _LEFT_OVER.fullmatch(k))
        return {path: node for path, node in found if not self.system.owns(path, node)}

    def _has_new_origin(self, distribution: Distribution) -> bool:
        origin = self.stack.node(join(distribution.info, "direct_url.json"))
        return bool(origin and self.stack.is_own(origin))

    def _is_as_installed(self, path: str, recorded: str, owner: Distribution) -> bool:
        node, record = self.stack.node(path), self.stack.node(owner.record_path)
        if not (node and record):
            return False
        if node.entry.kind == "file" and recorded.startswith("sha256=") and self.is_small(node):
            return is_hash_of(self.stack.measure(node).sha256, recorded)
        return node.layers[0] <= record.layers[0]

    def _is_as_in_base(self, path: str, node: Merged) -> bool:
        old = self.stack.below.node(path)
        if not old or (old.entry.kind, old.entry.link) != (node.entry.kind, node.entry.link):
            return False
        if node.entry.kind != "file" or "-info/" in path:  # the same version, installed again
            return True
        return self.is_small(node) and self.stack.below.read(path) == self.stack.read(path)


def compare(workspace: Workspace, name: str, image: Image | LocalImage, base: Base) -> Compared:
    """Read the layers that the image has above the base, and fail if it is not built on that."""
    under = base.remote or base.local
    assert under
    _require_built_on(name, image, base.request.name, under)
    if isinstance(image, LocalImage):
        workspace.reporter.say(f"saving {name} from the engine to a temporary file")
        image = image.saved()
    reader = BaseReader(workspace, base)
    files = reader.open(under if reader.summary else base.local or under)
    own = [
        MeasuredListing(
            each.digest, functools.partial(image.chunks, each, workspace.reporter), workspace.cache
        )
        for each in image.layers[len(under.diff_ids) :]
    ]
    stack, settings = Above(files.stack, own), image.settings
    stack.load(range(stack.first, len(stack.listings)))
    env = parse_env(settings)
    home = home_of(stack, env, settings.get("User") or "")
    started = {"HOME": home} | env | {"PWD": settings.get("WorkingDir") or "/"}
    try:
        after = Installed(stack, survey(stack, started, {"vllm"}))
    except LocateError as error:
        raise Failure(f"{name}: {error}") from None
    return Compared(
        name, image.platform, settings, under.settings, stack, files.tree, after, started
    )


def _require_built_on(
    name: str, image: Image | LocalImage, base_name: str, base: Image | LocalImage
) -> None:
    if image.diff_ids[: len(base.diff_ids)] == base.diff_ids:
        return
    same = sum(a == b for a, b in zip(image.diff_ids, base.diff_ids, strict=False))
    label = image.labels.get(BASE_NAME_LABEL)
    raise BadInput(
        f"{name} is not built on {base_name}: it has {same} of that base's {len(base.diff_ids)} "
        f"layers.{f' Its label names {label} as its base.' if label else ''} Pass --base with the "
        "image in its Dockerfile's FROM line. If that tag has moved since, use its old digest"
    )
