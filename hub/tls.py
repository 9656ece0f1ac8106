"""The certificates that a hub makes for its servers, and the check of an operator's own."""

import ssl
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from squadbus.bus.tls import pin_of
from squadbus.identity.addresses import as_ip
from squadbus.identity.errors import Refused
from squadbus.identity.files import write_private
from squadbus.identity.keys import SecretKey

_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=365)
_P256_SCALARS = 2**255  # all of them are below the curve's order


class ServerKey:
    """It is derived from a secret of the hub's, so a backup of that restores the pin too."""

    def __init__(self, secret: SecretKey) -> None:
        self._key = ec.derive_private_key(int.from_bytes(secret.seed) % _P256_SCALARS + 1, ec.SECP256R1())

    @property
    def pin(self) -> str:
        return pin_of(self.certificate(["localhost"]).public_bytes(serialization.Encoding.DER))

    def certificate(self, hosts: Iterable[str]) -> x509.Certificate:
        """Self-signed, and its own authority: servers that hold this key recognise each other by it."""
        name, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "squadbus")]), datetime.now(UTC)
        names = [x509.IPAddress(ip) if (ip := as_ip(host)) else x509.DNSName(host) for host in dict.fromkeys(hosts)]
        return (
            x509.CertificateBuilder(name, name, self._key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def write(self, hosts: Iterable[str], *folders: Path) -> None:
        """Puts `tls.crt` and `tls.key` in each folder."""
        pem = serialization.Encoding.PEM
        certificate = self.certificate(hosts).public_bytes(pem)
        key = self._key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        for folder in folders:
            write_private(folder / "tls.key", key)
            write_private(folder / "tls.crt", certificate)


def is_due_for_renewal(path: Path) -> bool:
    return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc - datetime.now(UTC) < _RENEW_BEFORE


def check_own(certificate: str, key: str) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise Refused(
            "bad_certificate", f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from None
