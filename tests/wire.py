"""A member that writes its own frames, as a faulty or hostile client would."""

from contextlib import asynccontextmanager

import msgspec

from squadbus.bus.nats import streams
from squadbus.bus.rpc.calls import LIFETIME_MS, REPLY_FRAME, SCHEMA, Call
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode, now_ms
from tests.squad import PATIENCE, eventually


class Raw:
    def __init__(self, agent):
        self.agent = agent
        self.me, self.author, self.connection = agent.session.me, agent.session.author, agent.session.connection
        self.calls = subjects.call("control", self.me.role, self.me.member_id)
        self.replies = []
        self.connection.subscribe(subjects.reply(self.me.member_id, self.author.session), self._on_reply)

    def _on_reply(self, received):
        self.replies += [item.body for item in REPLY_FRAME.decode(received.data[90:-1]).items]

    def inbox_of(self, agent):
        return subjects.mail(agent.session.me.member_id, agent.session.me.agent, self.me.member_id)

    async def store(self, subject, wire, headers=None):
        answer = await self.connection.request(subject, wire, headers, timeout=PATIENCE)
        return msgspec.json.decode(answer.data)["seq"]

    def call_item(self, action, **fields):
        n = self.author.next_number()
        fields = {"schema": SCHEMA, "request": f"raw{n}", "expires": now_ms() + 5 * LIFETIME_MS} | fields
        return encode(Item(n, Call(action=msgspec.Raw(encode(action)), **fields)))

    def call_frame(self, action, **fields):
        return self.author.seal(self.calls, [self.call_item(action, **fields)])

    async def call(self, wire):
        """Sends a call's frame, and returns the hub's reply."""
        self.replies.clear()
        await self.store(self.calls, wire)
        return (await eventually(lambda: self.replies))[0]


@asynccontextmanager
async def raw(member, agent="mallory"):
    async with member.connect(agent, presence=False) as connected:
        yield Raw(connected)


async def stream_state(hub, name):
    return (await streams.manage(hub, f"STREAM.INFO.{name}", timeout=PATIENCE))["state"]
