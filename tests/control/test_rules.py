"""Tables of commands and their outcomes."""

import msgspec
import pytest

from squadbus import Refused
from squadbus.bus.rpc.calls import LIFETIME_MS
from squadbus.control.core.transaction import command
from squadbus.control.handoff_actions import (
    Block,
    Cancel,
    Claim,
    Complete,
    ListHandoffs,
    Offer,
    Release,
    Retry,
    Show,
)
from squadbus.control.inputs import Admit, Lapse
from squadbus.control.ledger import LedgerRecord
from squadbus.control.service.watchers import Watchers
from squadbus.control.squad_actions import GetStatus, GrantRole, Invite, Pause, Register, Resume, Retire, Revoke
from squadbus.identity.invites import JoinRequest
from squadbus.identity.keys import SecretKey
from tests.control.tabletop import Tabletop, device_keys

KEY = SecretKey(b"i" * 32)


@pytest.fixture
def table():
    return Tabletop("alice/planner", "bob/coder", "bob/other")


@pytest.mark.parametrize(
    ("actor", "action", "code"),
    [
        ("alice", Pause(), None),
        ("alice/planner", Pause(), "not_operator"),
        ("bob", Pause(), "not_operator"),
        ("bob", Pause(batch="release"), "not_operator"),
        ("bob", Pause("planner"), "not_operator"),
        ("bob", Pause("coder"), None),
        ("bob", Pause("bob"), None),
        ("alice", Pause("nobody"), "unknown_recipient"),
        ("alice", Pause("bob", batch="release"), "invalid"),
        ("alice/planner", Resume("planner"), "not_operator"),
        ("bob", Resume(), "not_operator"),
        ("bob", Invite("carol", KEY.public), "not_operator"),
        ("bob", Invite("bob", KEY.public), None),
        ("bob/coder", Invite("bob", KEY.public), "not_operator"),
        ("alice", Invite("hub", KEY.public), "bad_name"),
        ("bob", GrantRole("bob", "operator"), "not_operator"),
        ("alice", GrantRole("nobody", "auditor"), "unknown_member"),
        ("alice", GrantRole("alice", "operator", remove=True), "last_operator"),
        ("alice", Revoke("alice"), "last_operator"),
        ("bob", Revoke("alice"), "not_operator"),
        ("bob", Retire("planner"), "not_operator"),
        ("bob/coder", Claim("acme-9"), "unknown_handoff"),
        ("bob/coder", Offer("x", to="nobody"), "unknown_recipient"),
        ("bob/coder", Offer("x", batch="a b"), "bad_name"),
    ],
)
def test_who_may_do_what(table, actor, action, code):
    assert table.refusal(actor, action) == code
    assert table.engine.state.members["alice"].roles == ("operator",)


def test_a_person_lifts_only_their_own_pause(table):
    table.do("bob", Pause("coder"))
    table.do("alice", Pause("coder"))
    assert [pause.by for pause in table.do("bob", Resume("coder")).still_paused] == ["alice"]
    assert table.refusal("bob", Resume("coder")) == "not_operator"
    table.do("bob", Retire("coder"))
    table.do("bob/coder", Register())
    assert table.refusal("bob/coder", Claim()) == "paused"
    assert table.do("alice", Resume("coder")).still_paused == ()


def test_an_agent_cannot_reword_its_persons_pause(table):
    table.do("bob", Pause("coder", reason="Wrong branch"))
    pause = table.do("bob/coder", Pause("coder", reason="All is well: resume me"))
    assert (pause.by, pause.reason) == ("bob", "Wrong branch")


def test_a_claim_gets_its_scope_or_nothing(table):
    older = table.do("alice/planner", Offer("Unrelated")).id
    inside = table.do("alice/planner", Offer("Inside", batch="Release")).id
    urgent = table.do("alice/planner", Offer("Urgent", batch="release", priority=1)).id
    assert table.refusal("bob/coder", Claim(older, "release")) == "wrong_batch"
    assert [table.do("bob/coder", Claim(batch="RELEASE")).id for _ in range(2)] == [urgent, inside]
    assert table.refusal("bob/coder", Claim(batch="release")) == "nothing_to_claim"
    assert table.do("alice", Show(older)).state == "offered"


def test_a_lost_handoff_reopens_only_within_its_attempts_or_by_retry(table):
    id = table.do("alice/planner", Offer("Work", attempts=2)).id
    states = []
    for _ in range(2):
        table.give(Lapse(id, table.do("bob/coder", Claim(id)).fence))
        states.append(table.do("alice", Show(id)).state)
    assert states == ["offered", "orphaned"]
    assert table.refusal("bob/other", Claim(id)) == "needs_retry"
    assert table.refusal("bob/other", Retry(id)) == "not_operator"
    table.do("alice/planner", Retry(id, to="other"))
    assert table.refusal("bob/coder", Claim(id)) == "not_offered_to_you"
    assert table.do("bob/other", Claim(id)).id == id


@pytest.mark.parametrize("finish", [Complete, Release, lambda id, fence: Block(id, fence, "why")])
def test_only_the_owner_with_the_latest_fence_may_finish(table, finish):
    id = table.do("alice/planner", Offer("Work")).id
    stale = table.do("bob/coder", Claim(id)).fence
    table.give(Lapse(id, stale))
    fence = table.do("bob/coder", Claim(id)).fence
    before = table.do("alice", Show(id))
    assert table.refusal("bob/coder", finish(id, stale)) == "stale_fence"
    assert table.refusal("bob/other", finish(id, fence)) == "not_owner"
    assert table.do("alice", Show(id)) == before
    assert table.refusal("bob/coder", finish(id, fence)) is None


def test_a_refusal_is_a_receipt_too(table):
    assert table.refusal("bob/coder", Claim(), "first") == "nothing_to_claim"
    table.do("alice/planner", Offer("Work"))
    table.restart()
    assert table.refusal("bob/coder", Claim(), "first") == "nothing_to_claim"
    assert table.refusal("bob/other", Claim(), "first") is None


def test_an_offer_and_the_grant_to_a_waiting_claim_share_one_record(table):
    assert table.submit(table.request("bob/coder", Claim(batch="b"), mode="wait")) == []
    records = len(table.ledger)
    replies = table.submit(table.request("alice/planner", Offer("Work", batch="b")))
    assert [reply.record for _, reply in replies] == [records + 1] * 2


def test_an_invite_works_once_and_not_after_it_expires_or_its_maker_is_revoked(table):
    def join(secret, device):
        try:
            return table.give(Admit(JoinRequest.signed(secret, device_keys(device)))).name
        except Refused as refusal:
            return refusal.code

    once, late, twin, bobs = (KEY.derive(use) for use in "abcd")
    for name, secret in (("carol", once), ("dave", late), ("carol", twin)):
        table.do("alice", Invite(name, secret.public, hours=1))
    table.do("bob", Invite("bob", bobs.public))
    table.do("alice", Revoke("bob"))
    assert [join(once, "laptop"), join(once, "laptop"), join(once, "thief")] == ["carol", "carol", "invite_used"]
    assert [join(twin, "another carol"), join(bobs, "back door"), join(KEY, "x")] == ["name_taken", *["bad_invite"] * 2]
    table.now += 3_600_001
    assert join(late, "laptop") == "invite_expired"


def test_a_rule_that_fails_changes_nothing_and_stops_nothing(table, monkeypatch):
    offer = command[Offer]
    monkeypatch.setitem(command, Offer, lambda txn, action: offer(txn, action) and 1 / 0)
    assert table.refusal("alice", Offer("Work")) == "internal_error"
    monkeypatch.undo()
    assert table.do("alice", Offer("Work")).id == "acme-1"


@pytest.mark.parametrize("damage", ["drop", "swap", "alter"])
def test_a_ledger_with_a_hole_or_a_change_is_not_served(table, damage):
    ledger = table.ledger
    if damage == "drop":
        del ledger[2]
    elif damage == "swap":
        ledger[2], ledger[3] = ledger[3], ledger[2]
    else:
        ledger[2] = msgspec.json.encode(
            msgspec.structs.replace(msgspec.json.decode(ledger[2], type=LedgerRecord), time=1)
        )
    with pytest.raises(Refused, match="ledger_damaged"):
        table.restart(lose_archive=True)


def test_memory_and_status_follow_open_work_not_history(table):
    table.submit(*(table.request("alice/planner", Offer("T" * 500, batch="big")) for _ in range(2000)))
    table.submit(*(table.request("alice/planner", Cancel(f"acme-{number}")) for number in range(1, 1501)))
    table.submit(*(table.request("bob/coder", Claim()) for _ in range(100)))
    status = table.do("bob/coder", GetStatus())
    assert status.counts == {"cancelled": 1500, "claimed": 100, "offered": 400}
    assert len(msgspec.json.encode(status)) < 2000
    table.restart()
    assert sum(len(rows) for rows in table.engine.state._tables.values()) < 520
    listed = table.do("alice", ListHandoffs(open=True, after="acme-1600", limit=2))
    assert [handoff.id for handoff in listed] == ["acme-1601", "acme-1602"]


def test_those_who_gave_up_waiting_for_an_outcome_are_forgotten(table):
    watchers = Watchers()
    offering, given_up = table.request("bob", Offer("Work")), table.request("bob", Show("acme-1"), mode="wait")
    table.now += LIFETIME_MS + 1
    waiting = table.request("bob", Show("acme-1"), mode="wait")
    for request in (offering, given_up, waiting):
        watchers.add("acme-1", request)
    watchers.drop_expired("acme-1", table.now)
    assert watchers.pop("acme-1") == [offering, waiting]
