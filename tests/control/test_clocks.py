"""Time limits keep their length when the hub's clock is set."""

import time

import pytest

from squadbus.base import clock
from squadbus.control import governance_actions as governed
from squadbus.control.handoff_actions import Offer, Show
from squadbus.control.inputs import ClockJump, Expire
from squadbus.control.rows import Invitation, Member
from squadbus.control.squad_actions import Invite, Revoke
from tests.control.tabletop import KEY, Tabletop

MONTH = 30 * 86_400_000
BOB = "bob/coder"


def jump(table, by):
    table.now += by
    table.engine.position.time, after = table.now, None
    while after := table.give(ClockJump(by, after)):
        pass


@pytest.mark.parametrize("by", [MONTH, -MONTH])
def test_durations_run_on_and_dates_stay(by):
    table = Tabletop(BOB)
    approval = table.do(BOB, governed.RequestApproval("Drop it", seconds=4)).id
    table.do("alice", governed.Approve(approval))
    table.do(BOB, governed.Reserve(resources=("db",), lease=4))
    table.do("alice", Invite("carol", KEY.public, hours=1))
    table.do("alice", governed.SetPolicy("bob", rate=1))
    soon = table.do(BOB, Offer("Soon", deadline="4s")).id
    dated = table.do("alice", Offer("Dated", deadline="2100-01-01 00:00+00:00")).id
    date = table.do(BOB, Show(dated)).deadline
    table.take_events()
    jump(table, by)
    assert "30 days" in (told := table.take_events()[0]).text and told.tell == ("alice",)

    def states():
        table.give(Expire())
        held = table.do(BOB, governed.ListReservations())
        return table.do(BOB, governed.ShowApproval(approval)).state, table.do(BOB, Show(soon)).state, len(held)

    table.now += 3000
    assert states() == ("approved", "offered", 1) and table.refusal(BOB, Offer("More")) == "rate_limit"
    table.now += 57_000
    assert states() == ("expired", "blocked", 0) and table.refusal(BOB, Offer("More")) is None
    assert table.engine.state.get(Invitation, KEY.public).expires == table.now + 3_540_000
    assert table.do(BOB, Show(dated)).deadline == date


def test_every_one_of_very_many_deadlines_is_moved_once_and_no_revocation_lies_ahead():
    table = Tabletop()
    for _ in range(2):
        table.do("alice", governed.OfferBatch("many", (governed.Job("Work", deadline="1h"),) * 1100))
    bob = table.do("alice", Revoke("bob")).id
    jump(table, -MONTH)
    assert {when for when, *_ in table.engine.state.timers} == {table.now + 3_600_000}
    assert table.engine.state.get(Member, bob).revoked_at == table.now


def test_a_clock_that_is_set_is_told_from_time_that_passes(monkeypatch):
    wall, real = clock.WallClock(), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() - MONTH * 1_000_000)
    assert wall.read()[1] == pytest.approx(-MONTH, abs=1000)
    assert wall.read()[1] == 0
    steady = clock.steady_seconds
    monkeypatch.setattr(time, "time_ns", real)
    monkeypatch.setattr(clock, "steady_seconds", lambda: steady() + MONTH / 1000)  # a month of sleep
    assert wall.read()[1] == 0
