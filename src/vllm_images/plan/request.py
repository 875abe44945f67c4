"""A request says which base to open, and what will be read of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from vllm_images.catalog.lock import Pin
from vllm_images.oci.reference import LAYOUT_PREFIX, Reference
from vllm_images.plan.install import PlannedInstall
from vllm_images.runtime.patching.judge import changed_paths, packages_needed
from vllm_images.runtime.patching.model import Patch
from vllm_images.sources.inputs import SOURCE_SUFFIXES, Search


@dataclass(frozen=True)
class BaseRequest:
    name: str = ""  # none where only another source will be opened in its place
    platform: str = "linux/amd64"
    pin: Pin | None = None
    search: Search = field(default_factory=lambda: Search({"vllm"}, {}, []))
    install: PlannedInstall | None = None
    target: str | None = None  # whose pins count

    @property
    def source(self) -> str:
        """Return the name to read the base by: pinned, and in its mirror if it has one."""
        return pinned_source(self.name, self.pin)

    @property
    def digest(self) -> str | None:
        return self.pin.digest if self.pin else None

    @property
    def is_layout(self) -> bool:
        return self.name.startswith(LAYOUT_PREFIX)

    def reading(self, patches: Sequence[Patch], packages: Collection[str] = ()) -> Self:
        """Return a request that also finds what these patches need, and these packages."""
        changed = (path for each in patches if "plugin" not in each for path in changed_paths(each))
        files = frozenset(path for path in changed if not path.endswith(SOURCE_SUFFIXES))
        more = Search(packages_needed(patches).union(packages), {}, [], files=files)
        return replace(self, search=self.search.joined(more))


def pinned_source(base: str, pin: Pin | None) -> str:
    if pin is None or base.startswith(LAYOUT_PREFIX):
        return base
    return str(Reference.parse(pin.mirror or base).pinned(pin.digest))
