"""Signing statements into DSSE envelopes, and verifying them with nothing but the squad's root key."""

from typing import Annotated, Any, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from securesystemslib import dsse
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from squadbus.base.errors import Refused
from squadbus.changes.statement import Statement
from squadbus.identity.certificates import Credential, Signer, verify_chain

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PAYLOAD_BYTES_MAX = 128 * 1024


class _Signature(msgspec.Struct):
    keyid: str
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    payload_type: Literal["application/vnd.in-toto+json"]
    payload: Annotated[bytes, msgspec.Meta(max_length=PAYLOAD_BYTES_MAX)]
    signatures: tuple[_Signature]


class Attestation(msgspec.Struct, frozen=True):
    """A statement whose signature has been verified."""

    statement: Statement
    signer: Signer
    envelope: dict[str, Any]


def seal(statement: Statement, credential: Credential) -> Attestation:
    payload = msgspec.json.encode(statement)
    _read_statement(payload)  # Sign nothing that a reader would throw away.
    envelope = dsse.Envelope(payload, PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(Ed25519PrivateKey.from_private_bytes(credential.key.seed), _key(credential.signer)))
    return Attestation(statement, credential.signer, envelope.to_dict())


def verify(envelope: object, root: str) -> Attestation:
    """Check an envelope, as parsed from JSON. Revocations and roles are the squad's to tell, not the envelope's."""
    try:
        parsed = msgspec.convert(envelope, _Envelope)
    except msgspec.ValidationError as error:
        raise Refused("malformed", f"This is not a DSSE envelope with one in-toto statement: {error}") from None
    statement = _read_statement(parsed.payload)
    try:
        signer = verify_chain(statement.predicate.chain, root)
    except Refused as refusal:
        raise Refused("wrongly_signed", refusal.message) from None
    if signer.address != statement.predicate.signer:
        raise Refused(
            "wrongly_signed", f"The attestation names another signer than {signer.address}, whose key it has."
        )
    opened = dsse.Envelope.from_dict(msgspec.to_builtins(parsed))
    try:
        opened.verify([_key(signer)], threshold=1)
    except VerificationError:
        raise Refused("wrongly_signed", f"The attestation was altered, or not signed by {signer.address}.") from None
    return Attestation(statement, signer, opened.to_dict())


def public_key_pem(signer: Signer) -> str:
    key = Ed25519PublicKey.from_public_bytes(signer.key)
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _read_statement(payload: bytes) -> Statement:
    try:
        return msgspec.json.decode(payload, type=Statement)
    except ValueError as error:
        raise Refused("malformed", f"The attestation's statement is not valid: {error}") from None


def _key(signer: Signer) -> SSlibKey:
    return SSlibKey(signer.key_ids[-1], "ed25519", "ed25519", {"public": signer.key.hex()})
