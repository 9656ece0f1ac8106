import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus import Refused
from squadbus.identity.certificates import certificate, verify_chain
from squadbus.identity.invites import Invite
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE, load_key, load_or_create_key, save_key
from squadbus.identity.keys import SecretKey
from squadbus.identity.names import Address, clean_name, resolve
from tests.control.tabletop import HUB, KEY, ROOT, credential

ID = "abcdefghij"
CODER = credential("bob/coder", ID)
DEVICE_CHAIN = CODER.chain.rpartition(" ")[0]


def test_a_chain_names_its_key():
    signer = verify_chain(CODER.chain, ROOT.public)
    assert (signer.address, signer.member_id, signer.role, signer.squad_name) == ("bob/coder", ID, "agent", "acme")


@pytest.mark.parametrize(
    "chain",
    [
        CODER.certify("agent", "child", KEY.public),
        f"{DEVICE_CHAIN} {certificate(KEY, 'person', f'alice.{ID}', KEY.public)}",
        f"{DEVICE_CHAIN} {certificate(KEY, 'agent', f'alice.{ID}', KEY.public)}",
        credential("bob", ID).certify("agent", "coder", KEY.public),
        HUB.certify("hub", "acme", KEY.public),
        certificate(KEY, "hub", "acme", KEY.public),
        certificate(ROOT, "person", f"alice.{ID}", KEY.public),
        "",
    ],
    ids=range(8),
)
def test_only_the_right_issuer_may_certify(chain):
    with pytest.raises(Refused, match="forged"):
        verify_chain(chain, ROOT.public)


@given(st.integers(0, len(CODER.chain) - 1), st.characters())
def test_no_change_to_a_chain_gives_another_identity(place, character):
    try:
        signer = verify_chain(CODER.chain[:place] + character + CODER.chain[place + 1 :], ROOT.public)
    except Refused:
        return
    assert signer == CODER.signer


@given(st.text())
def test_a_name_is_refused_or_safe_in_a_subject_and_a_path(typed):
    try:
        name = clean_name(typed)
    except Refused:
        return
    assert name.isascii() and name.replace("-", "").replace("_", "").isalnum() and name == name.lower()


@pytest.mark.parametrize(
    ("typed", "holders", "meant"),
    [
        ("Coder", ["alice", "bob"], "alice/coder"),
        ("coder", ["bob"], "bob/coder"),
        ("BOB/coder", ["alice", "bob"], "bob/coder"),
        ("bob", ["carol"], "bob"),
        ("coder", ["bob", "carol"], "ambiguous_recipient"),
        ("carol/coder", ["bob"], "unknown_recipient"),
    ],
)
def test_what_a_typed_name_means(typed, holders, meant):
    try:
        found = resolve(Address.parse(typed), asker="alice", members=["alice", "bob", "carol"], holders=holders)
    except Refused as refusal:
        found = refusal.code
    assert found == meant


INVITE = Invite("127.0.0.1:4733", None, "r" * 43, b"s" * 32, 1_900_000_000, b"l" * 32, b"x" * 64)


def test_a_code_survives_being_wrapped_and_quoted():
    assert Invite.parse(f' "{INVITE.code[:70]}\r\n  {INVITE.code[70:]}"\n') == INVITE


@given(st.integers(0, len(INVITE.code) - 2))
def test_a_code_that_is_cut_short_or_mistyped_says_so(place):
    code = INVITE.code
    for damaged in (code[:place], code[:place] + ("A" if code[place] != "A" else "B") + code[place + 1 :]):
        with pytest.raises(Refused, match="bad_invite"):
            Invite.parse(damaged)


def test_a_key_file_is_private_and_refused_if_it_is_not(tmp_path):
    path = tmp_path / "keys" / "one.key"
    key = load_or_create_key(path)
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    assert load_or_create_key(path).public == key.public
    path.chmod(0o644)
    with pytest.raises(Refused, match="chmod 600"):
        load_key(path)


def test_a_passphrase_locks_a_key(tmp_path, monkeypatch):
    path, key = tmp_path / "person.key", SecretKey()
    save_key(path, key, "correct horse")
    with pytest.raises(Refused, match="passphrase_needed"):
        load_key(path)
    with pytest.raises(Refused, match="wrong_passphrase"):
        load_key(path, "battery")
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "correct horse")
    assert load_key(path).seed == key.seed
