"""When each of this member's agents owned which handoff, from the ledger's history."""

from squadbus.bus.wire.history import Record
from squadbus.sdk.agent import Agent
from squadbus.supervisor.usage import Span


class Ownership:
    def __init__(self, member: str) -> None:
        self.spans: dict[str, list[Span]] = {}  # By the agent's own name. A thread copies them.
        self._prefix = f"{member}/"
        self._open: dict[str, tuple[str, Span]] = {}

    async def follow(self, agent: Agent, since: float) -> None:
        async for handoff in agent.handoffs(state="claimed"):
            if handoff.changed_at < since * 1000:
                self.change(handoff.id, handoff.owner, handoff.changed_at / 1000)
        async for record in agent.follow(kind="handoff", since=int(since * 1000), after=0):
            self.learn(record)

    def learn(self, record: Record) -> None:
        if isinstance(record.data, dict) and "owner" in record.data:
            self.change(record.about[0], record.data["owner"], record.data.get("changed_at", record.time) / 1000)

    def change(self, handoff: str, owner: str | None, at: float) -> None:
        if handoff in self._open:
            name, span = self._open.pop(handoff)
            spans = self.spans[name]
            index = next(index for index in reversed(range(len(spans))) if spans[index] is span)  # open work is recent
            spans[index] = Span(handoff, span.start, at)
        if owner and owner.startswith(self._prefix):
            name, span = self._open[handoff] = owner.removeprefix(self._prefix), Span(handoff, at)
            self.spans.setdefault(name, []).append(span)

    def keep_only(self, names: set[str], before: float) -> None:
        """Forget the finished work of agents that nobody watches, so that memory follows what is live."""
        for name in self.spans.keys() - names:
            self.spans[name] = [span for span in self.spans[name] if span.end is None or span.end > before]
            if not self.spans[name]:
                del self.spans[name]
