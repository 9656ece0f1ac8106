"""A new member with a revoked member's name has none of its rights."""

import pytest

from squadbus.bus.wire.links import Listing
from squadbus.control import governance_actions as governed
from squadbus.control import handoff_actions as work
from squadbus.control.core import engine
from squadbus.control.inputs import Expire, Start
from squadbus.control.link_actions import Hear
from squadbus.control.linking import Link
from squadbus.control.rows import Departure
from squadbus.control.squad_actions import GetStatus, Pause, Register, Resume, Revoke
from tests.control.tabletop import KEY, Tabletop

BOB, OURS = "bob/coder", "alice/coder"


@pytest.mark.parametrize("under_version_1", ["nothing", "the revocation", "the new bob too"])
def test_a_new_bob_has_none_of_the_old_bobs_rights(under_version_1):
    table = Tabletop(BOB, OURS)
    table.rules = engine.RULES_VERSION if under_version_1 == "nothing" else 1
    offered, gated = table.do(BOB, work.Offer("His")).id, table.do(BOB, work.Offer("Gated", approval=True)).id
    for_him = table.do("alice", work.Offer("For him", to=BOB)).id
    orphan = table.do(BOB, work.Claim(table.do("alice", work.Offer("Orphan")).id)).id
    checked = table.do(OURS, work.Claim(table.do("alice", work.Offer("Checked", checker="bob")).id))
    table.do(OURS, work.Complete(checked.id, checked.fence))
    table.do("bob", Pause("bob"))
    table.do("alice", Revoke("bob"))
    table.now += 1000
    table.rules = 1 if under_version_1 == "the new bob too" else engine.RULES_VERSION
    table.admit("bob")
    table.do(BOB, Register())
    own = table.do(BOB, work.Offer("The new bob's")).id
    table.rules = engine.RULES_VERSION
    table.restart(lose_archive=True)
    table.give(Start("controller"))

    assert table.refusal("bob", Resume("bob")) == "not_operator"
    table.do("alice", Resume("bob"))
    assert table.refusal(BOB, work.Cancel(offered)) == table.refusal("bob", work.Cancel(offered)) == "not_operator"
    assert table.refusal("bob", governed.WithdrawApproval(table.do(BOB, work.Show(gated)).approval_id)) == "not_asker"
    assert table.refusal(BOB, work.Claim(orphan)) == "needs_retry"
    assert table.refusal(BOB, work.Claim(for_him)) == "wrong_state"
    assert table.refusal("bob", governed.Check(checked.id, True)) == "not_checker"
    assert table.refusal(OURS, work.Claim(offered, only_from=("bob",))) == "filtered_out"
    assert table.refusal(OURS, work.Claim(offered, not_from=("bob",))) == "filtered_out"
    assert table.refusal("bob", work.Cancel(own)) is None
    assert {brief.id for brief in table.do("alice", GetStatus()).stuck} == {for_him, orphan}
    table.do("alice", work.Amend(checked.id, checker="alice"))
    assert table.do("alice", governed.Check(checked.id, True)).state == "done"


def test_a_member_with_very_much_open_work_can_be_revoked():
    table = Tabletop(BOB)
    for _ in range(2):
        ids = table.do(BOB, governed.OfferBatch("flood", (governed.Job("Work"),) * 1100)).ids
    table.do("alice", Revoke("bob"))
    assert table.engine.state.is_due(table.now)
    table.give(Expire())
    assert not table.engine.state.open(Departure)
    assert {one.offerer[:4] for one in table.do("alice", work.ListHandoffs(after=ids[200]))} == {"bob~"}


def test_a_linked_squads_new_eve_has_none_of_the_old_eves_rights():
    table, eve = Tabletop(), "eve/coder@beta"
    link = Link("beta", "link", "linked", "alice", table.now, root=KEY.public)
    table.engine.state.write(link.table, link.key, link)

    def hear(*ids):
        table.now += 1
        table.give(Hear("beta", "link", Listing(("eve/coder",) * len(ids), {"eve": ids[0]} if ids else {})))

    hear("a" * 10)
    id = table.do("alice", work.Offer("For her", to=eve)).id
    hear()
    hear("a" * 10)  # shared again, and still the same member
    assert table.do("alice", work.Show(id)).to == eve
    hear()
    hear("b" * 10)
    handoff = table.do("alice", work.Show(id))
    assert (handoff.state, handoff.to) == ("blocked", "eve~aaaaaaaaaa/coder@beta")
    assert table.refusal("alice", work.Retry(id)) == "unknown_recipient"
