"""Choose one of an image's profiles from the launcher's arguments."""

from __future__ import annotations

from .argv import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

OPTION = "--profile"
BAKED = "_BAKED_"  # before a variable's name, it holds the base's own value of that variable


def split(arguments: Sequence[str], only_leading: bool = False) -> tuple[str | None, list[str]]:
    """Return the profile that the arguments name, and the other arguments."""
    name, rest, pending = None, list[str](), list(arguments)
    while pending and not (only_leading and rest):
        option, equals, value = (word := pending.pop(0)).partition("=")
        value = value if equals or not pending else pending[0]
        # With JSON, it is vLLM's abbreviation of --profiler-config.
        if option == OPTION and not value.lstrip().startswith("{"):
            if name not in (None, value):
                raise UsageError(f"{OPTION} is given as both {name} and {value}; choose one")
            name, pending = value, pending if equals else pending[1:]
        else:
            rest.append(word)
    return name, rest + pending


def with_profile(image: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    """Return the image's description with the profile's model, flags and command in it."""
    known = image.get("profiles", {})
    if name is None:
        return dict(image)
    if name not in known:
        raise UsageError(unknown_profile("this image", name, known))
    return {**image, **{key: known[name][key] for key in ("model", "flags", "command")}}


def set_variables(image: Mapping[str, Any], name: str | None, env: dict[str, str]) -> list[str]:
    """Apply the profile's variables. Return those that stay as the container's starter set them."""
    baked = {each[len(BAKED) :]: env.pop(each) for each in list(env) if each.startswith(BAKED)}
    baked |= image["env"]
    kept = []
    for variable, value in image["profiles"][name]["env"].items() if name else ():
        if env.get(variable, "") not in (baked.get(variable, ""), value):
            kept.append(variable)
        elif value is None:
            env.pop(variable, None)
        else:
            env[variable] = value
    return kept


def unknown_profile(owner: str, name: str, known: Iterable[str]) -> str:
    names = ", ".join(known)
    there_are = f"its profiles are {names}" if names else "it has none"
    return f"{owner} has no profile {name!r}; {there_are}"
