"""Write shell text and YAML in which users' words stay text."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from vllm_images.deploy.service import Expansion

MASTER = Expansion('"${MASTER_ADDR:?the address of rank 0}"')
# Parsers disagree on words such as y, 1e3 and 0o17, so only these go unquoted.
_PLAIN = re.compile(r"(--|/)?[A-Za-z][\w./@=:-]*\w", re.ASCII)


def quoted(word: str) -> str:
    return word if isinstance(word, Expansion) else shlex.quote(word)


def command(lines: Iterable[Iterable[str]]) -> str:
    """Return one command, continued over a line for each group of words."""
    return " \\\n  ".join(" ".join(map(quoted, line)) for line in lines)


def in_home(path: str) -> Expansion:
    """Leave a leading ~ to the shell of the machine on which the text is run."""
    return Expansion(f'"$HOME"{shlex.quote(path[1:])}')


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
