"""Tell which Debian packages an image adds to its base, and which files came with them."""

import re
from dataclasses import dataclass, field
from functools import cache
from posixpath import join, split

from vllm_images.oci.above import Above
from vllm_images.oci.table import Merged
from vllm_images.runtime.locating.filesystem import read_text

_STATUS = "/var/lib/dpkg/status"
_INFO = "/var/lib/dpkg/info"
# A package's own scripts write these, and no list names them.
_GENERATED = re.compile(
    r"/var/lib/.*|/usr/share/(doc|info|man|mime|fonts|icons|glib-2\.0)/.*|.*(\.cache|/\.uuid)"
    r"|/etc/(ssl/certs/.*|ca-certificates\.conf|mailcap|shells|(passwd|group|g?shadow)-?|\.pwd\.lock)"
)


@dataclass
class SystemChanges:
    versions: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # old and new
    wanted: list[str] = field(default_factory=list)  # those that bring all the others with them
    files: set[str] = field(default_factory=set)
    layers: set[int] = field(default_factory=set)  # in which dpkg ran

    def owns(self, path: str, node: Merged | None) -> bool:
        if path in self.files or path.startswith("/var/lib/dpkg/"):
            return True
        if node is None or node.layers[0] not in self.layers:
            return False
        is_alternative = node.entry.link.startswith("/etc/alternatives/")
        is_registered = node.entry.kind == "symlink" and path.startswith("/etc/")
        return is_alternative or is_registered or _GENERATED.fullmatch(path) is not None


def system_changes(stack: Above) -> SystemChanges:
    if not ((status := stack.node(_STATUS)) and stack.is_own(status)):
        return SystemChanges()
    old, new = (_packages(read_text(each, _STATUS)) for each in (stack.below, stack))
    names = sorted(k for k in {*old, *new} if _version(old, k) != _version(new, k))
    found = SystemChanges({k: (_version(old, k), _version(new, k)) for k in names})
    found.layers = {
        layer
        for layer, listing in enumerate(stack.own, stack.first)
        if listing.entry(_STATUS, stack.folders)
    }
    real = cache(stack.realpath)
    for side in (stack.below, stack):
        lists = [e for e in side.listdir(_INFO) if re.sub(r"(:\w+)?\.list$", "", e) in names]
        side.prefetch(paths := [join(_INFO, each) for each in lists])
        listed = (split(line) for path in paths for line in read_text(side, path).splitlines())
        found.files.update(join(real(folder), name) for folder, name in listed)
    present = [name for name in names if name in new]
    needs = " ".join(new[k].get(key, "") for k in present for key in ("Depends", "Pre-Depends"))
    needed = set(re.findall(r"(?:^|[ ,])([a-z0-9][\w+.-]+)", re.sub(r"\|[^,]*", "", needs)))
    states = _stanzas(read_text(stack, "/var/lib/apt/extended_states"))
    automatic = {each.get("Package") for each in states if each.get("Auto-Installed") == "1"}
    found.wanted = [k for k in present if k not in needed or not (k in automatic or k in old)]
    return found


def _stanzas(text: str) -> list[dict[str, str]]:
    return [dict(re.findall(r"(?m)^([\w-]+): (.*)", each)) for each in text.split("\n\n")]


def _packages(status: str) -> dict[str, dict[str, str]]:
    present = (each for each in _stanzas(status) if each.get("Status", "").endswith(" installed"))
    return {each["Package"]: each for each in present}


def _version(packages: dict[str, dict[str, str]], name: str) -> str | None:
    return packages.get(name, {}).get("Version")
