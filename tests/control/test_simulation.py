import pytest

from squadbus.control.core.queues import Seeker
from squadbus.control.core.rules import claims, members, moves, offers, seeking
from squadbus.control.core.state import State
from squadbus.control.inputs import Lapse
from squadbus.control.service import leases
from squadbus.control.service.archive import Archive
from tests.control.simulation import Simulation


@pytest.mark.parametrize("seed", range(12))
def test_the_promises_hold(seed):
    Simulation(seed).run(250)


def test_a_run_replays_from_its_seed():
    assert Simulation(7).run(100) == Simulation(7).run(100) != Simulation(8).run(100)


def test_a_run_reaches_every_kind_of_trouble():
    simulation = Simulation(1)
    simulation.run(700)
    faults = {"restart", "rebuild", "wipe", "outage", "record lost", "lapse", "repeat", "request_id_reused", "new bob"}
    refusals = {"already_claimed", "stale_fence", "paused", "locks_unavailable", "needs_retry", "not_owner"}
    successes = {
        "Claim",
        "Complete",
        "Transfer",
        "Retry",
        "Pause",
        "Resume",
        "Adopt",
        "Amend",
        "Check",
        "Reserve",
        "wake",
    }
    assert faults | refusals | successes <= set(+simulation.seen)


PLANTED = {
    "anyone may claim": (claims, "_require_open_to", lambda txn, handoff: None),
    "fences are not checked": (claims, "owned", lambda txn, id, fence: offers.find(txn, id)),
    "batches are ignored": (seeking, "batch_name", lambda typed: None),
    "pauses are ignored": (State, "pauses_in", lambda state, scopes: []),
    "filters are ignored": (Seeker, "hears", lambda seeker, authors: True),
    "rights follow a name": (members, "disown_revoked", lambda txn, names: None),
    "locks outlive their task": (moves, "_end_reservations", lambda txn, owner, handoff: None),
    "old receipts are forgotten": (Archive, "receipt", lambda archive, key: None),
    "leases are short": (
        leases.Leases,
        "take_lapses",
        lambda self: [Lapse(*held[:2]) for held in self._locks.deadlines],
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_the_auditor_catches_a_planted_fault(fault, monkeypatch):
    monkeypatch.setattr(*PLANTED[fault])
    with pytest.raises(AssertionError):
        Simulation(3).run(300)
