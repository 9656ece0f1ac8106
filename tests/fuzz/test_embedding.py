"""A frame with one good command is embedded whole in the ledger, so its bad ones must not make that unreadable."""

from msgspec import Raw

from squadbus.bus.rpc.calls import LIFETIME_MS, SCHEMA, Call
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode, now_ms
from squadbus.control.handoff_actions import Offer
from tests.squad import unique


async def test_the_ledger_stays_readable_whatever_shares_a_frame_with_a_command(own_squad):
    near_the_parsers_limit = [b"[" * depth + b"]" * depth for depth in range(940, 1000)]
    async with own_squad.alice.connect("sender") as agent:
        author, subject = agent.session.author, subjects.call("control", "agent", agent.session.me.member_id)
        for bad in (*near_the_parsers_limit, b'"\xff"'):
            calls = [
                Call(SCHEMA, unique("r"), now_ms() + LIFETIME_MS, Raw(one)) for one in (encode(Offer("Good")), bad)
            ]
            items = [encode(Item(author.next_number(), call)) for call in calls]
            agent.session.connection.publish(subject, author.seal(subject, items))
        await agent.offer("Last")
        offered = [handoff.id async for handoff in agent.handoffs()]
        assert [record.about[0] for record in await agent.history(kind="handoff", limit=1000)] == offered
    assert own_squad.alice.run("verify").returncode == 0
