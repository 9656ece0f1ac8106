"""What a linked hub cannot do, whatever it signs with its own root key."""

import msgspec
import pytest

from squadbus.bus.rpc.calls import Reply
from squadbus.bus.rpc.remote_calls import RemoteCall
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, Trust, encode
from squadbus.bus.wire.links import Linked, Listing, revocations_from
from squadbus.bus.wire.mail import MAIL_FRAME, Mail, Notice
from squadbus.control.handoff_actions import Show
from squadbus.control.linking import Link
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.identity import roots
from squadbus.identity.certificates import Credential, certificate
from squadbus.identity.keys import SecretKey, fingerprint
from squadbus.identity.squad_name import name_of_squad
from tests.federation.linked import refused

ALICE = "aaaaaaaaaa"  # in both squads


class Keys:
    def __init__(self, name):
        root, hub, person = SecretKey(), SecretKey(), SecretKey()
        self.root, self.squad = root.public, fingerprint(root.public)
        self.hub = Credential.of(hub, certificate(root, "hub", name, hub.public), self.root)
        self.alice = Credential.of(person, self.hub.certify("person", f"alice.{ALICE}", person.public), self.root)


OURS, THEIRS, THIRD = Keys("acme"), Keys("acme"), Keys("gamma")  # theirs even claims our name
TO_ALICE = subjects.across(OURS.squad, subjects.mail(ALICE, None, ALICE))


def seal(credential, subject, mail=None):
    return Author(credential).seal(subject, [encode(Item(1, mail or Mail("hello")))])


@pytest.fixture
def trust():
    trust = Trust(OURS.root)
    trust.link("beta", THEIRS.root)
    trust.link("gamma", THIRD.root)
    return trust


@pytest.fixture
def link_policy(trust):
    link = Link("beta", "id", "linked", "alice", 0, root=THEIRS.root, shares={"alice": 0, "#news": 0})
    return LinkPolicy(link, Listing(("#news", "alice"), {"alice": ALICE}), frozenset({ALICE}), trust)


def test_their_alice_never_passes_for_ours(trust, link_policy):
    wire = seal(THEIRS.alice, TO_ALICE)
    _, signer = trust.open(wire, link_policy.mail_in("mail", TO_ALICE, wire), MAIL_FRAME)
    assert (signer.address, signer.member, signer.squad_name) == ("alice@beta", "alice@beta", "beta")
    assert signer.member_id != ALICE
    local = subjects.mail(ALICE, None, ALICE)
    for signed_for in (local, TO_ALICE):
        with refused("misaddressed"):
            trust.open(seal(THEIRS.alice, signed_for), local, MAIL_FRAME)


@pytest.mark.parametrize("subject", [subjects.LEDGER_RECORD, subjects.SQUAD_ENTRY, "note.alert.hub", "beat.hub"])
def test_their_hub_never_passes_for_ours(trust, subject):
    for signed_for in (subject, subjects.across(OURS.squad, subject)):
        for found_on in (subject, subjects.arrival(signed_for, THEIRS.squad)):
            with refused("misaddressed"):
                trust.open(seal(THEIRS.hub, signed_for), found_on, MAIL_FRAME)


def test_a_link_carries_only_its_own_squads_frames_for_us(link_policy):
    for credential in (THIRD.alice, OURS.alice):
        with refused("misaddressed"):
            link_policy.mail_in("mail", TO_ALICE, seal(credential, TO_ALICE))
    for_gamma = subjects.across(THIRD.squad, subjects.mail(ALICE, None, ALICE))
    with refused("misaddressed"):
        link_policy.mail_in("mail", for_gamma, seal(THEIRS.alice, for_gamma))


@pytest.mark.parametrize(
    "subject",
    [
        f"mail.{ALICE}.coder.{ALICE}",
        f"mail.{ALICE}._ 0\r\nPUB other.{ALICE}",
        f"channel.secrets.{ALICE}",
        f"call.history.person.{ALICE}",
        f"reply.{ALICE}.a b.{ALICE}",
        f"seen._.cursor.{ALICE}",
    ],
)
def test_only_what_we_share_has_a_door(link_policy, subject):
    signed_for = subjects.across(OURS.squad, subject)
    wire = seal(THEIRS.alice, signed_for)
    for lane in ("mail", "channel"):
        with refused("not_shared"):
            link_policy.mail_in(lane, signed_for, wire)
    with refused("not_shared"):
        link_policy.relay_in(signed_for, wire)


def test_their_notice_cannot_blame_one_of_ours(link_policy):
    subject = subjects.across(OURS.squad, subjects.mail(ALICE, None, "hub"))
    assert link_policy.mail_in(
        "mail", subject, seal(THEIRS.hub, subject, Mail("", notice=Notice("done", "x", "bob@beta")))
    )
    with refused("forged"):
        link_policy.mail_in("mail", subject, seal(THEIRS.hub, subject, Mail("", notice=Notice("done", "x", "alice"))))


def test_they_revoke_only_their_own(trust, link_policy):
    trust.revoked = revocations_from(THEIRS.squad, [(ALICE, 1), (f"{ALICE}/{OURS.alice.signer.key_ids[-1]}", 1)])
    assert trust.revoked_at(OURS.alice.signer) is None
    with refused("revoked"):
        link_policy.mail_in("mail", TO_ALICE, seal(THEIRS.alice, TO_ALICE))


def test_a_squads_id_goes_only_to_keys_that_its_first_key_vouches_for():
    first, second, thief, hub = (SecretKey() for _ in range(4))

    def chain(root_key):
        return certificate(root_key, "hub", "beta", hub.public)

    root, handover = roots.hand_over(first.public, first, second, 1)
    assert name_of_squad(root, [handover], chain(second)) == "beta"
    usurped, forged = roots.hand_over(first.public, thief, thief, 1)
    for claim in ((usurped, [forged], chain(thief)), (usurped, [], chain(thief)), (root, [handover], chain(first))):
        with refused("forged"):
            name_of_squad(*claim)


def test_they_cannot_write_our_members_files(link_policy):
    assert link_policy.takes_chunk("file.token.0.bbbbbbbbbb") and not link_policy.takes_chunk(f"file.token.0.{ALICE}")


def test_their_answers_are_put_in_our_words():
    call = RemoteCall(Linked("beta", THEIRS.root), "acme", Show("beta-1"))

    def translate(**result):
        return call.translate(Reply(1, msgspec.Raw(encode(result))))

    said = translate(id="beta-1", offerer="alice@acme", owner="alice/coder@acme", to="alice", batch="release")
    assert msgspec.json.decode(said.result) == {
        "id": "beta-1",
        "offerer": "alice@beta",
        "owner": "alice/coder",
        "to": "alice@beta",
        "batch": "release@beta",
    }
    assert translate(id="acme-1").code == "malformed"
