"""Learn from a base's files which wheels its Python takes, and where it puts their parts."""

import re
from dataclasses import dataclass
from posixpath import dirname

from packaging import tags

from vllm_images.installing import NeedsDocker
from vllm_images.runtime.locating.filesystem import Filesystem, read_text
from vllm_images.runtime.locating.survey import Site

_MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_OLD_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}  # by glibc's minor version


@dataclass(frozen=True)
class Interpreter:
    version: tuple[int, int, int]
    machine: str
    glibc: int  # its minor version

    def __str__(self) -> str:
        return f"Python 3.{self.version[1]} on {self.machine} with glibc 2.{self.glibc}"

    def tags(self) -> list[tags.Tag]:
        """Return the tags of the wheels that it takes, best first."""
        minors = range(self.glibc, 4, -1)
        names = (name for at in minors for name in (f"manylinux_2_{at}", _OLD_TAGS.get(at)))
        platforms = [f"{name}_{self.machine}" for name in (*names, "linux") if name]
        version, abi = self.version[:2], f"cp3{self.version[1]}"
        own = tags.cpython_tags(version, [abi], platforms)
        return [*own, *tags.compatible_tags(version, abi, platforms)]


def interpreter_of(filesystem: Filesystem, site: Site, platform: str) -> Interpreter:
    name, machine = _name(site), _MACHINES.get(platform, platform[6:])
    if not re.fullmatch(r"python3\.\d+", name):
        raise NeedsDocker(
            f"the base's {site.python} must be run to find out which wheels it accepts"
        )
    settings = read_text(filesystem, f"{dirname(dirname(site.python))}/pyvenv.cfg")
    prefix = dirname(dirname(filesystem.realpath(site.python)))
    stated = settings + read_text(filesystem, f"{prefix}/include/{name}/patchlevel.h")
    micro = re.search(rf'(?im)(?:^version(?:_info)? *= *|PY_VERSION\s+"){name[6:]}\.(\d+)', stated)
    version = (3, int(name[8:]), int(micro[1]) if micro else 0)
    return Interpreter(version, machine, _glibc(filesystem, machine))


def markers(site: Site, platform: str) -> dict[str, str]:
    """Return what a requirement's marker sees in the base."""
    found = {
        "platform_machine": _MACHINES.get(platform, platform[6:]),
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
        "extra": "",
    }
    if version := _name(site)[6:].rstrip("t"):
        found |= {"python_version": version, "python_full_version": f"{version}.0"}
    return found


def scheme(filesystem: Filesystem, site: Site, distribution: str) -> dict[str, str]:
    """Return the folder for each kind of a wheel's files."""
    found = re.fullmatch(r"(.*)/lib(64)?/python3[\d.t]*/(site|dist)-packages", site.install_dir)
    if not found:
        raise NeedsDocker(
            f"the base's {site.python} must be run to find out where it installs scripts"
        )
    prefix = found[1]
    include = "include/site" if filesystem.is_file(f"{prefix}/pyvenv.cfg") else "include"
    return {
        "purelib": site.install_dir,
        "platlib": site.install_dir,
        "scripts": f"{prefix}/bin",
        "headers": f"{prefix}/{include}/{_name(site)}/{distribution}",
        "data": prefix or "/",
    }


def _name(site: Site) -> str:
    found = re.search(r"python3\.\d+t?", f"{site.install_dir} {site.python}")
    return found[0] if found else ""


def _glibc(filesystem: Filesystem, machine: str) -> int:
    for folder in (f"lib/{machine}-linux-gnu", "lib64", "lib"):
        for path in (f"/usr/{folder}/libc.so.6", f"/{folder}/libc.so.6"):
            if found := re.search(rb"release version 2\.(\d+)", filesystem.read(path) or b""):
                return int(found[1])
    raise NeedsDocker("the base has no glibc to show which wheels it accepts")
