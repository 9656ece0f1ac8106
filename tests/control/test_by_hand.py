"""The flow of a batch for agents that use the tools by hand: waking, review, amending and what a claim shows."""

import pytest

from squadbus.control import governance_actions as governed
from squadbus.control import handoff_actions as work
from squadbus.control.core.rules.waking import ANSWER_MS
from squadbus.control.core.untaken import PATIENCE_MS, UntakenWork
from squadbus.control.inputs import Expire, Lapse
from squadbus.control.squad_actions import GetStatus, Pause, Register, Resume
from tests.control.tabletop import Tabletop

LEAD, A, B, JUDGE = "alice/lead", "bob/a", "bob/b", "alice/judge"
COMMIT = "a" * 40


@pytest.fixture
def table():
    return Tabletop(LEAD, A, B, JUDGE)


def offer(table, **terms):
    return table.do(LEAD, work.Offer("Work", **{"batch": "b"} | terms)).id


def show(table, id):
    return table.do(LEAD, work.Show(id))


def finish(table, agent, id=None, result="", **terms):
    grant = table.do(agent, work.Claim(id))
    return table.do(agent, work.Complete(grant.id, grant.fence, result, **terms))


def woken(table):
    return [(event.tell[0], event.fields["woken_for"]) for event in table.take_events() if event.kind == "wake"]


def test_one_agent_is_woken_for_each_offer_and_again_when_it_is_free(table):
    for agent in (A, B):
        table.do(agent, work.AskForWork("b"))
    first = offer(table)
    assert woken(table) == [(A, first)]
    second, third = offer(table), offer(table)
    offer(table, batch="other")
    assert woken(table) == [(B, second)]
    grant = table.do(A, work.Claim(batch="b"))
    assert woken(table) == []
    table.do(A, work.Complete(grant.id, grant.fence))
    assert woken(table) == [(A, third)]


def test_an_agent_that_lets_work_lie_is_passed_over(table):
    for agent in (A, B):
        table.do(agent, work.AskForWork("b"))
    id = offer(table)
    table.now += ANSWER_MS
    table.give(Expire())
    assert woken(table) == [(A, id), (B, id)]
    offer(table)
    assert woken(table) == []


def test_nobody_is_woken_in_a_pause_for_filtered_work_or_for_what_a_waiting_claim_takes(table):
    table.do(A, work.AskForWork("b", not_from=("alice",)))
    table.do(B, work.AskForWork("b"))
    table.submit(table.request(JUDGE, work.Claim(batch="b"), mode="wait"))
    assert show(table, offer(table)).owner == JUDGE
    table.do("alice", Pause(B))
    id = offer(table)
    assert woken(table) == []
    table.do("alice", Resume(B))
    assert woken(table) == [(B, id)]


def test_work_is_untaken_only_while_nobody_works_on_its_batch(table):
    watch = UntakenWork(table.engine.state)

    def untaken():
        watch.look(table.now)
        table.now += PATIENCE_MS
        watch.look(table.now)
        return [handoff.id for handoff in table.do("alice", work.ListHandoffs(untaken=True))]

    first, second, special = offer(table), offer(table), offer(table, capability="rust")
    assert untaken() == [first, second, special]
    since = show(table, special).untaken_since
    grant = table.do(A, work.Claim(first))
    assert untaken() == [special] and show(table, special).untaken_since == since
    assert [brief.note for brief in table.do("alice", GetStatus()).stuck] == ["nobody is taking it"]
    table.do(A, work.Complete(first, grant.fence))
    assert untaken() == [second, special]
    table.do("alice", Pause(batch="b"))
    assert untaken() == []


def test_requested_changes_go_back_to_the_owner_and_a_comment_on_accepting_is_kept(table):
    id = offer(table, checker=JUDGE, text="Port it")
    finish(table, A, id, evidence=(f"commit:{COMMIT}",))
    assert table.refusal(JUDGE, governed.Check(id, False, changes=True)) == "invalid"
    table.take_events()
    table.do(JUDGE, governed.Check(id, False, "Add a test", changes=True))
    [event] = table.take_events()
    assert A in event.tell and "Add a test" in event.text
    assert show(table, id).proof and not show(table, id).current_proof
    assert table.refusal(B, work.Claim(id)) == "not_offered_to_you"
    grant = table.do(A, work.Claim(mine=True))
    assert (grant.text, grant.rounds) == (f"Port it\n\n{JUDGE} requests changes: Add a test", 1)
    assert grant.authors == (LEAD, JUDGE)
    table.do(A, work.Complete(id, grant.fence, "Ported"))
    table.do(JUDGE, governed.Check(id, True, "Neat"))
    assert (show(table, id).state, show(table, id).result, show(table, id).review) == ("done", "Ported", "Neat")


def test_a_claim_shows_its_predecessors_but_no_words_that_it_filters(table):
    first = offer(table)
    heard, unheard = offer(table, after=(first,)), offer(table, after=(first,))
    finish(table, A, first, "Use the new API", evidence=(f"commit:{COMMIT}",), branch="api")
    expected = work.Predecessor(first, "Work", "Use the new API", A, "api", (COMMIT,))
    assert table.do(B, work.Claim(heard)).predecessors == (expected,)
    [shown] = table.do(JUDGE, work.Claim(unheard, only_from=("alice",))).predecessors
    assert (shown.result, shown.branch) == ("", None)


def test_an_editors_words_are_filtered_like_the_offerers(table):
    id = table.do(A, work.Offer("Work")).id
    table.do("alice", work.Amend(id, text="Do it my way"))
    assert table.refusal(B, work.Claim(only_from=("bob",))) == "nothing_to_claim"
    assert table.do(B, work.Claim(only_from=("Bob", "alice@acme"))).id == id


@pytest.mark.parametrize("ending", ["done", "released", "cancelled", "lapsed", "transferred"])
def test_reservations_end_with_their_task(table, ending):
    id = offer(table)
    fence = table.do(A, work.Claim(id)).fence
    kept = table.do(A, governed.Reserve(resources=("mine",)))
    table.do(A, governed.Reserve(resources=("db",), with_claims=True))
    table.do(A, governed.Reserve(resources=("port",), handoff=id))
    assert table.refusal(B, governed.Reserve(resources=("x",), handoff=id)) == "not_owner"
    match ending:
        case "done":
            table.do(A, work.Complete(id, fence))
        case "released":
            table.do(A, work.Release(id, fence))
        case "cancelled":
            table.do(LEAD, work.Cancel(id))
        case "lapsed":
            table.give(Lapse(id, fence))
        case "transferred":
            table.do(A, work.Transfer(id, fence, B))
            table.do(B, work.Claim())
    assert table.do(A, governed.ListReservations()) == [kept]


def test_amending_an_offer(table):
    first, second = offer(table, to=A), offer(table)
    assert table.refusal(B, work.Amend(first, title="Mine now")) == "not_operator"
    table.do(LEAD, work.Amend(first, title="Better", to=B))
    assert table.do(A, work.StillOffered((first, second))) == [second]
    assert table.do(LEAD, work.Amend(second, after=(first,))).state == "waiting"
    assert table.refusal(LEAD, work.Amend(first, after=(second,))) == "dependency_cycle"
    assert table.do(B, work.Claim()).title == "Better"
    assert table.refusal(LEAD, work.Amend(first, text="Too late")) == "wrong_state"
    assert table.refusal(LEAD, work.Amend(first, checker=B)) == "invalid"
    table.do(LEAD, work.Amend(first, checker=JUDGE))
    assert table.do(LEAD, work.Amend(second, after=())).state == "offered"


def test_amended_terms_need_a_new_approval(table):
    id = offer(table, approval=True)
    first = show(table, id).approval_id
    table.do(LEAD, work.Amend(id, text="Pay 9000"))
    assert table.refusal("alice", governed.Approve(first)) == "approval_withdrawn"
    table.do("alice", governed.Approve(show(table, id).approval_id))
    assert table.do(LEAD, work.Amend(id, priority=3)).state == "offered"
    assert table.do(LEAD, work.Amend(id, anyone=True, text="Pay more")).state == "waiting"


def test_an_approval_must_cover_the_agent_that_takes_over(table):
    table.do(JUDGE, Register(("pay",)))
    table.do(A, Register(("pay",)))
    id = offer(table, approval=True, capability="pay")
    table.do("alice", governed.Approve(show(table, id).approval_id))
    fence = table.do(A, work.Claim(id)).fence
    table.do(A, work.Transfer(id, fence, B))
    assert table.refusal(B, work.Claim(id)) == "approval_pending"
    assert table.refusal(B, work.Claim()) == "nothing_to_claim"
    table.do("alice", governed.Deny(show(table, id).approval_id))
    assert (show(table, id).owner, show(table, id).transfer_to) == (A, None)
    table.do(A, work.Transfer(id, fence, B))
    assert B in table.do("alice", governed.Approve(show(table, id).approval_id)).deed
    fence = table.do(B, work.Claim()).fence
    table.do(B, work.Transfer(id, fence, LEAD))
    table.do(B, work.Transfer(id, fence, JUDGE))  # which the first approval covers
    assert table.do(JUDGE, work.Claim()).id == id
    assert table.do("alice", governed.ListApprovals()) == []


def test_a_question_is_answered_to_the_agent_that_asked_it(table):
    id = offer(table)
    fence = table.do(A, work.Claim(id)).fence
    table.do(A, work.Progress(id, fence, "Half way"))
    assert table.do(LEAD, governed.GetBatch("b")).rows[0].progress == "Half way"
    table.do(A, work.Block(id, fence, "Which port?", resume=True))
    table.do(LEAD, work.Retry(id, text="8080"))
    assert table.refusal(B, work.Claim()) == "nothing_to_claim"
    table.do(A, work.Release(id, table.do(A, work.Claim()).fence))
    assert "8080" in table.do(B, work.Claim()).text and not show(table, id).progress


def test_offering_a_batch_again_adds_only_what_is_new(table):
    one, two = governed.Job("One", key="one"), governed.Job("Two", key="two", after=("ONE",))
    [first] = table.do(LEAD, governed.OfferBatch("b", (one,), skip_existing=True)).ids
    finish(table, A)
    again = table.do(LEAD, governed.OfferBatch("b", (two, one), skip_existing=True))
    assert (again.ids, again.skipped) == (("acme-2", first), (first,))
    assert (show(table, "acme-2").state, show(table, "acme-2").after) == ("offered", (first,))


def test_batches_are_listed_whether_open_or_over(table):
    finish(table, A, offer(table, batch="early"))
    offer(table, batch="late")
    listed = table.do(A, governed.ListBatches())
    assert [(one.batch, one.state) for one in listed] == [("early", "done"), ("late", "running")]
    assert (
        table.do(A, governed.ListBatches(open=True)) == table.do(A, governed.ListBatches(after="early")) == listed[1:]
    )


def test_a_closer_may_cancel(table):
    assert table.refusal(A, work.Cancel(offer(table))) == "not_operator"
    assert table.refusal(A, work.Cancel(offer(table, closers=("bob",)))) is None
