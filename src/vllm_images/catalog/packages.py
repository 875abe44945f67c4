"""Tell apart the ways to write an entry of `install.packages`."""

import re

from vllm_images.errors import BadInput

WHEEL_NAME = r"[\w.+!]+(-[\w.+!]+){4,5}\.whl"
_NAME = r"[\w.-]+(\[[\w,. -]+\])?"
_PINNED = re.compile(
    rf"{_NAME} *(===?[\w.+!-]+|@ *(https?://\S+\.whl\S*|git\+\S+@[0-9a-f]{{40}}\S*))"
    r"|https?://\S+\.whl(#\S+)?|[^:-][^:]*\.whl"
)
_FORMS = (
    "write NAME, NAME==VERSION, a range, a wheel's URL or path, NAME @ git+URL@COMMIT, or ./FOLDER"
)


def checked_package(text: str) -> str:
    if is_pinned(text):
        return text
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        if not re.search("[@;]", text):
            Requirement(text)
            return text
    except InvalidRequirement:
        pass
    raise BadInput(f"{text!r} is not a package: {_FORMS}")


def is_pinned(package: str) -> bool:
    return _PINNED.fullmatch(package) is not None or is_folder(package)


def is_path(package: str) -> bool:
    return package.endswith(".whl") and "://" not in package


def is_folder(package: str) -> bool:
    return re.fullmatch(r"[\w.][^:@\[<>=;]*/[^:@\[<>=;]*|\./", package) is not None and not is_path(
        package
    )


def is_git(package: str) -> bool:
    return re.search(r"@ *git\+", package) is not None


def wheel_url(package: str) -> str | None:
    found = re.fullmatch(rf"(?:{_NAME} *@ *)?(?P<url>https?://\S+)", package)
    return found and found["url"]
