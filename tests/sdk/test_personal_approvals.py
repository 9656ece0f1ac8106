"""Approvals that the asker's own person decides, on a real hub."""

import asyncio

import pytest

from squadbus import Refused
from tests.squad import eventually, receive, unique


async def refusal(call):
    with pytest.raises(Refused) as caught:
        await call
    return caught.value.code


async def test_only_the_askers_person_sees_and_decides_it(squad, bob):
    async with bob.connect("coder") as coder, bob.connect() as person, squad.alice.connect() as operator:
        seeking = asyncio.create_task(coder.seek_approval("curl -H 'Token: s3cret'", kind="permission"))
        id = (await receive(person))[0].notice.about
        assert id in [brief.id for brief in (await person.status()).decide]
        assert id not in [one.id for one in (*await operator.approvals(), *(await operator.status()).decide)]
        assert await refusal(operator.decision(id, 0)) == "unknown_approval"
        assert await refusal(operator.approve(id)) == await refusal(coder.approve(id)) == "not_decider"
        assert "for this run" in (await asyncio.to_thread(bob.run, "approval", "approve", id, "--for-run")).stdout
        answer = await seeking
        assert (answer.granted, answer.lasting, answer.state) == (True, True, "used")


async def test_a_denial_is_returned_and_a_cancelled_wait_withdraws(bob):
    async with bob.connect("coder") as coder, bob.connect() as person:

        async def pending():
            return [one for one in await person.approvals() if one.asker == coder.name]

        seeking = asyncio.create_task(coder.seek_approval(unique("rm -r build"), kind="permission"))
        await person.deny((await eventually(pending))[0].id, "Not that")
        assert ((await seeking).granted, (await seeking).reason) == (False, "Not that")
        seeking = asyncio.create_task(coder.seek_approval("Hear from eve", kind="sender"))
        [asked] = await eventually(pending)
        await coder.status()  # by now it has its answer, and waits for the decision
        seeking.cancel()
        assert (await person.decision(asked.id)).state == "withdrawn"


async def test_a_members_agents_share_one_question_about_a_sender(bob):
    async with bob.connect("one") as one, bob.connect("two") as two, bob.connect() as person:
        seeking = [asyncio.create_task(agent.seek_approval("Hear from eve", kind="sender")) for agent in (one, two)]
        await receive(person)
        await asyncio.gather(one.status(), two.status())
        [asked] = [found for found in await person.approvals() if found.kind == "sender"]
        await person.approve(asked.id)
        assert [answer.granted for answer in await asyncio.gather(*seeking)] == [True, True]


async def test_claim_filters_and_a_transfer_to_a_waiting_claim(planner, bob):
    batch = unique("filters")
    async with bob.connect("coder") as coder, bob.connect("tester") as tester:
        theirs, own = await planner.offer("Theirs", batch=batch), await coder.offer("Own", batch=batch)
        assert await coder.count_claimable(batch) == 2
        assert await coder.count_claimable(batch, not_from=["alice"]) == 1
        assert await coder.count_claimable(batch, addressed=True) == 0
        assert await refusal(coder.claim(theirs.id, only_from=[bob.name])) == "filtered_out"
        assert [await coder.count_claimable(id=own.id, mine=mine) for mine in (False, True)] == [1, 0]
        claim = await coder.claim(batch=batch, only_from=[bob.name])
        waiting = asyncio.create_task(tester.claim(batch=batch, only_from=[bob.name], wait=60))
        await tester.status()
        await claim.transfer("tester")
        assert (await waiting).id == claim.id == own.id
