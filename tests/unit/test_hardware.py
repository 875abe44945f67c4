"""The host's accelerators, in the shapes that public logs of sysfs and nvidia-smi show."""

import os
from types import SimpleNamespace

import pytest

from tests.support.hub import Listener
from tests.support.project import NOWHERE, REPO, open_workspace, write_files
from vllm_images import Failure
from vllm_images.deploy.service import make_service
from vllm_images.running import hardware, runnable
from vllm_images.running.host import start_command

NODE = "cpu_cores_count {}\nsimd_count {}\ngfx_target_version {}\nvendor_id {}\ndevice_id {}\n"
GPUS = {
    "mi300x": (1216, 90402, 4098, 29857),
    "mi300x-vf": (1216, 90402, 4098, 29877),
    "mi300x-cpx": (152, 90402, 4098, 29857),
    "mi325x": (1216, 90402, 4098, 29861),
    "mi355x": (1024, 90500, 4098, 30115),
    "mi250": (440, 90010, 4098, 29708),
}


def amd(name, count):
    nodes = [NODE.format(96, 0, 0, 0, 0)] * 2 + [NODE.format(0, *GPUS[name])] * count
    files = {f"sys/class/kfd/kfd/topology/nodes/{n}/properties": e for n, e in enumerate(nodes)}
    return files | {"dev/kfd": ""}


def nvidia(*lines, code=0):
    printed = "".join(f"echo '{each}'\n" for each in lines)
    asked = '[ "$*" = "--query-gpu=name,compute_cap --format=csv,noheader" ] || exit 2\n'
    return {"bin/nvidia-smi": f"#!/bin/sh\n{asked}{printed}exit {code}\n"}


def ascend(pci_id, count):
    cards = {"0000:00:01.0": ("0x19e5", "0xa120"), "0000:c1:00.0": ("0x19e5", pci_id)}
    files = {f"dev/davinci{each}": "" for each in (*range(count), "_manager")}
    for address, (vendor, device) in cards.items():
        files[f"sys/bus/pci/devices/{address}/vendor"] = f"{vendor}\n"
        files[f"sys/bus/pci/devices/{address}/device"] = f"{device}\n"
    return files


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lay a machine out, and return a function that goes as far as `run` does before its pull."""
    root = tmp_path / "host"
    monkeypatch.setattr(hardware, "ROOT", root)
    monkeypatch.setattr(runnable, "require_host", lambda *_: None)
    monkeypatch.setenv("PATH", str(root / "bin"))

    def start(files, target, has_image=False, project=REPO, **options):
        write_files(root, files)
        for tool in root.glob("bin/*"):
            os.chmod(tool, 0o755)
        opened = open_workspace(project, registry=NOWHERE, reporter=(listener := Listener()))
        opened.engine_or_absence = SimpleNamespace(is_local=True, find=lambda _: has_image)
        found = runnable.Runnable.open(opened, target)
        found.require_start(service := found.service(options), 0, options)
        return service.profile, "\n".join(listener.said)

    return start


@pytest.mark.parametrize(
    ("files", "target"),
    [
        (amd("mi355x", 8), "mi355x"),
        (amd("mi325x", 8), "mi300x"),
        (amd("mi300x-vf", 8), "mi300x"),
        (amd("mi355x", 4), "mi355x-stable"),
        (nvidia("NVIDIA GB10, 12.1"), "spark"),
        (ascend("0xd803", 16), "ascend"),
        (ascend("0xd802", 8), "ascend-stable"),
        (ascend("0xd899", 8), "ascend-stable"),
        (amd("mi250", 1), "cpu"),
    ],
)
def test_a_host_that_suits_hears_nothing(host, files, target):
    assert host(files, target) == (None, "")


@pytest.mark.parametrize(
    ("files", "target"),
    [
        ({"dev/kfd": ""} | nvidia("NVIDIA H200, 9.0"), "mi355x"),
        (amd("mi355x", 1) | {"sys/class/kfd/kfd/topology/nodes/9/properties": ""}, "mi355x"),
        (amd("mi250", 1) | {"dev/nvidiactl": ""}, "spark"),
        (amd("mi250", 1) | nvidia("NVIDIA-SMI has failed", code=9), "spark"),
        (amd("mi250", 1) | nvidia("NVIDIA GB10, [N/A]"), "spark"),
    ],
)
def test_a_host_that_cannot_be_read_is_not_refused(host, files, target):
    assert host(files, target) == (None, "")
    assert "cannot detect" in host(files, target, profile="auto")[1]


@pytest.mark.parametrize(
    ("files", "target", "words"),
    [
        (amd("mi355x", 4), "mi355x", "needs 8x mi355x, .* has 4x mi355x. It would fit with tp4"),
        (amd("mi355x", 2), "mi355x", "No profile fits"),
        (nvidia(*["NVIDIA H200, 9.0"] * 8), "mi300x", "has 8x h200"),
        (ascend("0xd802", 8), "ascend", "needs 16x ascend-a3, and this machine has 8x ascend-a2"),
        (amd("mi250", 8), "spark", "needs 1x gb10 on each node, .* 8x AMD gfx90a"),
    ],
)
def test_too_few_or_another_vendors_stop_it(host, files, target, words):
    with pytest.raises(Failure, match=words):
        host(files, target, has_image=True)


@pytest.mark.parametrize(
    ("files", "target"),
    [
        (amd("mi300x", 8), "mi355x"),
        (amd("mi300x", 8), "mi325x"),
        (amd("mi300x-vf", 8), "mi325x"),
        (nvidia("NVIDIA H200, 9.0"), "spark"),
        (ascend("0xd802", 16), "ascend"),
    ],
)
def test_another_chip_of_the_vendor_stops_only_a_pull(host, files, target):
    with pytest.raises(Failure, match=f"first run `vllm-images pull {target}`"):
        host(files, target)
    assert host(files, target, has_image=True)[1].startswith(f"warning: {target} needs")


@pytest.mark.parametrize(("size", "gib"), [(None, 24), (48 << 30, 48)])
def test_a_partition_has_only_its_own_memory(host, size, gib):
    banks = (f"sys/class/kfd/kfd/topology/nodes/{n}/mem_banks/0/properties" for n in range(2, 66))
    files = amd("mi300x-cpx", 64) | dict.fromkeys(banks if size else (), f"size_in_bytes {size}\n")
    with pytest.raises(Failure, match=f"has 64x mi300x partition of {gib} GiB"):
        host(files, "mi300x")


def podman_command(target, monkeypatch, **engine):
    usual = {"is_podman": True, "is_local": True, "is_rootless": False, "has_selinux": False}
    engine = SimpleNamespace(**usual | engine, client=lambda: ["podman", "--url", "unix:///s"])
    monkeypatch.setattr("vllm_images.running.host._require_inputs", lambda *_: None)
    service = make_service(open_workspace(REPO).plan(target), "x/y", {})
    return " ".join(
        start_command(service, SimpleNamespace(engine=engine, name="x/y", labels={}), 0, [])
    )


def test_rootless_podman_keeps_the_users_groups_and_is_not_remote(monkeypatch):
    command = podman_command("mi300x", monkeypatch, is_rootless=True)
    assert command.startswith("podman --remote=false run") and command.count("--group-add") == 1
    assert "--group-add keep-groups" in command
    assert "--group-add video" in podman_command("mi300x", monkeypatch)
    with pytest.raises(Failure, match="on the engine's own machine"):
        podman_command("mi300x", monkeypatch, is_rootless=True, is_local=False)


def test_podman_turns_selinux_labels_off_where_they_would_stop_the_server(monkeypatch):
    assert "--security-opt label=disable" in podman_command("spark", monkeypatch)
    assert "label=disable" in podman_command("cpu", monkeypatch, has_selinux=True)
    assert "label=disable" not in podman_command("cpu", monkeypatch)


def test_flags_count_and_not_the_recipes_node(host):
    assert host(amd("mi355x", 2), "mi355x", arguments=["-tp", "2"]) == (None, "")
    assert host({}, "mi355x", arguments=["bash"]) == (None, "")


@pytest.mark.parametrize(("count", "taken"), [(8, None), (6, "tp4"), (2, "tp2"), (3, "tp2")])
def test_auto_takes_the_largest_profile_that_fits(host, project, count, taken):
    profiles = {"tp2": {"args": {"tensor-parallel-size": 2}}, "tp4": {}}
    project.recipe(extends="builtin:mi355x", serve=None, profiles=profiles)
    assert host(amd("mi355x", count), "t", project=project.root, profile="auto")[0] == taken


def test_auto_takes_only_the_same_real_model_and_in_the_recipes_order(host, project):
    two = {"tensor-parallel-size": 2}
    profiles = {
        "other": {"model": "org/small", "args": {"tensor-parallel-size": 1}},
        "dummy": {"args": two | {"load-format": "dummy"}},
        "z": {"args": two},
        "a": {"args": two | {"seed": 1}},
    }
    project.recipe(extends="builtin:mi355x", serve=None, profiles=profiles)
    with pytest.raises(Failure, match="No profile fits"):
        host(amd("mi355x", 1), "t", project=project.root, profile="auto")
    assert host(amd("mi355x", 2), "t", project=project.root, profile="auto")[0] == "z"


def test_only_rays_own_flags_make_the_count_of_gpus_open(host, project):
    serve = {"model": "org/model", "args": {"tensor-parallel": 8, "served-model-name": "ray"}}
    project.recipe(extends="builtin:shared/rocm", serve=serve, run={"chip": "mi355x"})
    with pytest.raises(Failure, match="needs 8x mi355x"):
        host(amd("mi355x", 1), "t", project=project.root)


def test_auto_prefers_the_hosts_own_chip_and_yields_to_a_profile_of_that_name(host, project):
    profiles = {"big": {"run": {"chip": "mi325x"}}}
    project.recipe(extends="builtin:mi300x", serve=None, profiles=profiles)
    assert host(amd("mi325x", 8), "t", project=project.root, profile="auto")[0] == "big"
    project.recipe(extends="builtin:mi300x", serve=None, profiles=profiles | {"auto": {}})
    assert host({}, "t", project=project.root, profile="auto")[0] == "auto"
