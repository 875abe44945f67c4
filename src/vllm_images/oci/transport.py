"""Speak HTTP to one registry, logging in and retrying as needed."""

import base64
import email.utils
import ipaddress
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests

from vllm_images.errors import Unreachable
from vllm_images.oci.credentials import IDENTITY_TOKEN, find_login
from vllm_images.oci.reference import DOCKER_HUB, Reference
from vllm_images.progress import Reporter

T = TypeVar("T")
ATTEMPTS = 5
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 120
_TIMEOUT_S = (10, 300)
_PASSING = (408, 429, 500, 502, 503, 504)


class Interrupted(Unreachable):
    """This fault may pass."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def pause(fault: Interrupted, attempt: int, reporter: Reporter) -> None:
    """Wait before the next attempt, or give up."""
    if fault.retry_after > _LONGEST_PAUSE_S:
        raise Unreachable(f"{fault}, and asks to wait {fault.retry_after:.0f} s") from None
    if attempt + 1 >= ATTEMPTS:
        raise Unreachable(f"{fault} (gave up after {ATTEMPTS} tries)") from None
    seconds = max(fault.retry_after, _FIRST_PAUSE_S * 2**attempt)
    reporter.say(f"{fault}; retrying in {seconds:.1f} s")
    time.sleep(seconds)


def retrying(action: Callable[[], T], reporter: Reporter) -> T:
    attempt = 0
    while True:
        try:
            return action()
        except Interrupted as fault:
            pause(fault, attempt, reporter)
        attempt += 1


class Transport:
    def __init__(self, repository: Reference) -> None:
        self.repository = repository  # podman may keep a login for each part of a registry
        self.registry = repository.registry
        self.session = requests.Session()
        self.session.auth = lambda request: request  # or requests would send ~/.netrc's login
        self.session.headers["Accept-Encoding"] = "identity"
        self._root: str | None = None
        self._authorization: dict[tuple[str, ...], str] = {}

    def send(
        self,
        method: str,
        path: str,
        scopes: Sequence[str],
        headers: dict[str, str] | None = None,
        body: Callable[[], bytes | Iterator[bytes]] | None = None,
        stream: bool = False,
    ) -> requests.Response:
        """Make one attempt. Return a 2xx or a 404 answer, and raise for any other."""
        url, key = urljoin(self.connect(), path), tuple(scopes)
        is_ours = urlsplit(url)[:2] == urlsplit(self.connect())[:2]
        for may_log_in in (is_ours, False):
            sent = dict(headers or {})
            if is_ours and key in self._authorization:
                sent["Authorization"] = self._authorization[key]
            # requests drops Authorization when a redirect leaves this host and port.
            response = self._request(method, url, headers=sent, data=body and body(), stream=stream)
            if response.status_code != 401 or not may_log_in or response.history:
                break
            response.close()
            self._authorization[key] = self._log_in(
                response.headers.get("WWW-Authenticate", ""), key
            )
        return self._checked(response)

    def connect(self) -> str:
        """Return the registry's address, once it is known to answer."""
        if self._root is None:
            host = "registry-1.docker.io" if self.registry == DOCKER_HUB else self.registry
            for scheme in ("http", "https") if _is_loopback(f"//{host}") else ("https",):
                try:
                    if self._request("GET", f"{scheme}://{host}/v2/").status_code != 400:
                        self._root = f"{scheme}://{host}"
                        break
                    cause = f"{host} is not a registry"
                except Interrupted as fault:
                    cause = str(fault)
            else:
                raise Unreachable(cause)
        return self._root

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        if _is_loopback(url):
            options["proxies"] = {"no_proxy": urlsplit(url).hostname}
        try:
            return self.session.request(method, url, timeout=_TIMEOUT_S, **options)
        except requests.RequestException as error:
            raise Interrupted(f"cannot reach {self.registry}: {root_cause(error)}") from None

    def _checked(self, response: requests.Response) -> requests.Response:
        status = response.status_code
        if status < 300 or status == 404:
            return response
        answer = f"{self.registry} answered {status} {response.reason}{_detail(response)}"
        if status in _PASSING:
            raise Interrupted(answer, _seconds(response.headers.get("Retry-After", "0")))
        if status in (401, 403):
            is_stored = find_login(self.repository)
            login = (
                "the stored login is wrong or lacks access" if is_stored else "no login is stored"
            )
            answer += f"; {login}: run `docker login {self.registry}`, and check the image's name"
        raise Unreachable(answer)

    def _log_in(self, challenge: str, scopes: Sequence[str]) -> str:
        login = find_login(self.repository)
        pair = f"{login.user}:{login.secret}".encode() if login else b""
        basic = f"Basic {base64.b64encode(pair).decode()}"
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            return basic
        realm = fields.get("realm", "")
        if not realm.startswith("https://") and not (
            self.connect().startswith("http:") and _is_loopback(realm)
        ):
            raise Unreachable(f"{self.registry} asks for a login at {realm!r}, which is not HTTPS")
        query: dict[str, Any] = {"service": fields.get("service"), "scope": list(scopes)}
        if login and login.user == IDENTITY_TOKEN:
            query |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            response = self._request("POST", realm, data=query | {"client_id": "vllm-images"})
        else:
            headers = {"Authorization": basic} if login else {}
            response = self._request("GET", realm, params=query, headers=headers)
        try:
            answer = self._checked(response).json()
            return f"Bearer {answer.get('token') or answer['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise Unreachable(f"the login service of {self.registry} gave no token") from None


def root_cause(error: BaseException) -> str:
    """Return the innermost cause without its URL, whose query may be a signature."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (
        getattr(error, "strerror", None) or re.sub(r"\?\S+", "", str(error)) or type(error).__name__
    )


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return int(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return email.utils.mktime_tz(date) - time.time() if date else 0


def _detail(response: requests.Response) -> str:
    try:
        return ": " + str(response.json()["errors"][0]["message"])[:200]
    except (ValueError, LookupError, TypeError, requests.RequestException):
        return ""
