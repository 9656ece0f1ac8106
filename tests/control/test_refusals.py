"""Refusals cost bounded space, and safe replay holds for the request ids that callers choose."""

import pytest

from squadbus.control.core import refusals
from squadbus.control.handoff_actions import AskForWork, Claim, Offer
from squadbus.control.squad_actions import Pause
from tests.control.tabletop import Tabletop

BOB = "bob/coder"


@pytest.fixture
def table():
    return Tabletop(BOB, "bob/other")


def test_a_refusal_under_the_sdks_own_id_is_not_recorded_and_a_late_copy_of_its_call_does_nothing(table):
    request, records = table.request(BOB, Claim(), numbered=True), len(table.ledger)
    assert table.submit(request)[0][1].code == "nothing_to_claim"
    assert len(table.ledger) == records
    table.do("alice", Offer("Work"))
    assert table.submit(request)[0][1].code == "nothing_to_claim"


def test_a_refusal_under_a_chosen_id_is_a_receipt_for_good(table):
    assert table.refusal(BOB, Claim(), "mine-1") == "nothing_to_claim"
    table.do("alice", Offer("Work"))
    table.engine.save()
    table.restart()
    assert table.refusal(BOB, Claim(), "mine-1") == "nothing_to_claim"
    assert table.refusal(BOB, Claim(), "mine-01") is None


def test_a_loop_with_chosen_ids_uses_up_only_its_own_allowance(table, monkeypatch):
    monkeypatch.setattr(refusals, "AGENT_BYTES_A_DAY", 20_000)
    table.do("alice", Pause("bob"))
    records = len(table.ledger)
    codes = [table.refusal(BOB, Claim()) for _ in range(200)]
    assert codes == ["paused"] * 11 + ["too_many_refusals"] * 189 and len(table.ledger) == records + 11
    assert table.refusal("bob/other", Claim()) == "paused"
    assert table.refusal(BOB, Offer("What succeeds still does")) is None
    worst = table.engine.refusals.most_refused(table.now, 1)[0]
    assert (worst.name, worst.count, worst.code) == (BOB, 200, "paused")
    table.now += 86_400_000
    assert table.refusal(BOB, Claim()) == "paused"


def test_asking_for_work_in_a_loop_is_recorded_once(table):
    records = len(table.ledger)
    for _ in range(5):
        table.now += 1000
        assert table.submit(table.request(BOB, AskForWork("batch"), numbered=True))[0][1].code is None
    assert len(table.ledger) == records + 1
