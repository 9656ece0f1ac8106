"""The certificates that a hub makes for its servers, and the check of an operator's own."""

import ssl
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from squadbus.base.errors import Refused
from squadbus.base.files import write_private
from squadbus.bus.nats.tls import pin_of
from squadbus.identity.addresses import as_ip
from squadbus.identity.keys import SecretKey

_AUTHORITY = "squadbus authority"
_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=365)
_P256_SCALARS = 2**255  # all of them are below the curve's order


class ServerKey:
    """It is derived from a secret of the hub's, so a backup of that restores the pin too."""

    def __init__(self, secret: SecretKey) -> None:
        self._key = ec.derive_private_key(int.from_bytes(secret.seed) % _P256_SCALARS + 1, ec.SECP256R1())

    @property
    def pin(self) -> str:
        return pin_of(self._authority().public_bytes(serialization.Encoding.DER))

    def write(self, hosts: Iterable[str], *folders: Path) -> None:
        """Puts `tls.key`, `tls.crt` and `ca.crt` in each folder.

        Any `ca.crt` of this key vouches for any `tls.crt` of it, so servers can take new ones one at a time.
        """
        names = [x509.IPAddress(ip) if (ip := as_ip(host)) else x509.DNSName(host) for host in dict.fromkeys(hosts)]
        certificate = (
            self._builder("squadbus")
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        key = self._key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        for folder in folders:
            write_private(folder / "tls.key", key)
            write_private(folder / "ca.crt", self._authority().public_bytes(pem))
            write_private(folder / "tls.crt", certificate.public_bytes(pem))

    def _authority(self) -> x509.Certificate:
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        return (
            self._builder(_AUTHORITY)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _builder(self, subject: str) -> x509.CertificateBuilder:
        issuer, owner = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]) for name in (_AUTHORITY, subject))
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(issuer, owner, self._key.public_key(), x509.random_serial_number())
        return builder.not_valid_before(now - timedelta(days=2)).not_valid_after(now + _LIFETIME)


def is_due_for_renewal(path: Path) -> bool:
    return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc - datetime.now(UTC) < _RENEW_BEFORE


def check_own(certificate: str, key: str) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise Refused(
            "bad_certificate", f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from None
