"""Batches, approvals, evidence, reservations and policy, on the real rules."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Attachment
from squadbus.control import governance_actions as do
from squadbus.control.governance_actions import Job
from squadbus.control.handoff_actions import Block, Cancel, Claim, Complete, Offer, Release, Retry, Show, Transfer
from squadbus.control.inputs import Expire, Lapse, Start
from squadbus.control.squad_actions import GetStatus, Pause, Resume, Revoke
from tests.control.tabletop import Tabletop

LEAD, ONE, TWO = "alice/lead", "bob/one", "bob/two"
COMMIT, OTHER_COMMIT = "commit:" + "a" * 40, "commit:" + "b" * 40
CHAIN = (Job("Ship", key="ship", after=("Test",)), Job("Test", key="test", after=("build",)), Job("Build", key="build"))


@pytest.fixture
def table():
    table = Tabletop(LEAD, ONE, TWO)
    yield table
    before = [table.do(name, GetStatus()) for name in ("alice", LEAD, ONE, TWO)], list(table.engine.state.timers)
    table.restart(lose_archive=True)
    after = [table.do(name, GetStatus()) for name in ("alice", LEAD, ONE, TWO)], list(table.engine.state.timers)
    assert after == before, "replaying the ledger must give the same state"


def offer(table, *jobs, batch="b"):
    return table.do(LEAD, do.OfferBatch(batch, jobs)).ids


def finish(table, worker=ONE, **which):
    grant = table.do(worker, Claim(**which))
    table.do(worker, Complete(grant.id, grant.fence))
    return grant.id


def states(table, batch="b"):
    return [row.state for row in table.do(LEAD, do.GetBatch(batch)).rows]


def wait(table, seconds):
    table.now += seconds * 1000
    if table.engine.state.is_due(table.now):
        table.give(Expire())


@pytest.mark.parametrize(
    ("jobs", "code"),
    [
        ([Job("A", key="a", after=("b",)), Job("B", key="b", after=("a",))], "dependency_cycle"),
        ([Job("A", key="a", after=("a",))], "dependency_cycle"),
        ([Job("A", key="a"), Job("B", key="A")], "duplicate_key"),
        ([Job("A", after=("acme-1",))], "unknown_dependency"),
        ([Job("A", to="nobody")], "unknown_recipient"),
        ([Job("A", deadline="2001-01-01T00:00Z")], "deadline_passed"),
        ([Job("A", files=("/etc/hosts",))], "invalid"),
    ],
)
def test_one_bad_job_refuses_the_whole_batch(table, jobs, code):
    assert table.refusal(LEAD, do.OfferBatch("b", (Job("Fine"), *jobs))) == code
    assert table.do(LEAD, GetStatus()).counts == {}


def test_finishing_promotes_and_the_batch_reconciles(table):
    ship, test, build = offer(table, *CHAIN)
    assert table.refusal(ONE, Claim(ship)) == "wrong_state"
    assert [finish(table, batch="b") for _ in range(3)] == [build, test, ship]
    report = table.do(LEAD, do.GetBatch("b"))
    assert (report.state, {row.by for row in report.rows}) == ("done", {ONE})
    assert report.rows[0].record == len(table.ledger)


def test_a_blocked_job_shows_what_it_holds_up(table):
    ship, test, build = offer(table, *CHAIN)
    table.do(ONE, Block(build, table.do(ONE, Claim(build)).fence, "No compiler"))
    assert table.do(TWO, Show(build)).holds_up == (test, ship)
    assert table.do(LEAD, GetStatus()).stuck[0].note == "holds up 2"
    assert table.do(LEAD, do.GetBatch("b")).state == "stuck"


def test_a_retry_can_answer_what_blocked_it(table):
    (job,) = offer(table, Job("Paint", "Paint it", data=1))
    table.do(ONE, Block(job, table.do(ONE, Claim(job)).fence, "Which colour?"))
    assert table.refusal(LEAD, Retry(job, text="x" * 600_000)) == "too_large"
    table.do(LEAD, Retry(job, text="Red", data=2))
    grant = table.do(ONE, Claim(job))
    assert (grant.text, grant.data) == ("Paint it\n\nRed", 2)


def test_a_revoked_member_keeps_no_reservation_or_approval():
    table = Tabletop(LEAD, ONE)
    table.do(ONE, do.Reserve(resources=("db",)))
    table.do(ONE, do.RequestApproval("Drop"))
    table.do("alice", Revoke("bob"))
    assert table.do(LEAD, do.ListReservations()) == table.do(LEAD, do.ListApprovals()) == []


def test_an_outage_is_not_held_against_a_reservation(table):
    table.do(ONE, do.Reserve(resources=("db",), lease=10))
    table.now += 3_600_000
    table.give(Start("next"))
    wait(table, 9)
    assert table.refusal(TWO, do.Reserve(resources=("db",))) == "reserved"


def test_a_batch_that_waits_on_outside_work_is_running(table):
    outside = table.do(LEAD, Offer("Outside")).id
    offer(table, Job("Inside", after=(outside,)))
    assert table.do(LEAD, do.GetBatch("b")).state == "running"


def test_a_cancelled_dependency_blocks_until_the_offerer_decides(table):
    _, test, build = offer(table, *CHAIN)
    table.do(LEAD, Cancel(build))
    assert states(table) == ["waiting", "blocked", "cancelled"]
    assert table.do(LEAD, Retry(test)).state == "offered"
    assert table.refusal(ONE, do.CancelBatch("b")) == "not_operator"
    assert table.do(LEAD, do.CancelBatch("b")) == 2
    assert table.do(LEAD, do.GetBatch("b")).state == "cancelled"


@settings(max_examples=40)
@given(st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=6, max_size=6))
def test_any_graph_is_refused_or_runs_in_dependency_order(needs):
    table, solvable = Tabletop(LEAD, ONE), set()
    for _ in needs:
        solvable |= {index for index, after in enumerate(needs) if after <= solvable}
    jobs = [Job("Job", key=str(index), after=tuple(map(str, after))) for index, after in enumerate(needs)]
    if len(solvable) < len(needs):
        assert table.refusal(LEAD, do.OfferBatch("b", tuple(jobs))) == "dependency_cycle"
        return
    ids = offer(table, *jobs)
    order = [ids.index(finish(table, batch="b")) for _ in jobs]
    assert all(needs[job] <= set(order[:place]) for place, job in enumerate(order))


def test_priority_comes_first_and_then_the_nearest_deadline(table):
    plain, late, soon, urgent = offer(
        table, Job("A"), Job("B", deadline="2d"), Job("C", deadline="1h"), Job("D", priority=1)
    )
    assert [finish(table, batch="b") for _ in range(4)] == [urgent, soon, late, plain]


def test_a_deadline_blocks_unclaimed_work_and_marks_claimed_work(table):
    claimed, unclaimed = offer(table, Job("A", deadline="1h"), Job("B", deadline="1h"))
    grant = table.do(ONE, Claim(claimed))
    wait(table, 3600)
    assert (states(table), table.do(LEAD, Show(claimed)).overdue) == (["claimed", "blocked"], True)
    table.do(ONE, Complete(claimed, grant.fence))
    table.do(LEAD, Retry(unclaimed))
    wait(table, 1)
    assert states(table) == ["done", "offered"]


def test_dispatch_sends_one_handoff_of_one_batch(table):
    older = table.do(LEAD, Show(table.do(LEAD, Offer("Older", priority=9)).id))
    first, second = offer(table, Job("A"), Job("B"))
    assert table.refusal(ONE, do.Dispatch("b", "one")) == "not_operator"
    assert [table.do(LEAD, do.Dispatch("b", "one")).id for _ in range(2)] == [first, second]
    assert table.refusal(LEAD, do.Dispatch("b", "one")) == "nothing_to_dispatch"
    assert table.refusal(LEAD, do.Dispatch("b", "one", older.id)) == "wrong_batch"
    assert table.refusal(TWO, Claim(first)) == "not_offered_to_you"
    table.do(LEAD, do.Dispatch("b", "two", second))
    assert table.do(TWO, GetStatus()).next[0].id == second
    assert (finish(table, ONE, mine=True), finish(table, TWO, mine=True)) == (first, second)
    assert table.refusal(ONE, Claim(mine=True)) == "nothing_to_claim"
    assert table.do(LEAD, Show(older.id)) == older


def test_work_whose_worker_died_can_be_dispatched_to_another(table):
    (job,) = offer(table, Job("A", attempts=2))
    table.do(LEAD, do.Dispatch("b", "one"))
    table.give(Lapse(job, table.do(ONE, Claim(job)).fence))
    table.do("alice", Pause(batch="b"))
    assert table.refusal(LEAD, do.Dispatch("b", "two")) == "paused"
    table.do("alice", Resume(batch="b"))
    assert table.do(LEAD, do.Dispatch("b", "two")).id == job


def test_an_approval_is_for_one_action_by_one_agent_once(table):
    asked = table.do(ONE, do.RequestApproval("Drop", {"table": "a", "rows": 1}))
    use = do.UseApproval(asked.id, "Drop", {"rows": 1, "table": "a"})
    assert table.do(ONE, do.RequestApproval("Drop", asked.details)).id == asked.id
    assert table.refusal(ONE, use) == "approval_pending"
    assert {table.refusal(name, do.Approve(asked.id)) for name in (ONE, "bob", LEAD)} == {"not_operator"}
    assert table.refusal("alice", do.Approve(asked.id, "another")) == "wrong_digest"
    assert table.do("alice", GetStatus()).decide[0].id == asked.id
    table.do("alice", do.Approve(asked.id, asked.digest))
    assert table.refusal(TWO, use) == "not_owner"
    assert table.refusal(ONE, do.UseApproval(asked.id, "Drop", {"table": "b", "rows": 1})) == "wrong_digest"
    table.do("alice", Pause(ONE))
    assert table.refusal(ONE, use) == "paused"
    table.do("alice", Resume(ONE))
    assert [table.refusal(ONE, use) for _ in range(2)] == [None, "approval_used"]


def test_approvals_expire_and_can_be_taken_back(table):
    brief, lasting = (table.do(ONE, do.RequestApproval(str(seconds), None, seconds)).id for seconds in (10, 99))
    for id in (brief, lasting):
        table.do("alice", do.Approve(id))
    table.now += 10_000
    assert table.refusal(ONE, do.UseApproval(brief, "10")) == "approval_expired"
    table.do("alice", do.Deny(lasting, "Second thoughts"))
    assert table.refusal(ONE, do.UseApproval(lasting, "99")) == "approval_denied"
    wait(table, 0)
    assert table.do(ONE, do.ListApprovals()) == []


def test_a_gated_offer_needs_an_approval_for_each_go(table):
    _, gated = offer(table, Job("Build", key="build"), Job("Deploy", after=("build",), approval=True))
    assert table.do("alice", do.ListApprovals()) == []
    finish(table, batch="b")
    assert table.refusal(ONE, Claim(gated)) == "wrong_state"
    table.do("alice", do.Deny(table.do(LEAD, Show(gated)).approval_id, "Friday"))
    assert table.do(LEAD, Show(gated)).result == "its approval was denied: Friday"
    for _ in range(2):
        assert table.do(LEAD, Retry(gated)).state == "waiting"
        [approval] = table.do("alice", do.ListApprovals())
        table.do("alice", do.Approve(approval.id))
        table.do(ONE, Block(gated, table.do(ONE, Claim(gated)).fence, "Failed"))
    table.do(LEAD, Retry(gated))
    wait(table, 8 * 86_400)
    assert table.do(LEAD, Show(gated)).result == "its approval expired"
    table.do(LEAD, Retry(gated))
    table.do(LEAD, Cancel(gated))
    assert table.do("alice", do.ListApprovals()) == []


def test_evidence_must_come_from_the_present_claim(table):
    (job,) = offer(table, Job("Fix", evidence=("commit",)))
    first = table.do(ONE, Claim(job)).fence
    assert table.refusal(ONE, Complete(job, first)) == "missing_evidence"
    for bad in ("commit:main", "screenshot:" + "a" * 64, "a" * 40):
        assert table.refusal(ONE, Complete(job, first, evidence=(bad,))) == "bad_evidence"
    table.do(ONE, do.AddEvidence(job, first, (COMMIT,)))
    table.do(ONE, Release(job, first))
    second = table.do(TWO, Claim(job)).fence
    assert table.refusal(ONE, do.AddEvidence(job, first, (OTHER_COMMIT,))) == "stale_fence"
    assert table.refusal(TWO, Complete(job, second)) == "stale_evidence"
    assert table.refusal(TWO, Complete(job, second, evidence=(COMMIT,))) == "stale_evidence"
    assert table.do(TWO, Complete(job, second, evidence=(OTHER_COMMIT,))).state == "done"


def test_an_earlier_claims_upload_is_stale_but_the_same_picture_taken_again_is_not(table):
    def show_screenshot(worker, location):
        fence = table.do(worker, Claim(job)).fence
        request = table.request(worker, do.AddEvidence(job, fence, ("screenshot:abc",)))
        request.item = msgspec.structs.replace(request.item, attachments=(Attachment("a", 1, "abc", location, "k"),))
        [(_, reply)] = table.submit(request)
        table.do(worker, Release(job, fence))
        return reply.code

    (job,) = offer(table, Job("Fill"))
    uploads = [(ONE, "first"), (TWO, "first"), (TWO, "second")]
    assert [show_screenshot(*upload) for upload in uploads] == [None, "stale_evidence", None]


def test_work_is_unproven_until_its_checker_accepts(table):
    job, _ = offer(table, Job("Fix", key="fix", checker="two"), Job("Ship", after=("fix",)))
    assert table.refusal(TWO, Claim(job)) == "checker_cannot_own"
    assert table.refusal(TWO, Claim()) == "nothing_to_claim"
    finish(table, id=job)
    assert (states(table), table.do(TWO, GetStatus()).decide[0].id) == (["unproven", "waiting"], job)
    assert table.refusal(ONE, do.Check(job, True)) == "not_checker"
    assert table.do(TWO, do.Check(job, False, "Still red")).state == "blocked"
    table.do(LEAD, Retry(job))
    finish(table, id=job)
    table.do(TWO, do.Check(job, True))
    assert states(table) == ["done", "offered"]


def test_work_is_never_sent_to_its_checker_who_could_not_claim_it(table):
    (job,) = offer(table, Job("Fix", checker="two"))
    fence = table.do(ONE, Claim(job)).fence
    assert table.refusal(ONE, Transfer(job, fence, TWO)) == "checker_cannot_own"
    table.do(ONE, Block(job, fence, "No"))
    assert table.refusal(LEAD, Retry(job, to=TWO)) == "checker_cannot_own"


def test_steps_outlast_a_claim_and_none_starts_work_in_a_pause(table):
    (job,) = offer(table, Job("Run"))
    fence = table.do(ONE, Claim(job)).fence
    table.do("alice", Pause(batch="b"))
    assert table.refusal(ONE, do.AddStep(job, fence, "start", starts_work=True)) == "paused"
    table.do(ONE, do.AddStep(job, fence, {"heard": 1}))
    table.do(ONE, Release(job, fence))
    assert table.refusal(ONE, do.AddStep(job, fence, "late")) == "stale_fence"
    assert table.do(TWO, do.GetSteps(job)) == [{"heard": 1}]


def test_overlap_is_refused_naming_the_holder(table):
    table.do(ONE, do.Reserve(("src/**",), ("DB",), ("mark", "other")))
    with pytest.raises(Refused, match=r"bob/one holds src/\*\*"):
        table.do(TWO, do.Reserve(("docs/**", "./src/a.py"), (), ("mark",)))
    assert table.refusal(TWO, do.Reserve(resources=("db",))) == "reserved"
    assert table.refusal(TWO, do.Reserve(("../x",), (), ("mark",))) == "bad_path"
    assert table.refusal(TWO, do.Reserve(("src/**",), (), ("elsewhere",))) is None
    assert table.refusal(ONE, do.Reserve(("docs/**", "src/a.py"), (), ("mark",))) is None
    assert table.do(TWO, do.FindReservation(("other",), "src/x/y.py")).holder == ONE
    assert table.do(ONE, do.FindReservation(("mark",), "src/x/y.py")) is None


def test_a_reservation_is_leased_and_fenced(table):
    reserve = do.Reserve(resources=("db",), lease=10)
    first = table.do(ONE, reserve)
    wait(table, 9)
    table.do(ONE, do.RenewReservation(first.id, first.fence))
    wait(table, 9)
    table.do("alice", Pause(ONE))
    wait(table, 60)
    table.do("alice", Resume(ONE))
    assert table.refusal(TWO, reserve) == "reserved"
    assert table.refusal(TWO, do.Unreserve(first.id)) == "not_operator"
    wait(table, 10)
    second = table.do(TWO, reserve)
    assert second.fence > first.fence
    assert table.refusal(ONE, do.RenewReservation(first.id, first.fence)) == "stale_fence"
    assert table.do("bob", do.Unreserve(second.id)) == [second.id]


def test_a_members_agents_share_its_claim_limit_and_a_waiting_claim_gets_its_turn(table):
    _, second = offer(table, Job("A"), Job("B"))
    assert table.refusal("bob", do.SetPolicy("bob", claims=9)) == "not_operator"
    table.do("alice", do.SetPolicy("bob", claims=1))
    grant = table.do(ONE, Claim())
    assert table.refusal(TWO, Claim()) == "claim_limit"
    assert table.submit(table.request(TWO, Claim(), mode="wait")) == []
    table.do(ONE, Complete(grant.id, grant.fence))
    assert table.do(LEAD, Show(second)).owner == TWO


def test_the_rate_comes_back_evenly(table):
    table.do("alice", do.SetPolicy("bob", rate=2))
    assert [table.refusal(ONE, action) for action in (Offer("A"), Claim(), Offer("B"))] == [None, None, "rate_limit"]
    wait(table, 30)
    assert [table.refusal(TWO, Offer("C")) for _ in range(2)] == [None, "rate_limit"]


def test_spending_stops_new_claims_only(table):
    offer(table, Job("A"), Job("B"))
    table.do("alice", do.SetPolicy("bob", spend=1))
    assert table.do("alice", do.SetPolicy("bob", claims=5)).spend == 1
    grant = table.do(ONE, Claim())
    for agent in (ONE, TWO):
        table.do(agent, do.ReportSpend(0.5))
    assert table.refusal(TWO, Claim()) == "spend_limit"
    table.do(ONE, Complete(grant.id, grant.fence))
    table.do("alice", do.SetPolicy("bob", reset_spent=True))
    assert table.refusal(TWO, Claim()) is None
