"""Send a request to one repository of a registry, logging in and following redirects."""

import base64
import functools
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from vllm_images.errors import Unreachable
from vllm_images.net.retries import TransientError, may_pass
from vllm_images.oci.credentials import IDENTITY_TOKEN, find_login
from vllm_images.oci.endpoint import Endpoint, Timeout
from vllm_images.oci.hosts import why_denied
from vllm_images.oci.reference import Reference

CONNECT_S = 10
STALL_S = 60
SLOW_ANSWER_S = 300  # a registry may first move the whole layer, from upstream or into storage
BRIEF: Timeout = (2, 3)
_MAX_REDIRECTS = 10
_endpoint = functools.cache(Endpoint)


class Refused(Unreachable):
    """The registry understood the request, and will answer the same to another."""


class Transport:
    def __init__(self, repository: Reference) -> None:
        self.repository = repository  # podman may keep a login for each part of a registry
        self.registry = repository.registry
        self.endpoint = _endpoint(self.registry)
        self._authorization: dict[tuple[str, ...], str] = {}

    def send(
        self,
        method: str,
        path: str,
        scopes: Sequence[str],
        headers: dict[str, str] | None = None,
        body: Callable[[], bytes | Iterator[bytes]] | None = None,
        stream: bool = False,
        timeout: Timeout | None = None,
        allowed: Container[int] = (404,),
    ) -> requests.Response:
        """Make one attempt. Return a 2xx or an allowed answer, and raise for any other."""
        root = self.endpoint.connect(BRIEF if timeout == BRIEF else None)
        url, key, may_log_in = self.resolve(root, path), tuple(scopes), True
        timeout = timeout or (CONNECT_S, STALL_S)
        for _ in range(_MAX_REDIRECTS):
            sent, is_ours = dict(headers or {}), _origin(url) == _origin(root)
            if is_ours and key in self._authorization:
                sent["Authorization"] = self._authorization[key]
            # requests would follow a redirect with a body that it has used up.
            options = {"data": body and body(), "stream": stream, "allow_redirects": False}
            response = self.endpoint.request(method, url, timeout, headers=sent, **options)
            if response.is_redirect and (response.status_code != 303 or method in ("GET", "HEAD")):
                url = self.resolve(url, response.headers["Location"])
            elif response.status_code == 401 and is_ours and may_log_in:
                challenge, may_log_in = response.headers.get("WWW-Authenticate", ""), False
                self._authorization[key] = self._log_in(challenge, key, timeout)
            else:
                return self.checked(response, key, allowed)
            response.close()
        raise Refused(f"{self.registry} redirects in a loop")

    def connect(self) -> str:
        """Return the registry's address, once it is known to answer."""
        return self.endpoint.connect()

    def resolve(self, url: str, location: str) -> str:
        """Return where a Location header points."""
        try:
            target = urljoin(url, location)
            scheme, host, port = _origin(target)
        except ValueError:
            raise Refused(
                f"{self.registry} sent a Location header that is not a valid URL"
            ) from None
        # Behind a proxy that ends TLS, a registry may name itself with http://.
        secure = _origin(self.connect())
        if scheme == "http" and ("https", host, 443 if port == 80 else port) == secure:
            return urlsplit(target)._replace(scheme="https", netloc=self.connect()[8:]).geturl()
        return target

    def checked(
        self, response: requests.Response, scopes: Sequence[str], allowed: Container[int] = ()
    ) -> requests.Response:
        status = response.status_code
        if status < 300 or status in allowed:
            return response
        answer = f"{self.registry} answered {status} {response.reason}".strip() + _detail(response)
        if may_pass(status):
            raise TransientError(answer, response.headers.get("Retry-After", ""), status)
        if status in (401, 403):
            has_login, pushes = bool(find_login(self.repository)), scopes[0].endswith(",push")
            answer += f"; {why_denied(self.repository, has_login, pushes)}"
        raise Refused(answer)

    def _log_in(self, challenge: str, scopes: Sequence[str], timeout: Timeout) -> str:
        login = find_login(self.repository)
        pair = f"{login.user}:{login.secret}".encode() if login else b""
        basic = f"Basic {base64.b64encode(pair).decode()}"
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            return basic
        realm = fields.get("realm", "")
        if not self.endpoint.allows_login_at(realm):
            raise Refused(f"{self.registry} asks for a login at {realm!r}, which is not HTTPS")
        query: dict[str, Any] = {"service": fields.get("service"), "scope": list(scopes)}
        if login and login.user == IDENTITY_TOKEN:
            # OAuth takes the scopes in one field, while the GET form repeats it.
            query |= {"scope": " ".join(scopes), "client_id": "vllm-images"}
            query |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            response = self.endpoint.request("POST", realm, timeout, data=query)
        else:
            headers = {"Authorization": basic} if login else {}
            response = self.endpoint.request("GET", realm, timeout, params=query, headers=headers)
        try:
            answer = self.checked(response, scopes).json()
            return f"Bearer {answer.get('token') or answer['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise Refused(f"the login service of {self.registry} gave no token") from None


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _detail(response: requests.Response) -> str:
    try:
        return ": " + str(response.json()["errors"][0]["message"])[:200]
    except (ValueError, LookupError, TypeError, requests.RequestException):
        return ""
