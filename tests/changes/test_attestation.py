import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.signing import VerifyKey

from squadbus.base.errors import Refused
from squadbus.changes.attestation import seal, verify
from squadbus.identity.keys import SecretKey
from tests.changes.world import ROOT, credential, statement

COMMIT = "a" * 40
RITA = credential("rita/bot")
SEALED = seal(statement("rita/bot", "reviewer", COMMIT), RITA).envelope
PAYLOAD = base64.b64decode(SEALED["payload"])


def refusal(envelope):
    with pytest.raises(Refused) as raised:
        verify(envelope, ROOT.public)
    return raised.value.code


def test_is_a_standard_envelope_that_another_library_verifies():
    kind = b"application/vnd.in-toto+json"
    signature = base64.b64decode(SEALED["signatures"][0]["sig"])
    VerifyKey(RITA.signer.key).verify(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(PAYLOAD), PAYLOAD), signature)
    said = json.loads(PAYLOAD)
    assert said["_type"] == "https://in-toto.io/Statement/v1"
    assert said["subject"] == [{"name": "acme/widgets", "digest": {"gitCommit": COMMIT}}]
    assert said["predicate"]["origin"]["source"] == "self_reported"
    assert verify(json.loads(json.dumps(SEALED)), ROOT.public).signer.address == "rita/bot"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, len(PAYLOAD) - 1), st.integers(0, 7))
def test_no_changed_bit_goes_unnoticed(position, bit):
    altered = bytearray(PAYLOAD)
    altered[position] ^= 1 << bit
    assert refusal(SEALED | {"payload": base64.b64encode(altered).decode()}) in ("malformed", "wrongly_signed")


def test_one_member_cannot_sign_as_another():
    dave = credential("dave/coder")
    assert refusal(seal(statement("rita/bot", "reviewer", COMMIT), dave).envelope) == "wrongly_signed"
    assert refusal(seal(statement("rita/bot", "reviewer", COMMIT, chain=dave.chain), dave).envelope) == "wrongly_signed"


def test_another_squad_cannot_sign():
    stranger = credential("rita/bot", SecretKey())
    sealed = seal(statement("rita/bot", "reviewer", COMMIT, chain=stranger.chain), stranger)
    assert refusal(sealed.envelope) == "wrongly_signed"


@pytest.mark.parametrize(
    "envelope",
    [None, [], {}, SEALED | {"signatures": []}, SEALED | {"payload": "!"}, SEALED | {"payloadType": "text/plain"}],
)
def test_malformed_envelopes(envelope):
    assert refusal(envelope) == "malformed"


def test_an_abbreviated_commit_is_never_signed():
    with pytest.raises(Refused, match="gitCommit"):
        seal(statement("rita/bot", "reviewer", "abc1234"), RITA)
