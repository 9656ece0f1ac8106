import asyncio
import shutil
import subprocess
import sys

import psutil
import pytest

from squadbus import Refused, connect
from squadbus.control.handoff_actions import Complete
from tests.federation.linked import link, share
from tests.squad import PATIENCE, Squad, eventually, receive, unique, unread


@pytest.fixture
async def coder(bob):
    async with bob.connect("coder") as agent:
        yield agent


@pytest.fixture
async def alice(squad):
    async with squad.alice.connect() as person:
        yield person


async def notices(agent, count):
    return [(message.notice.event, message.notice.about) for message in await receive(agent, count)]


async def test_a_waiting_claim_gets_the_offer_and_the_offerer_the_result(planner, coder):
    batch = unique("release")
    waiting = asyncio.create_task(coder.claim(batch=batch, wait=60))
    await coder.status()
    handoff = await planner.offer("Fix the build", "It is red", batch=batch, data={"run": 7})
    claim = await waiting
    assert (claim.id, claim.title, claim.text, claim.data) == (handoff.id, "Fix the build", "It is red", {"run": 7})
    await claim.complete("Pinned the compiler", data=[1])
    outcome = await handoff.outcome()
    assert (outcome.state, outcome.result, outcome.result_data) == ("done", "Pinned the compiler", [1])
    assert await notices(planner, 1) == [("done", handoff.id)]


async def test_a_wait_that_runs_out_or_is_cancelled_takes_no_later_work(planner, coder):
    batch = unique("batch")
    with pytest.raises(Refused, match="nothing_to_claim"):
        await coder.claim(batch=batch, wait=0.05)
    waiting = asyncio.create_task(coder.claim(batch=batch, wait=60))
    await coder.status()
    waiting.cancel()
    await asyncio.wait([waiting])
    await coder.status()
    handoff = await planner.offer("Later", batch=batch)
    assert (await planner.handoff(handoff.id)).state == "offered"
    with pytest.raises(TimeoutError, match="no_outcome"):
        await handoff.outcome(timeout=0.05)


async def test_a_claim_granted_as_its_caller_is_cancelled_is_given_back(planner, coder):
    handoff = await planner.offer("Work", to=coder.name)
    claiming = asyncio.create_task(coder.claim(handoff.id))
    await asyncio.sleep(0)
    claiming.cancel()
    assert ("released", handoff.id) in await notices(planner, 1)


async def test_those_concerned_are_told_also_if_they_were_offline(squad, bob):
    name = unique("planner")
    async with bob.connect("tester", capabilities=["tests"]), bob.connect("coder"):
        pass
    async with squad.alice.connect(name) as planner:
        direct = await planner.offer("For you", to=f"{bob.name}/coder")
        skill = unique("skill")
        async with bob.connect("tester", capabilities=[skill]):
            pass
        skilled = await planner.offer("For the able", capability=skill)
    async with bob.connect("tester") as tester, bob.connect("coder") as coder:
        assert await notices(tester, 1) == [("offered", skilled.id)]
        assert await notices(coder, 1) == [("offered", direct.id)]
        with pytest.raises(Refused, match="not_offered_to_you"):
            await coder.claim(skilled.id)
        await (await tester.claim(skilled.id)).block("No access")
        await coder.claim(direct.id)
    async with squad.alice.connect(name) as planner:
        assert await notices(planner, 1) == [("blocked", skilled.id)]
        await planner.cancel(direct.id, "Not needed")
    async with bob.connect("coder") as coder:
        assert await notices(coder, 1) == [("cancelled", direct.id)]


async def test_no_view_shows_a_renewing_claim_as_unowned(planner, coder):
    handoff = await planner.offer("Long", to=coder.name, lease=3)
    claim = await coder.claim(handoff.id)
    witness = await planner.offer("Abandoned", to=coder.name, lease=4)
    (await coder.claim(witness.id)).abandon()
    while (await planner.handoff(witness.id)).state == "claimed":
        assert (await planner.handoff(handoff.id)).owner == coder.name
        await asyncio.sleep(0.02)
    await claim.complete()


OWNER = """
import asyncio, sys, squadbus
async def main():
    async with squadbus.connect("coder") as coder:
        try:
            async with await coder.claim(sys.argv[1]) as claim:
                print(claim.fence, flush=True)
                await asyncio.Event().wait()
        except squadbus.Refused as refusal:
            print(refusal.code)
asyncio.run(main())
"""


async def test_a_frozen_owner_is_orphaned_and_told_before_it_does_more(planner, bob, coder):
    handoff = await planner.offer("Work", to=coder.name, lease=2)
    with subprocess.Popen([sys.executable, "-c", OWNER, handoff.id], env=bob.env, stdout=subprocess.PIPE) as owner:
        try:
            fence = int(await asyncio.to_thread(owner.stdout.readline))
            psutil.Process(owner.pid).suspend()
            assert (await handoff.outcome()).state == "orphaned"
            psutil.Process(owner.pid).resume()
            assert (await asyncio.to_thread(owner.stdout.readline)).strip() in (b"stale_fence", b"lease_unconfirmed")
        finally:
            owner.kill()
    assert await notices(planner, 1) == [("orphaned", handoff.id)]
    with pytest.raises(Refused, match="stale_fence"):
        await coder.do(Complete(handoff.id, fence, "late"))
    assert (await planner.handoff(handoff.id)).state == "orphaned"
    assert (await coder.claim(handoff.id)).fence > fence


async def test_cancelling_interrupts_the_owner(planner, coder):
    handoff = await planner.offer("Work", to=coder.name, lease=3600)
    with pytest.raises(Refused, match="stale_fence"):
        async with await coder.claim(handoff.id):
            await planner.cancel(handoff.id)
            await asyncio.Event().wait()


async def test_ownership_moves_when_the_other_accepts(planner, bob, coder):
    handoff = await planner.offer("Work", to=coder.name)
    first = await coder.claim(handoff.id)
    async with bob.connect("heir") as heir:
        await first.transfer(heir.name)
        assert (await planner.handoff(handoff.id)).owner == coder.name
        assert await notices(heir, 1) == [("transfer_offered", handoff.id)]
        second = await heir.claim(handoff.id)
        assert (await eventually(lambda: first.loss)).code == "stale_fence"
        await second.complete()


async def test_a_restarted_agent_has_its_mailbox_and_its_claims(planner, bob):
    async with bob.connect("coder") as coder:
        handoff = await planner.offer("Work", batch=unique("batch"))
        fence = (await coder.claim(handoff.id)).fence
    async with bob.connect("coder") as coder:
        (claim,) = await coder.claims()
        assert claim.id == handoff.id and claim.fence > fence
        await claim.checkpoint()
        await claim.complete()


async def test_a_request_id_tells_the_outcome_after_a_crash(bob):
    batch = unique("batch")
    async with bob.connect("coder") as crashed:
        first = await crashed.offer("Once", batch=batch, data={"a": 1, "b": 2}, request_id="offer-1")
    async with bob.connect("coder") as again:
        assert (await again.offer("Once", batch=batch, data={"b": 2, "a": 1}, request_id="offer-1")).id == first.id
        with pytest.raises(Refused, match="request_id_reused"):
            await again.offer("Other", batch=batch, request_id="offer-1")
        assert (await again.status(batch)).counts == {"offered": 1}


async def test_a_pause_stops_claims_not_mail_and_no_lease_lapses(planner, alice, bob, coder):
    held, later = await planner.offer("Held", to=coder.name, lease=3), await planner.offer("Later", to=coder.name)
    claim = await coder.claim(held.id)
    await alice.pause(bob.name, reason="Review")
    claim.abandon()
    with pytest.raises(Refused, match=r"alice paused .*Review.*\[paused\]"):
        await coder.claim(later.id)
    waiting = asyncio.create_task(coder.claim(later.id, wait=60))
    await planner.send(coder.name, "Mail still flows")
    witness = await planner.offer("Unpaused", to=planner.name, lease=3.5)
    (await planner.claim(witness.id)).abandon()
    assert (await witness.outcome()).state == "orphaned"
    assert (await planner.handoff(held.id)).owner == coder.name
    told = await unread(coder)
    assert "Mail still flows" in [message.text for message in told]
    assert ("paused", "alice") in [(message.notice.event, message.notice.by) for message in told if message.notice]
    await alice.resume(bob.name)
    assert (await waiting).id == later.id
    assert (await held.outcome()).state == "orphaned"


async def test_a_pause_reports_whom_it_has_really_stopped(alice, bob):
    async with bob.connect("gone"):
        pass
    async with bob.connect("busy") as busy, bob.connect("careful") as careful:
        await alice.pause(bob.name)
        await eventually(lambda: careful.pauses)
        checkpoint = asyncio.create_task(careful.checkpoint())
        expected = {f"{bob.name}/gone": "unreachable", busy.name: "unenforceable", careful.name: "stopped"}

        async def reported():
            return (await alice.pause(bob.name)).agents == expected

        await eventually(reported)
        assert not checkpoint.done()
        await alice.resume(bob.name)
        await checkpoint


async def test_an_owner_whose_completion_was_refused_is_still_told_when_it_cannot_renew(own_squad):
    async with own_squad.alice.connect("coder") as coder:
        handoff = await coder.offer("Work", evidence=["commit"], lease=3)
        with pytest.raises(Refused, match="lease_unconfirmed"):
            async with asyncio.timeout(PATIENCE), await coder.claim(handoff.id) as claim:
                with pytest.raises(Refused, match="missing_evidence"):
                    await claim.complete()
                own_squad.down()
                await asyncio.Event().wait()


async def test_cancelling_interrupts_an_owner_across_a_link_that_is_newer_than_its_first_claim(own_squad, tmp_path):
    with Squad(tmp_path / "beta", "beta") as beta:
        async with own_squad.alice.connect() as alice, beta.alice.connect("coder") as coder:
            await coder.claims()
            await link(own_squad, beta)
            await share(beta, own_squad, coder.name)
            await share(own_squad, beta, "batch:open")
            await eventually(lambda: "acme" in coder.squad.links and coder.squad.links["acme"].theirs.shares)
            handoff = await alice.offer("Work", batch="open", lease=3600)
            claim = await coder.claim(handoff.id)
            await alice.cancel(handoff.id)
            assert (await eventually(lambda: claim.loss)).code == "stale_fence"


async def test_a_copied_home_does_not_share_a_live_fence(planner, bob, tmp_path):
    async with bob.connect("coder") as coder:
        claim = await coder.claim((await planner.offer("Work", to=coder.name, evidence=["commit"])).id)
        await claim.add_evidence(f"commit:{'a' * 40}")
        held = await coder.reserve(resources=unique("db"))
        async with connect("coder", home=shutil.copytree(bob.home, tmp_path / "copy")) as twin:
            [adopted], [reservation] = await twin.claims(), await twin.held_reservations()
            assert adopted.fence > claim.fence and reservation.fence > held.fence
            await eventually(lambda: claim.loss and held.loss)
            with pytest.raises(Refused, match=r"\[stale_fence]"):
                await claim.checkpoint()
            assert await twin.claims() == [adopted]
            assert (await adopted.complete()).state == "done"


async def test_an_agent_that_asked_for_work_is_woken_and_a_reservation_ends_with_its_task(planner, bob):
    batch = unique("batch")
    async with bob.connect("coder") as coder:
        await coder.ask_for_work(batch)
        offered = await planner.offer("Work", batch=batch)
        notice = (await receive(coder))[0].notice
        assert (notice.event, notice.about) == ("wake", offered.id)
        assert await coder.still_offered([offered.id]) == {offered.id}
        claim = await coder.claim(batch=batch)
        async with await coder.reserve(resources=unique("db"), handoff=claim.id) as held:
            await claim.complete()
            assert not held.held
        assert await coder.still_offered([offered.id]) == set()


async def test_agents_that_have_gone_get_no_notices_and_are_not_in_a_pauses_report(alice, planner, bob):
    capability = unique("python")
    for number in range(30):
        async with bob.connect(f"run{number}", capabilities=[capability]):
            pass
    async with bob.connect("here", capabilities=[capability]) as here:
        offered = await planner.offer("Work", capability=capability)
        assert (await receive(here))[0].notice.about == offered.id
        assert len((await alice.pause(bob.name)).agents) <= 11
    async with bob.connect("run0") as first, bob.connect("run29") as last:
        assert (await receive(last))[0].notice.about == offered.id
        assert await unread(first) == []


async def test_a_batchs_pause_reports_owners_that_answer_for_it(alice, planner, bob):
    batch = unique("batch")
    async with bob.connect("worker") as worker, bob.connect("other") as other:
        worker.heartbeat.batch, worker.heartbeat.gate_is_ours = batch, False
        worker.heartbeat.set_gate("stopped")
        for agent in (worker, other):
            await agent.claim((await planner.offer("Work", batch=batch)).id)

        async def reported():
            return (await alice.pause(batch=batch)).agents == {worker.name: "stopped", other.name: "unenforceable"}

        await eventually(reported)
        await alice.pause(batch=batch, now=True)
        await eventually(lambda: worker.squad.pauses_on(worker.name, batch)[0].now)
        await alice.resume(batch=batch)


async def test_polling_in_a_pause_stores_nothing_and_is_named(own_squad):
    async with own_squad.alice.connect() as alice, own_squad.alice.connect("loop") as loop:
        await alice.pause("loop")
        records = (await alice.health()).ledger_records
        await asyncio.gather(*(loop.claim() for _ in range(300)), return_exceptions=True)
        assert (await alice.health()).ledger_records == records
        assert (await alice.who("loop"))[0].refused == "refused 300 times, last as paused"
    assert "Refused: alice/loop, 300 times" in own_squad.alice.run("status", "--full").stdout
