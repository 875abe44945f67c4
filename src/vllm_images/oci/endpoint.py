"""Find how one registry is reached, and make single requests on its behalf."""

import ipaddress
import ssl
import threading
from typing import Any
from urllib.parse import urlsplit

import requests

from vllm_images.errors import Unreachable
from vllm_images.net import retries
from vllm_images.net.retries import RetryPolicy, TransientError, innermost, is_hopeless, root_cause
from vllm_images.net.sessions import make_session
from vllm_images.oci import engine_settings
from vllm_images.oci.reference import DOCKER_HUB
from vllm_images.progress import SILENT

Timeout = tuple[float, float]  # to connect and to send; then to read
_FIRST_CONTACT = (5, 30)


class Endpoint:
    """All repositories of a registry share one endpoint, and so its connections."""

    def __init__(self, registry: str) -> None:
        self.registry = registry
        self.is_insecure = engine_settings.is_insecure(registry)
        self.session = make_session(engine_settings.registry_adapter(registry, self.is_insecure))
        self.session.headers["Accept-Encoding"] = "identity"
        self._root: str | None = None
        self._lock = threading.Lock()

    def connect(self, brief: Timeout | None = None) -> str:
        """Return the registry's address, once it is known to answer."""
        with self._lock:
            if self._root is None:
                seconds = retries.BRIEF_S if brief else retries.FIRST_CONTACT_S
                self._root = RetryPolicy(SILENT, seconds, tries=1).retrying(
                    lambda: self._find(brief or _FIRST_CONTACT)
                )
            return self._root

    def request(self, method: str, url: str, timeout: Timeout, **options: Any) -> requests.Response:
        if is_loopback(url):
            options["proxies"] = {"no_proxy": urlsplit(url).hostname}
        try:
            return self.session.request(method, url, timeout=timeout, **options)
        except requests.RequestException as error:
            host = urlsplit(url).netloc.rpartition("@")[2]  # storage and logins may be elsewhere
            cause = f"cannot reach {host}: {root_cause(error)}"
            if isinstance(innermost(error), ssl.SSLCertVerificationError):
                raise Unreachable(
                    f"{cause}; if it uses a private CA, put that certificate in "
                    f"/etc/docker/certs.d/{self.registry}/ca.crt, or name it in SSL_CERT_FILE"
                ) from None
            raise TransientError(cause) from None

    def allows_login_at(self, url: str) -> bool:
        """Tell whether a login may go there. It goes in the clear only if the registry's does."""
        is_same_host = urlsplit(url).hostname == urlsplit(self.connect()).hostname
        is_plain = self.connect().startswith("http:") and (is_loopback(url) or is_same_host)
        return url.startswith("https://") or is_plain

    def _find(self, timeout: Timeout) -> str:
        host = "registry-1.docker.io" if self.registry == DOCKER_HUB else self.registry
        schemes = ("https", "http") if self.is_insecure else ("https",)
        faults: list[TransientError] = []
        for scheme in ("http", "https") if is_loopback(f"//{host}") else schemes:
            try:
                if self.request("GET", f"{scheme}://{host}/v2/", timeout).status_code != 400:
                    return f"{scheme}://{host}"
            except TransientError as fault:
                faults.append(fault)
        if passing := [fault for fault in faults if not is_hopeless(fault)]:
            raise passing[0]
        cause = (
            str(faults[-1])
            if faults
            else f"{host} does not answer as a container registry; check the image's name"
        )
        if "WRONG_VERSION_NUMBER" in cause and not is_loopback(f"//{host}"):
            cause += "; if it speaks plain HTTP, list it under insecure-registries in daemon.json"
        raise Unreachable(cause)


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
