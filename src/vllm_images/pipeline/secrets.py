"""Keep secrets' values off the command line that starts a container."""

import re

from vllm_images.deploy.service import RunOptions
from vllm_images.runtime.serving.secrecy import is_secret

# vLLM reads each of these flags, however it is shortened, from a variable too.
_FLAGS = {"VLLM_API_KEY": r"--api[-_]k(ey?)?", "HF_TOKEN": r"--hf[-_]t(o(k(en?)?)?)?"}


def secrets_by_name(options: RunOptions) -> tuple[RunOptions, dict[str, str]]:
    """Return options that only name each secret, and the variables that hold the values."""
    variables = [(each, *each.partition("=")) for each in options.get("env") or ()]
    secrets = {name: value for _, name, equals, value in variables if equals and is_secret(name)}
    env = [each for each, name, _, _ in variables if name not in secrets]
    arguments, pending = [], list(options.get("arguments") or ())
    while pending:
        flag, equals, value = (word := pending.pop(0)).partition("=")
        name = next((name for name, form in _FLAGS.items() if re.fullmatch(form, flag)), None)
        values = [value] if equals else []
        while name and not equals and pending and not pending[0].startswith("-"):
            values.append(pending.pop(0))
            if name == "HF_TOKEN":  # it takes one value, and a model may follow
                break
        if name and values:
            secrets[name] = values[0]  # of several keys, one is enough to verify with
        else:
            arguments.append(word)
    return options | {"arguments": arguments, "env": [*env, *secrets]}, secrets
