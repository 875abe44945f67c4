"""Stand-ins that follow the official images, as each release's sdist describes them.

They have the Python files and metadata of every package that the index has, with the image's
ENV, WORKDIR and ENTRYPOINT. Python itself is this machine's, so its version differs in the paths.

`python -m tests.standins.official FOLDER rocm|cuda|ascend [VERSION]` writes one.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from tests.standins import packages, wheels
from tests.standins.bases import PLATFORM, StandIns
from tests.standins.dockerfiles import Described, describe
from tests.standins.layouts import DIRECTORY, Files, Item, Layer, tree

# The images are Ubuntu, whose Python has dist-packages, as Debian's has.
_SYSTEM_PYTHON = Path("/usr/bin/python3")
_STAGES = {
    "rocm": [("docker/Dockerfile.rocm_base", "final"), ("docker/Dockerfile.rocm", "vllm-openai")],
    "cuda": [("docker/Dockerfile", "vllm-openai")],
    "ascend": [("Dockerfile", "")],
}
_OF_OTHER_IMAGES = re.compile("prerelease|cu12|build/")  # requirements files
_PINS = re.compile("/(test|release)/")
# An image builds these from git. The index has them under these names.
_BUILT = {"AITER_REPO": "amd-aiter", "LMCACHE_REPO": "lmcache", "NIXL_REPO": "nixl"}
_OF_NVIDIA = "nvidia-.*|cuda-.*|cupy.*|cufile.*|nixl-cu.*"
_LEFT_OUT = {"rocm": f"vllm|{_OF_NVIDIA}", "cuda": "vllm", "ascend": f"vllm|triton|{_OF_NVIDIA}"}


class Official:
    def __init__(
        self, folder: Path, kind: str, version: str = "latest", runs: bool = False
    ) -> None:
        """For Ascend, the version is vllm-ascend's. One that `runs` has the tests' own Python."""
        project = "vllm-ascend" if kind == "ascend" else "vllm"
        self.kind, self.version = kind, wheels.exact(project, version)
        self.sdist = packages.sdist(project, self.version)
        has_own = kind != "ascend" and not runs and _SYSTEM_PYTHON.exists()
        self.standins = StandIns(folder, str(_SYSTEM_PYTHON)) if has_own else StandIns(folder)
        self.site = self.standins.system.site
        stages = [(self.sdist / file, stage) for file, stage in _STAGES[kind]]
        self.python = describe(stages, {}).arguments.get("PYTHON_VERSION", "3.12")
        ours = self.standins.system.version.removeprefix("python")
        self.image: Described = describe(stages, {"PYTHON_VERSION": ours})
        self.vllm = self.image.arguments.get("VLLM_TAG", self.version).removeprefix("v")
        self._layers: list[Layer] = []

    def base(self, *above: Layer | Files, on: str = PLATFORM) -> str:
        if not self._layers:
            self._layers += map(self.standins.layer, (self.package_files(), self._own_files()))
        return self.standins.base(*self._layers, *above, on=on, **self.settings())

    def settings(self) -> dict[str, Any]:
        env = [f"{name}={value}" for name, value in self.image.env.items()]
        return {"Env": env, "WorkingDir": self.image.workdir, "Entrypoint": self.image.entrypoint}

    def package_files(self) -> dict[str, Item | str]:
        """Return all that lies beside vLLM."""
        files: dict[str, Item | str] = {self.image.workdir: DIRECTORY}
        pins = [each for file in self._files(pins=True) for each in packages.requirements_in(file)]
        name, wanted = f"{self.kind}-{self.version}", list(self._wanted())
        for folder in packages.installed(name, wanted, pins, self.python, _LEFT_OUT[self.kind]):
            files |= tree(folder, self.site)
        if toolkit := self.image.env.get("ROCM_PATH") or self.image.env.get("CUDA_HOME"):
            files[toolkit] = DIRECTORY
        if self.image.examples:
            files |= tree(self.sdist / "examples", self.image.examples)
        return self._as_built(files)

    def _files(self, pins: bool) -> list[Path]:
        named = (e for e in self.image.requirement_files() if not _OF_OTHER_IMAGES.search(e))
        return [self.sdist / each for each in named if bool(_PINS.search(each)) == pins]

    def _required(self) -> Iterator[Requirement]:
        """Yield what this build of vLLM requires."""
        if self.kind == "ascend":
            yield from packages.requirements_in(self.sdist / "requirements.txt")
        file = "common.txt" if self.kind == "ascend" else f"{self.kind}.txt"
        folder = packages.sdist("vllm", self.vllm) / "requirements"
        yield from packages.requirements_in(folder / file)

    def _wanted(self) -> Iterator[Requirement]:
        arguments = self.image.arguments
        if torch := arguments.get("TORCH_VERSION"):
            yield Requirement(f"torch=={torch}")
        yield from self._required()
        for file in self._files(pins=False):
            yield from packages.requirements_in(file)
        yield from self.image.named_packages()
        yield from (Requirement(name) for key, name in _BUILT.items() if key in arguments)
        yield Requirement("pip")

    def _as_built(self, files: dict[str, Item | str]) -> dict[str, Item | str]:
        """Give the image's own builds their metadata, where the Dockerfile states it."""
        versions = {"torch": self.image.arguments.get("TORCH_VERSION")}
        if re.search("flashinfer(-jit-cache| download-kernels)", " ".join(self.image.commands)):
            (info,) = {m[1] for p in files if (m := re.search(r"/flashinfer_python-(.+)\.dist", p))}
            versions["flashinfer_jit_cache"] = info
        for name, version in ((k, v) for k, v in versions.items() if v):
            files = {k: v for k, v in files.items() if not k.startswith(f"{self.site}/{name}-")}
            files.setdefault(f"{self.site}/{name}/__init__.py", "")
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            files[f"{self.site}/{name}-{version}.dist-info/METADATA"] = metadata
        return files

    def _own_files(self) -> dict[str, Item | str]:
        """Return vLLM, whose wheel on the index states the CUDA build's requirements."""
        files: dict[str, Item | str] = {}
        if self.kind == "ascend":
            files |= self.standins.ascend_files(self.vllm, self.version)
            examples = packages.sdist("vllm", self.vllm) / "examples"
            files |= tree(examples, "/vllm-workspace/vllm/examples")
        else:
            files |= tree(wheels.source("vllm", self.vllm), self.site)
        lines = ["Metadata-Version: 2.1", "Name: vllm", f"Version: {self.vllm}"]
        lines += (f"Requires-Dist: {each}" for each in self._required())
        return files | {f"{self.site}/vllm-{self.vllm}.dist-info/METADATA": "\n".join(lines) + "\n"}


if __name__ == "__main__":
    print(Official(Path(sys.argv[1]).absolute(), sys.argv[2], [*sys.argv, "latest"][3]).base())
