"""Have the engine build a user's Dockerfile, on a base that is known."""

import glob
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vllm_images.catalog.text import read_text
from vllm_images.containers.image import LocalImage
from vllm_images.errors import BadInput, Failure, NotFound, Where, shown
from vllm_images.importing.interpolation import Variables
from vllm_images.progress import Reporter

_LAST_LINES = 25
_GAP = r"(?:[ \t]|\\\n)+"
_FROM = re.compile(rf"(?im)^[ \t]*FROM{_GAP}(?:--\S+{_GAP})*(\S+)(?:{_GAP}AS{_GAP}(\S+))?[ \t]*$")
_ARG = re.compile(r"(?im)^[ \t]*ARG[ \t]+(.*)")
_PAIR = re.compile(r"""(\w+)=["']?([^\s"']*)""")


@dataclass(frozen=True)
class Dockerfile:
    text: str
    path: Path
    context: Path | None  # none for a pasted one, which can copy nothing
    arguments: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, context: Path | None, arguments: Mapping[str, str]) -> "Dockerfile":
        path = path / "Dockerfile" if path.is_dir() else path
        if not path.is_file():
            raise NotFound(f"--from-dockerfile: there is no file {shown(path)}")
        return cls(read_text(path), path, context or path.parent, arguments)

    @property
    def base(self) -> str:
        """Return the image that its last stage is built on."""
        line = self._from
        base, unset = self._expanded(line)
        if unset:
            advice = f"give --base, or --build-arg {unset[0]}=VALUE"
            raise self._where(line).error(f"FROM needs {unset[0]}; {advice}")
        return base

    @property
    def _from(self) -> re.Match[str]:
        if not (stages := list(_FROM.finditer(self.text))):
            raise BadInput(f"{shown(self.path)} has no FROM line, so it is not a Dockerfile")
        line = stages.pop()
        for stage in reversed(stages):
            line = stage if (stage[2] or "").lower() == self._expanded(line)[0].lower() else line
        return line

    def _expanded(self, line: re.Match[str]) -> tuple[str, list[str]]:
        """Return a FROM line's image, and its variables that have no value."""
        variables, head = dict(self.arguments), _FROM.split(self.text)[0].replace("\\\n", " ")
        for name, default in _PAIR.findall(" ".join(_ARG.findall(head))):
            variables.setdefault(name, Variables(variables).expand(default, self._where(line)))
        known = Variables(variables)
        return known.expand(line[1].strip("\"'"), self._where(line)), known.unset

    def _where(self, line: re.Match[str]) -> Where:
        return Where(self.path, self.text.count("\n", 0, line.start(1)) + 1)

    @contextmanager
    def built(
        self, base: LocalImage, network: str | None, reporter: Reporter
    ) -> Iterator[LocalImage]:
        """Yield the image, which is removed afterwards. The engine's own client builds it."""
        engine, name = base.engine, f"localhost/vllm-images-import-{secrets.token_hex(6)}"
        start, end = self._from.span(1)
        base.tag([f"{name}:base"])
        reporter.say(f"building {shown(self.path)}")
        try:
            with tempfile.TemporaryDirectory() as scratch:
                file = Path(scratch, "Dockerfile")
                file.write_text(f"{self.text[:start]}{name}:base{self.text[end:]}", "utf-8")
                for ignored in self.path.parent.glob(f"{glob.escape(self.path.name)}.dockerignore"):
                    shutil.copyfile(ignored, f"{file}.dockerignore")
                command = [*engine.client(), "build", "--force-rm", "--file", str(file)]
                command += ["--tag", f"{name}:built", "--network", network or "none"]
                command += [f"--build-arg={key}={value}" for key, value in self.arguments.items()]
                self._run([*command, str(self.context or scratch)], network)
            image = engine.find(f"{name}:built")
            if image is None:
                raise Failure("the engine does not have the image that its client built")
            yield image
        finally:
            engine.untag([f"{name}:built", f"{name}:base"])

    def _run(self, command: list[str], network: str | None) -> None:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if done.returncode:
            lines = done.stdout.decode("utf-8", "replace").splitlines()[-_LAST_LINES:]
            end = "".join(f"\n    {line[:300]}" for line in lines)
            offline = (
                "" if network else "\nIts steps had no network; --network host gives them one."
            )
            raise Failure(
                f"{shown(self.path)} did not build, so nothing was written:{end}{offline}"
            )
