"""Work out whom TLS trusts. What a user names is added to the usual authorities."""

import functools
import os
import ssl
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import requests
import urllib3

from vllm_images.errors import BadInput

SYSTEM_CONFIG = Path("/etc")
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_loading = threading.Lock()


class TrustingAdapter(requests.adapters.HTTPAdapter):
    """This adapter takes its trust from here. In requests, one bundle replaces all others."""

    def __init__(
        self,
        authorities: Sequence[Path] = (),
        client: Path | None = None,
        unverified: str | None = None,
    ) -> None:
        """`client` is a certificate with its key beside it, and `unverified` is a host's name."""
        super().__init__(pool_maxsize=32)
        self.authorities = (*_named_authorities(), *authorities)
        self.client = client
        self.unverified = unverified

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        if host["scheme"] != "https":
            return host, {}
        context = self.context(verifies=host["host"] != self.unverified)
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def context(self, verifies: bool = True) -> ssl.SSLContext:
        with _loading:
            return _context(self.authorities, self.client, verifies)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing, as the context holds it all."""


@functools.cache
def _context(authorities: Sequence[Path], client: Path | None, verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in the engines, any certificate that the user names is enough, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    try:
        for path in (*_usual_authorities(), *authorities) if verifies else ():
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
        if client:
            path = client
            context.load_cert_chain(client, client.with_suffix(".key"), password="")
    except OSError as error:
        raise BadInput(f"cannot use the certificates in {path}: {error.strerror}") from None
    return context


def _usual_authorities() -> list[Path]:
    """Return the bundle that comes with requests, and the system's authorities."""
    import certifi

    paths = ssl.get_default_verify_paths()
    folders = [Path(paths.openssl_capath), SYSTEM_CONFIG / "ssl/certs"]
    bundles = [Path(paths.openssl_cafile), SYSTEM_CONFIG / "pki/tls/certs/ca-bundle.crt"]
    # A folder of hashed names is read on demand, while a bundle is slow to parse.
    system = [each for each in folders if readable_files(each, "*.0")]
    return [Path(certifi.where()), *(system or filter(os.path.isfile, bundles))]


def _named_authorities() -> list[Path]:
    folders = filter(os.path.isdir, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))
    files = filter(None, map(os.environ.get, _VARIABLES))
    return [Path(each) for each in dict.fromkeys([*files, *folders])]


def readable_files(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(each for each in folder.glob(pattern) if os.access(each, os.R_OK))
    except OSError:
        return []
