"""A client's side of TLS. Its pin says which server to believe.

A pin is the digest of the hub's public key, so names and dates in the certificate do not matter, nor the client's
clock. For an operator's own certificate it is `ca:HOST`, and the system's authorities must vouch for that name.
"""

import hashlib
import logging
import ssl
from functools import lru_cache
from typing import Any

from squadbus.base.errors import Refused
from squadbus.identity.addresses import is_loopback, split_address
from squadbus.identity.keys import to_text

BY_AUTHORITY = "ca:"


def pin_of(certificate: bytes) -> str:
    """Of a certificate in DER."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_der_x509_certificate(certificate).public_key()
    return to_text(hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest())


def connect_options(address: str, pin: str | None) -> dict[str, Any]:
    """For nats-py. The handshake comes first, so nothing at all is said in the clear."""
    host, _ = split_address(address)
    if pin is None:
        if not is_loopback(host):
            raise Refused("tls_needed", f"{address} is not on this machine, and has no TLS pin. Ask for a new invite.")
        return {}
    name = pin.removeprefix(BY_AUTHORITY) if pin.startswith(BY_AUTHORITY) else host
    return {"tls": _context(pin), "tls_hostname": name, "tls_handshake_first": True}


@lru_cache(maxsize=64)
def _context(pin: str) -> ssl.SSLContext:
    logging.getLogger("asyncio").addFilter(_is_news)
    if pin.startswith(BY_AUTHORITY):
        return ssl.create_default_context()

    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if pin_of(self.getpeercert(binary_form=True) or b"") != pin:
                raise ssl.SSLCertVerificationError(1, "its key is not the pinned one")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.sslobject_class = Pinned
    return context


def _is_news(record: logging.LogRecord) -> bool:
    """The way that nats-py starts TLS makes asyncio print this, harmlessly, whenever a connection ends."""
    return record.msg != "returning true from eof_received() has no effect when using ssl"
