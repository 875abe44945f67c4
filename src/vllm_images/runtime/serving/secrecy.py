"""Tell which names hold secrets, and hide their values."""

from __future__ import annotations

import json
import re

from .argv import Given, json_or_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_KINDS_OF_KEY = """
API ACCESS ACCOUNT ADMIN APPLICATION AUTH CLIENT ENCRYPTION LICENSE MASTER OPENAI PRIVATE SAS SECRET
SERVICE SHARED SIGNING STORAGE SUBSCRIPTION
"""
_SECRET_ENDINGS: tuple[str, ...] = (
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "_PAT",
)
_SECRET_ENDINGS += ("CONNECTION_STRING", "API_KEYS", *(f"{k}_KEY" for k in _KINDS_OF_KEY.split()))
_SECRET_INSIDE = ("_SECRET_", "_PASSWORD_", "_API_KEY_", "_HF_TOKEN_", "_AUTH_TOKEN_")
_ABOUT_A_SECRET = ("_PATH", "_FILE", "_DIR", "_NAME", "_ID", "_ARN", "_HEADER")
_CREDENTIALS = (
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})|PRIVATE KEY--"
    r"|\b(AccountKey|SharedAccessKey|sig)=[\w%+/]{30,}|\b(nvapi|glpat|xox[bp])-[\w-]{20,}"
)
URL_PASSWORD = r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
# These are common in code, so they count only in a setting's value.
_IN_A_VALUE = (
    rf"(?i){URL_PASSWORD}|\b(bearer|authorization[=:] ?basic)( |%20)[\w.~+/-]{{6,}}"
    r"|(^|[?&,; ])([\w-]*(api[-_]?key|password|secret|authorization)|(access_)?token)"
    r"=[\w.~+/%-]{6,}"
    r"|^(sk-[\w-]{20,}|AKIA\w{16})$"
    r"|://(hooks\.slack\.com/|[^/\s]+/api/webhooks/|[^/\s]+\.webhook\.office\.com/)\S{16,}"
)
_MAYBE_SECRET = r"(?i)(?<!public)(?<!cache)(?<!sort)(?<!hash)_(key|pass|pwd|pw|auth|credentials?)$"
_PLAIN_VALUE = r"(?i)|true|false|on|off|yes|no|none|auto|\d{1,3}|/.*"


def is_secret(name: str) -> bool:
    name = "_" + name.upper().replace("-", "_").rstrip("_0123456789")
    if "_DISABLE_" in name or name.endswith(_ABOUT_A_SECRET):
        return False
    return name.endswith(_SECRET_ENDINGS) or any(word in name for word in _SECRET_INSIDE)


def holds_credential(value: str) -> bool:
    """Tell whether a value has the form of a well-known credential, whatever it is called."""
    return re.search(_CREDENTIALS, value) is not None


def value_holds_credential(value: str) -> bool:
    """Tell whether a variable's or a flag's value has a credential, as a URL or a header may."""
    return holds_credential(value) or re.search(_IN_A_VALUE, value) is not None


def is_secret_variable(name: str, value: str) -> bool:
    """A name such as NGC_KEY or FUSION_PASS holds a secret unless its value is only a switch."""
    may_be = re.search(_MAYBE_SECRET, name) and not re.fullmatch(_PLAIN_VALUE, value)
    return is_secret(name) or bool(may_be) or value_holds_credential(value)


def is_secret_key(key: str) -> bool:
    """Inside JSON, most names that end in "token" are vocabulary, such as eos_token."""
    name = key.lower().replace("-", "_")
    credential = name in ("token", "hf_token", "access_token", "auth_token", "api_token")
    return credential or (is_secret(name) and not name.endswith("token"))


def masked(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: "***" if is_secret(name) and not isinstance(value, bool) else _masked_json(value)
        for name, value in flags.items()
    }


def masked_values(flag: Given) -> list[str]:
    if is_secret(flag.name) or any(map(is_secret_key, flag.keys)):
        return ["***"] * len(flag.values)
    hidden = ((value, _masked_json(value)) for value in flag.values)
    return [
        value if each in (value, json_or_text(value)) else json.dumps(each)
        for value, each in hidden
    ]


def _masked_json(value: Any) -> Any:
    inner = json_or_text(value) if isinstance(value, str) and value.lstrip()[:1] == "{" else value
    if isinstance(inner, str) and "://" in inner and "@" in inner:
        return re.sub(URL_PASSWORD, "***", inner)
    if not isinstance(inner, dict):
        return value
    return {key: "***" if is_secret_key(key) else _masked_json(v) for key, v in inner.items()}
