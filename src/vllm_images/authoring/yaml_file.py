"""Write values so that the catalogue reads the same ones back."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    pass


def _text(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
    # PyYAML would leave 1e3 bare, which is a number in JSON.
    style = '"' if re.fullmatch(r"[-0-9.eE+]+", value) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)


def _mapping(dumper: yaml.SafeDumper, value: dict[str, Any]) -> yaml.Node:
    # A plain null would remove its key.
    return dumper.represent_mapping(
        "!replace" if None in value.values() else "tag:yaml.org,2002:map", value
    )


_Dumper.add_representer(str, _text)
_Dumper.add_representer(dict, _mapping)


def dump(values: dict[str, Any]) -> str:
    return str(yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100))
