"""Stand-in bases: vLLM's real source on a tiny Linux, with none of its accelerator stack.

`python -m tests.standins.bases FOLDER [VERSION | day-zero | ascend]` writes one.
"""

from __future__ import annotations

import functools
import platform
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tests.standins import host, wheels
from tests.standins.layouts import Files, Item, Layer, program, tree, write_layer, write_layout
from vllm_images.oci.reference import normal_platform

PLATFORM = normal_platform(platform.machine())
PATH = "/usr/local/bin:/usr/bin"
_THIS_PYTHON = str(Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}"))
_ASCEND = "/usr/local/Ascend"


class StandIns:
    """Makes layouts under one folder, sharing their layers."""

    def __init__(self, folder: Path, python: str = _THIS_PYTHON, prefix: str = "/usr") -> None:
        self.folder = folder
        self.system = host.system(python, prefix)
        self.path = PATH if prefix == "/usr" else f"{prefix}/bin:{PATH}"
        self._releases: dict[str, Layer] = {}

    @functools.cached_property
    def _system_layer(self) -> Layer:
        return self.layer(self.system.files | {"/usr/local/bin/vllm": self.command()})

    def command(self, python: str | None = None) -> Item:
        source = Path(__file__).with_name("standin_vllm.py").read_text()
        return program(f"#!{python or self.system.python}\n{source}")

    def layer(self, files: Files) -> Layer:
        return write_layer(self.folder / "layers", files)

    def base(self, *layers: Layer | Files, on: str = PLATFORM, **settings: Any) -> str:
        """The system with these layers on top. `on` only labels it: its programs stay native."""
        made = [each if isinstance(each, Layer) else self.layer(each) for each in layers]
        settings = {"Env": [f"PATH={self.path}"], "Entrypoint": ["vllm", "serve"]} | settings
        folder = Path(
            tempfile.mkdtemp(dir=self._system_layer.path.parent.parent, prefix="standin-")
        )
        return write_layout(folder, [self._system_layer, *made], settings, on.partition("/")[2])

    def release(
        self, version: str, changed: Mapping[str, str] | None = None, on: str = PLATFORM
    ) -> str:
        site = self.system.site
        if version not in self._releases:
            self._releases[version] = self.layer(tree(wheels.source("vllm", version), site))
        above = [{f"{site}/{path}": text for path, text in changed.items()}] if changed else []
        return self.base(self._releases[version], *above, on=on)

    def day_zero(self, undo: range | list[int] = range(1, 7)) -> str:
        """vLLM 0.24.0 with the MiniMax-M3 fix taken out."""
        fixed = (wheels.source("vllm", "0.24.0") / wheels.M3_MODEL).read_text()
        return self.release("0.24.0", {wheels.M3_MODEL: wheels.without_m3_fix(fixed, undo)})

    def ascend(self, on: str = PLATFORM) -> str:
        files = self.ascend_files("0.18.0", "0.18.0")
        return self.base(files, on=on, WorkingDir="/vllm-workspace")

    def ascend_files(self, version: str, plugin_version: str) -> dict[str, Item | str]:
        """vLLM and vllm-ascend as two editable installs, with toolkit scripts to source."""
        site, vllm = self.system.site, wheels.source("vllm", version)
        ascend = wheels.source("vllm-ascend", plugin_version)
        files: dict[str, Item | str] = {
            **tree(vllm / "vllm", "/vllm-workspace/vllm/vllm"),
            **tree(ascend / "vllm_ascend", "/vllm-workspace/vllm-ascend/vllm_ascend"),
            **editable_by_finder(site, "vllm", "/vllm-workspace/vllm/vllm"),
            f"{site}/__editable__.vllm_ascend.pth": "/vllm-workspace/vllm-ascend\n",
            f"{_ASCEND}/ascend-toolkit/set_env.sh": "echo hi; export ASCEND_HOME_PATH=/kit\n",
            f"{_ASCEND}/cann-8.5.1/share/info/ascendnpu-ir/bin/set_env.sh": "export NPU_IR=1\n",
            f"{_ASCEND}/nnal/atb/set_env.sh": "export ATB_HOME_PATH=$ASCEND_HOME_PATH/atb\n",
        }
        for info in (*vllm.glob("*.dist-info"), *ascend.glob("*.dist-info")):
            files |= tree(info, f"{site}/{info.name}")
        return files


def editable_by_finder(site: str, package: str, folder: str) -> dict[str, str]:
    """The shape of setuptools' editable install: a .pth file that adds an import hook."""
    finder = f"__editable___{package}_0_finder"
    return {
        f"{site}/__editable__.{package}-0.pth": f"import {finder}; {finder}.install()\n",
        f"{site}/{finder}.py": (
            "import importlib.util, sys\n"
            f"MAPPING: dict[str, str] = { ({package: folder})!r}\n"
            "class Finder:\n"
            "    def find_spec(self, name, path=None, target=None):\n"
            "        if name in MAPPING:\n"
            "            init = MAPPING[name] + '/__init__.py'\n"
            "            return importlib.util.spec_from_file_location(name, init)\n"
            "def install():\n"
            "    sys.meta_path.append(Finder())\n"
        ),
    }


if __name__ == "__main__":
    maker, kind = StandIns(Path(sys.argv[1]).absolute()), [*sys.argv, "day-zero"][2]
    print(
        maker.day_zero()
        if kind == "day-zero"
        else maker.ascend()
        if kind == "ascend"
        else maker.release(kind)
    )
