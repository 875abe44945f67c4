"""Learn which flags a --config file sets. vLLM reads the file itself."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from ..locating.filesystem import Disk
from ..locating.survey import serving_python
from .argv import UsageError, flag_name

_KEY = re.compile(r"""( *)["']?([A-Za-z][\w.-]*)["']? *:(?: +(.*?))?(?: +#.*)?\s*""")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LOAD = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1], 'rb'))))"


class ConfigFile(Mapping[str, Any]):
    """Keys and one-word values are read here; the rest by the serving Python's PyYAML."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            with open(path, encoding="utf-8-sig") as file:
                text = file.read()
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--config {path}: {error}") from None
        lines = [match for line in text.splitlines() if (match := _KEY.fullmatch(line))]
        self.texts = {_name(m[2]): m[3] or "" for m in lines if m[1] == lines[0][1]}
        if re.match(r"(\s*(#.*|---)\n)*\s*\{", text) or re.search(r"(?m)^<< *:", text):
            self.texts = dict.fromkeys(self._load(text), "")

    def __contains__(self, name: object) -> bool:
        return name in self.texts

    def __getitem__(self, name: str) -> Any:
        text = self.texts[name]
        if re.fullmatch(r"[\w./:-]+", text):
            return _BOOLEANS.get(text.lower(), text)
        return self._load(Disk().read(self.path) or b"")[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __len__(self) -> int:
        return len(self.texts)

    def _load(self, content: str | bytes) -> dict[str, Any]:
        try:
            loaded = json.loads(content)
        except ValueError:
            command = [serving_python(Disk(), os.environ)[1], "-c", _LOAD, self.path]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                reason = done.stderr.strip().splitlines()[-1]
                raise UsageError(f"--config {self.path}: {reason}") from None
            loaded = json.loads(done.stdout)
        return {_name(key): value for key, value in loaded.items()}


def _name(key: str) -> str:
    name, keys = flag_name(key)
    return ".".join([name, *keys])
