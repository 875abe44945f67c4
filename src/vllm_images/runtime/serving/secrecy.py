"""Tell which names hold secrets, and hide their values."""

from __future__ import annotations

from .argv import json_or_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_SECRET_ENDINGS = ("TOKEN", "API_KEY", "SECRET", "PASSWORD")


def is_secret(name: str) -> bool:
    return name.upper().replace("-", "_").endswith(_SECRET_ENDINGS)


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


def _masked_json(value: Any) -> Any:
    inner = json_or_text(value) if isinstance(value, str) and value.lstrip()[:1] == "{" else value
    if not isinstance(inner, dict):
        return value
    return {key: "***" if is_secret_key(key) else _masked_json(v) for key, v in inner.items()}
