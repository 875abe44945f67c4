"""Hold the hub's list of a checkpoint's files against a cache, to learn what must be fetched."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from vllm_images.errors import Failure, NotFound, shown
from vllm_images.models.hub_client import HubFile, list_files, require_access
from vllm_images.models.hub_settings import HubSettings, repository_in
from vllm_images.models.needs import Need
from vllm_images.models.selection import WEIGHTS, select


@dataclass(frozen=True)
class Order:
    need: Need
    cache: Path
    commit: str
    files: list[HubFile] = field(repr=False)

    @property
    def repository(self) -> Path:
        return repository_in(self.cache, self.need.key.name)

    @property
    def snapshot(self) -> Path:
        return self.repository / "snapshots" / self.commit

    def blob(self, file: HubFile) -> Path:
        return self.repository / "blobs" / file.blob

    def unlinked(self) -> list[HubFile]:
        """Return the files that the snapshot lacks, has at the wrong size, or has unverified."""
        return [
            each
            for each in self.files
            if _size(self.snapshot / each.path) != each.size or os.path.exists(self.mark(each))
        ]

    def mark(self, file: HubFile) -> Path:
        """Return the file that is there from before a fetch until its hash is known to be right."""
        return self.repository / ".unverified" / quote(file.blob, safe="")

    def missing(self) -> dict[Path, int]:
        """Return the size of each blob to fetch. Another revision may have brought it already."""
        sizes = {self.blob(each): each.size for each in self.unlinked()}
        return {blob: size for blob, size in sizes.items() if _size(blob) != size}


def make_order(hub: HubSettings, need: Need, cache: Path, timeout: float) -> Order:
    commit, files = list_files(hub, need.key, timeout)
    paths = select(files, need)
    order = Order(need, cache, commit, [files[path] for path in paths])
    has_weights = any(path.endswith(WEIGHTS) for path in paths)
    if need.load_format and not has_weights and not need.is_optional:
        raise NotFound(f"{need.name} has no safetensors or PyTorch weights on {hub.host}")
    if unlinked := order.unlinked():
        largest = max(unlinked, key=lambda file: (file.path.endswith(WEIGHTS), file.size))
        require_access(hub, need.key, commit, largest.path, timeout)
    return order


def require_room(orders: Iterable[Order]) -> None:
    """Fail unless each disk has room for what is still missing from it."""
    blobs: dict[int, dict[Path, int]] = defaultdict(dict)
    folders = {}
    for order in orders:
        places = (order.repository, *order.repository.parents)
        nearest = next(each for each in places if os.path.exists(each))
        disk = nearest.stat().st_dev
        blobs[disk] |= order.missing()
        folders[disk] = (order.cache, nearest)
    for disk, (cache, nearest) in folders.items():
        wanted, free = sum(blobs[disk].values()), shutil.disk_usage(nearest).free
        if wanted > free:
            raise Failure(
                f"{amount(wanted)} is still to be fetched, and {shown(cache)} has {amount(free)} "
                "free; make room, or name another folder with --model-cache"
            )


def amount(size: int) -> str:
    units = ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"))
    scale, unit = next((each for each in units if size >= each[0]), (10**3, "kB"))
    return f"{size / scale:.1f} {unit}"


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
