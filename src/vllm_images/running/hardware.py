"""Read which accelerators this machine has, and tell whether they suit a service."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from vllm_images.accelerators import CHIPS, CUDA, Chip
from vllm_images.catalog.recipe_schema import memory_bytes
from vllm_images.deploy.service import Service

ROOT = Path("/")
_HUAWEI = "0x19e5"
_TOOL_TIMEOUT_S = 10
_ABOUT_ALL = 0.95  # of a chip's memory, as its driver keeps some


class Device(NamedTuple):
    name: str
    architecture: str = ""  # empty if it is not known
    chip: Chip | None = None
    share: float = 1  # of the chip's memory, if it is a partition


Devices = Mapping[str, list[Device] | None]  # by kind, with None where they cannot be read


class Misfit(NamedTuple):
    cause: str
    is_sure: bool  # an image for one chip may yet run on another


def read_devices() -> Devices:
    return {kind: _unless_unreadable(read) for kind, read in _READERS.items()}


def misfit(service: Service, devices: Devices) -> Misfit | None:
    """Return None if the devices suit it, or if that cannot be told."""
    run, kind = service.run, service.accelerator
    is_passed = run.gpus if kind == CUDA else any(e.startswith(kind.device) for e in run.devices)
    if not is_passed or (found := devices.get(kind.kind)) is None:
        return None
    # Ray may find more on other nodes, and a --config file may hold other sizes.
    is_counted = service.started and not service.flags.uses_ray
    is_counted = is_counted and "config" not in service.flags
    count = (service.flags.ranks_per_node(service.nodes) if is_counted else None) or 1
    chip = CHIPS.get(run.chip or "")
    chip = chip if chip and chip.kind == kind.kind else None
    wanted = f"{count}x {chip.name}" if chip else f"{count} {kind.kind} device(s)"
    cause = f"needs {wanted}{' on each node' * (service.nodes > 1)}, and this machine has "
    if len(found) < count:
        return Misfit(cause + described(devices), True)
    suited = [each for each in found if not chip or _suits(each, chip, run.memory)]
    return Misfit(cause + described(devices), False) if len(suited) < count else None


def described(devices: Devices) -> str:
    counts = Counter(each.name for found in devices.values() for each in found or ())
    return " and ".join(f"{count}x {name}" for name, count in counts.items()) or "no accelerator"


def _suits(device: Device, chip: Chip, stated: str | None) -> bool:
    wanted = memory_bytes(stated) if stated else chip.memory
    is_smaller = device.chip and device.chip.memory * device.share < wanted * _ABOUT_ALL
    return device.architecture in ("", chip.architecture or chip.name) and not is_smaller


def _unless_unreadable(read: Callable[[], list[Device] | None]) -> list[Device] | None:
    try:
        return read()
    except (OSError, ValueError, LookupError, subprocess.SubprocessError):
        return None


def _amd() -> list[Device] | None:
    """The kernel's topology has a node for each CPU, and for each GPU or partition of one."""
    found = []
    for file in ROOT.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        values = dict(re.findall(r"(?m)^(\w+) ([0-9]+)$", file.read_text()))
        if int(values["simd_count"]):
            version = int(values["gfx_target_version"])
            name = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            chip = _by_pci_id("rocm", hex(int(values["device_id"])))
            device = Device(chip.name if chip else f"AMD {name}", name if version else "", chip)
            share = _share(file.parent, int(values["simd_count"]), chip) if chip else 1
            if chip and share < _ABOUT_ALL:
                partition = f"{chip.name} partition of {chip.gib * share:.0f} GiB"
                device = device._replace(name=partition, share=share)
            found.append(device)
    return found or (None if (ROOT / "dev/kfd").exists() else [])


def _share(node: Path, simds: int, chip: Chip) -> float:
    """Return a node's share of its chip's memory. Each compute unit has four SIMDs."""
    banks = "".join(each.read_text() for each in node.glob("mem_banks/*/properties"))
    size = sum(map(int, re.findall(r"(?m)^size_in_bytes ([0-9]+)$", banks)))
    return size / chip.memory if size else simds / 4 / chip.compute_units


def _nvidia() -> list[Device] | None:
    if not shutil.which("nvidia-smi"):
        return None if any((ROOT / each[1:]).exists() for each in CUDA.gpus_need) else []
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    done = subprocess.run(
        query, capture_output=True, text=True, timeout=_TOOL_TIMEOUT_S, check=True
    )
    found = []
    for name, _, capability in (each.rpartition(", ") for each in done.stdout.splitlines()):
        major, minor = map(int, capability.split("."))
        chip = next((each for each in CHIPS.values() if each.product == name), None)
        found.append(Device(chip.name if chip else name, f"sm_{major}{minor}", chip))
    return found or None


def _ascend() -> list[Device]:
    """npu-smi calls an A3 just Ascend910, so the PCI id tells the chip."""
    count = sum(bool(re.fullmatch("davinci[0-9]+", e.name)) for e in ROOT.glob("dev/davinci*"))
    cards = ROOT.glob("sys/bus/pci/devices/*") if count else ()
    ours = (each for each in cards if (each / "vendor").read_text().strip() == _HUAWEI)
    chips = (_by_pci_id("npu", (each / "device").read_text().strip()) for each in ours)
    chip = next(filter(None, chips), None)
    return [Device(chip.name, chip.name, chip) if chip else Device("Ascend NPU")] * count


def _by_pci_id(kind: str, pci_id: str) -> Chip | None:
    return next(
        (e for e in CHIPS.values() if e.kind == kind and pci_id in (e.pci_id, e.virtual_pci_id)),
        None,
    )


_READERS = {"rocm": _amd, "cuda": _nvidia, "npu": _ascend}
