"""What `status` says and how small it stays, and the order of claims behind it."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.control import governance_actions as do
from squadbus.control.governance_actions import Job
from squadbus.control.handoff_actions import Block, Claim, Complete, Offer
from squadbus.control.rows import Handoff
from squadbus.control.squad_actions import GetStatus, Pause, Register, Resume
from tests.control.tabletop import Tabletop
from tests.control.test_governance import LEAD, ONE, TWO, offer


@pytest.mark.parametrize(("jobs", "batches", "most_bytes"), [(6, 1, 600), (2000, 5, 2047)])
def test_status_is_small_and_still_says_what_to_do(jobs, batches, most_bytes):
    table, title = Tabletop(LEAD, ONE), "Füll das Formular für die nächste Bewerbung aus 🙂 " * 3
    for _ in range(batches):
        offer(table, *(Job(title, key=str(n), after=("0",) if n >= jobs / 2 else ()) for n in range(jobs)))
    blocked, owned = table.do(LEAD, Claim()), table.do(LEAD, Claim())
    table.do(LEAD, Block(blocked.id, blocked.fence, "No"))
    table.do("alice", Pause(LEAD, reason=title))
    status = table.do(LEAD, GetStatus())
    assert len(msgspec.json.encode(status)) <= most_bytes
    assert (status.owns[0].fence, status.stuck[0].id, status.next[0].id) == (owned.fence, blocked.id, "acme-3")
    assert (status.waits[0].note, status.paused[0].by) == ("after acme-1", "alice")
    assert len(status.waits) + status.more.get("waits", 0) == batches * jobs / 2


@pytest.mark.parametrize("name", ["bob/lead", "m" * 48 + "/" + "a" * 48])
def test_status_of_six_jobs_fits_with_something_in_every_list(name):
    table, title, member = Tabletop(ONE), "\x1b🙂" * 200, name.partition("/")[0]
    if member != "bob":
        table.admit(member)
    table.do(name, Register())
    jobs = Job(title, key="a"), Job(title), Job(title, checker=name), Job(title), Job(title, after=("a",)), Job(title)
    blocked, owned, checked, done, *_ = table.do(name, do.OfferBatch("b", jobs)).ids
    table.do(name, Block(blocked, table.do(name, Claim(blocked)).fence, "No"))
    table.do(name, Claim(owned))
    for id in (checked, done):
        table.do(ONE, Complete(id, table.do(ONE, Claim(id)).fence))
    for number in range(2):
        table.do(name, do.Reserve(resources=(f"database-{number}",)))
        table.do(name, do.RequestApproval(title, number))
    table.do(name, Pause(name, reason=title))
    table.do("alice", Pause(batch="b2"))

    status = table.do(name, GetStatus())
    assert len(msgspec.json.encode(status)) <= 600
    expected = {"paused": 2, "owns": 1, "next": 1, "stuck": 1, "waits": 3, "decide": 1, "holds": 2}
    assert {part: len(getattr(status, part)) + status.more.get(part, 0) for part in expected} == expected
    assert status.paused[0].scope == f"agent:{name}"
    assert member != "bob" or (status.owns[0].id == owned and status.next)


def test_a_pause_of_the_squad_is_never_crowded_out():
    table = Tabletop(LEAD, ONE, TWO)
    for target in (LEAD, ONE, TWO, None):
        table.do("alice", Pause(target))
    assert table.do("alice", GetStatus()).paused[0].scope == "squad"


def test_a_claim_does_not_look_at_paused_work_or_at_what_the_claimer_checks():
    class Counting(dict):
        looks = 0

        def __getitem__(self, key):
            self.looks += 1
            return super().__getitem__(key)

    table = Tabletop(LEAD, ONE)
    offer(table, *[Job("Paused")] * 500, batch="paused")
    offer(table, *[Job("Checked", checker=ONE)] * 500, batch="checked")
    free = table.do(LEAD, Offer("Free")).id
    table.do("alice", Pause(batch="paused"))
    tables = table.engine.state._tables
    handoffs = tables[Handoff.table] = Counting(tables[Handoff.table])
    assert table.do(ONE, Claim()).id == free
    assert handoffs.looks < 10


BATCHES = st.sampled_from(["a", "b"])
OFFERS = st.builds(
    Offer, st.just("Job"), batch=st.none() | BATCHES, priority=st.integers(0, 1), checker=st.sampled_from([None, ONE])
)
STEPS = OFFERS | st.builds(Pause, batch=BATCHES) | st.builds(Resume, batch=BATCHES) | st.just(Claim())


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=10, max_size=30))
def test_the_next_work_is_the_best_that_is_neither_paused_nor_the_claimers_to_check(steps):
    table, offered, paused = Tabletop(ONE), {}, set()

    def expected():
        free = [id for id, job in offered.items() if job.batch not in paused and job.checker is None]
        return sorted(free, key=lambda id: -offered[id].priority)

    for step in steps:
        if isinstance(step, Offer):
            offered[table.do("alice", step).id] = step
        elif not isinstance(step, Claim):
            table.do("alice", step)
            (paused.add if isinstance(step, Pause) else paused.discard)(step.batch)
        elif best := expected():
            assert table.do(ONE, step).id == best[0]
            del offered[best[0]]
    for _ in ("before a restart", "after it"):
        status = table.do(ONE, GetStatus())
        assert [brief.id for brief in status.next] == expected()[: len(status.next)]
        assert len(status.next) + status.more.get("next", 0) == len(expected())
        table.restart()
