"""Write YAML in which users' text stays text, whichever parser reads it."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from vllm_images.deploy.service import Expansion

# Parsers disagree on words such as y, 1e3 and 0o17, so only these go unquoted.
_PLAIN = re.compile(r"(--|/)?[A-Za-z][\w./@=:-]*\w", re.ASCII)


def dump(documents: Iterable[Any], escape: Callable[[str], str]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
        value = str(value) if isinstance(value, Expansion) else escape(value)
        return dumper.represent_scalar(
            "tag:yaml.org,2002:str", value, None if _PLAIN.fullmatch(value) else '"'
        )

    Dumper.add_representer(str, text)
    Dumper.add_representer(Expansion, text)
    return str(
        yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
    )
