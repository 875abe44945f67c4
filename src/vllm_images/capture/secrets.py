"""Learn the values of a script's secrets, so that none is stored or shown, wherever it went."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vllm_images.capture.inside.protocol import ScriptOutcome
from vllm_images.runtime.serving.secrecy import URL_PASSWORD, holds_credential, is_secret_variable

# A shorter value, such as "EMPTY", is too likely to be part of other text by chance.
_DISTINCT = 8
# Only in capitals, as a script may hold Python, where `token=` is seldom a secret.
_ASSIGNED = re.compile(
    r"""\b([A-Z][A-Z0-9_]*)(?:=|:[-=])["']?([^\s"'$`;&|(){}]+)(?![^\s"';&|)}])"""
)
_FLAGGED = re.compile(r"""(--[\w-]+)(?:=| +)["']?([^\s"'$`;&|(){}<-][^\s"'$`;&|(){}]*)""")
_LOGINS = re.compile(
    r".*/(\.(netrc|git-credentials|pypirc|npmrc)|\.ssh/id_\w+|\.aws/credentials"
    r"|\.docker/config\.json|huggingface/(stored_tokens|token))"
)


def typed_secrets(text: str) -> dict[str, str]:
    """Return the secrets that a script or a config spells out, each with a name for it."""
    pairs = [*_ASSIGNED.findall(text), *_FLAGGED.findall(text)]
    found = {v: k for k, v in pairs if len(v) >= _DISTINCT and _is_secret(k, v)}
    logins = (each for each in re.findall(URL_PASSWORD, text) if not re.search(r"[${<]", each))
    return found | dict.fromkeys(logins, "a password")


@dataclass(frozen=True)
class Secrets:
    names: Mapping[str, str]  # by value

    def held_by(self, value: str) -> str | None:
        """Return a name for the secret in a variable's or a flag's value, if it has one."""
        if re.search(URL_PASSWORD, value):
            return "a password"
        is_whole = value in self.names and len(value) > 3 and not value.isdigit()
        return self.names[value] if is_whole else self.added_to("", value)

    def added_to(self, old: str, new: str) -> str | None:
        """Return a name for a secret that a file has gained."""
        for value, name in self.names.items():
            if len(value) >= _DISTINCT and value in new and value not in old:
                return name
        return "a credential" if holds_credential(new) and not holds_credential(old) else None

    def added_to_file(self, path: str, old: str, new: str) -> str | None:
        """Do as `added_to` does, for a file that is not a package's code."""
        if _LOGINS.fullmatch(path):
            return "a login"
        typed = {} if path.endswith(".py") else typed_secrets(new)
        return self.added_to(old, new) or next((v for k, v in typed.items() if k not in old), None)

    def masked(self, text: str) -> str:
        for value in sorted(self.names, key=len, reverse=True):
            if len(value) > 3:
                text = re.sub(_occurrence(value), "***", text)
        text = re.sub(r"\S+", lambda word: "***" if holds_credential(word[0]) else word[0], text)
        return re.sub(URL_PASSWORD, "***", text)


def find_secrets(outcome: ScriptOutcome, given: Mapping[str, str], source: str) -> Secrets:
    commands = [each["arguments"] for each in outcome["servers"]]
    commands += [each["argv"] for each in outcome["calls"]]
    pairs = [
        *_ASSIGNED.findall(source),
        *_ASSIGNED.findall(outcome["log"]),  # `set -x` shows variables that were never exported
        *re.findall(r"(?m)^\+.* (--[\w-]+) '?([^\s']+)", outcome["log"]),
        *(pair for words in commands for pair in _flag_values(words)),
        *(pair for each in outcome["servers"] for pair in each["env"].items()),
        *given.items(),
    ]
    return Secrets({value: name for name, value in pairs if _is_secret(name, value)})


def _is_secret(name: str, value: str) -> bool:
    is_plain = re.fullmatch(r"(?i)|true|false|none|/.*\.(pem|key)|<.*>|\[.*\]", value)
    return is_secret_variable(name, value) and not is_plain


def _flag_values(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in words:
        if word.startswith("-"):
            flag, _, word = word.partition("=")
        if word:
            yield flag, word
            flag = flag if flag == "--api-key" else ""  # no other takes several values
        yield from (("AUTH_TOKEN", each) for each in re.findall(r"Bearer (\S+)", word))


def _occurrence(value: str) -> str:
    return re.escape(value) if len(value) >= _DISTINCT else rf"(?<![\w/.-]){re.escape(value)}\b"
