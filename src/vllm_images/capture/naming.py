"""Find the files that a server's command and variables name, and make their paths absolute."""

import posixpath
import re
from typing import Any

from vllm_images.capture.shipping import Shipment
from vllm_images.runtime.patching.tree import to_text

_PATH_NAME = re.compile(r"(?i)(.*[-_])?(model|tokenizer|template|plugin|dir|folder|file)|.*path")
_KEY_FILE = re.compile(r"(?i).*((token|secret|password|key)s?[-_]?(file|path)|credentials.*)")
_PTH = re.compile(r"-packages/[^/]*\.pth$")
_NEVER_PATHS = ("served-model-name", "root-path", "middleware")
# Everything that a script leaves lying about is in one of these.
_TOO_WIDE = ("/", "/tmp", "/var/tmp", "/root", "/home", "/usr", "/opt", "/var")


class Namer:
    def __init__(self, shipment: Shipment, folder: str) -> None:
        """Take paths as the server would, which was started in `folder`."""
        self.shipment, self.run, self.folder = shipment, shipment.run, folder
        self.missing: list[str] = []

    def value(self, name: str, value: Any) -> Any:
        """Return the value of a flag, a JSON key or a variable as the recipe must have it."""
        if isinstance(value, dict):
            return {key: self.value(key, each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.value(name, each) for each in value]
        if not isinstance(value, str) or name in _NEVER_PATHS or "\n" in value:
            return value
        if self._own(value):
            return self._path(name, value)
        if value.lstrip()[:1] in ("{", "["):  # JSON that is kept as text
            strings = r'"([^"\\]*)"(?!\s*:)'
            return re.sub(strings, lambda text: f'"{self._path("", text[1])}"', value)
        if re.match(r"(?!file)\w+://", value):
            return value
        # These are lists such as PATH, and pairs such as a LoRA's name=path.
        parts = r"(?:(?<=file://)|(?<![^=:,\s])(?!//))[^=:,\s]+(?![^:,\s])"
        return re.sub(parts, lambda part: self._path(name, part[0]), value)

    def follow_pth_files(self) -> None:
        """Ship the folders that a shipped .pth file puts on Python's path."""
        for path in [each for each in self.shipment.entries if _PTH.search(each)]:
            for line in to_text(self.run.content(path) or b"").splitlines():
                if line.startswith("/"):
                    self._path("PYTHONPATH", line.rstrip())

    def _own(self, word: str) -> list[str]:
        """Return the files at this path that came with the script."""
        path = posixpath.join(self.folder, word)
        real = self.run.real(path)
        return [real] if real in self.run.own_files else self.shipment.within(path) if word else []

    def _path(self, name: str, word: str) -> str:
        if not (re.search(r"/|\.[A-Za-z]|^\.$", word) or (word and _PATH_NAME.fullmatch(name))):
            return word
        run, shipment = self.run, self.shipment
        path = "/" + posixpath.normpath(posixpath.join(self.folder, word)).lstrip("/")
        absolute, real = word if word[0] == "/" else path, run.real(path)
        if run.package_path(f"{real}/x"):
            return absolute
        own = self._own(word)
        if real in (run.outcome["context"], run.outcome["start_env"]["HOME"], *_TOO_WIDE):
            own = [each for each in own if name == "PYTHONPATH" and each.endswith(".py")]
        elif own == [real] and (shipment.is_litter(real) or self._is_empty_output(real)):
            return absolute
        elif _KEY_FILE.fullmatch(name):
            own = []
        if own:
            shipment.add(path, own)
            return absolute
        is_path = word.startswith(("/", "./", "../")) or word == "."
        if is_path or ("/" in word and run.after.exists(path)):
            is_inherited = word in run.outcome["start_env"].get(name, "").split(":")
            if not (is_inherited or run.before.exists(path)):
                self.missing.append(absolute)
            return absolute
        if name == "model" and run.after.exists(path):  # a folder that a download would fill
            self.missing.append(absolute)
            return absolute
        return word

    def _is_empty_output(self, path: str) -> bool:
        return path in self.run.outcome["changed"] and not self.run.own_files[path]["size"]
