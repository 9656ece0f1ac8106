"""Whose words may reach a model, be they mail, work or history."""

from collections.abc import Callable

from squadbus.adapters.senders import Obstacle, load_senders
from squadbus.base.errors import Refused
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.identity.names import HUB, member_of
from squadbus.sdk.agent import Agent

WITHHELD = "(withheld: your person has not agreed to this member's words)"


class SenderFilter:
    def __init__(self, agent: Agent, is_unprompted: Callable[[], bool]) -> None:
        self.senders = load_senders(agent.home.path)
        self._agent, self._is_unprompted = agent, is_unprompted

    def obstacle(self, address: str) -> Obstacle | None:
        own_member = self._agent.session.me.member
        member = own_member if address == HUB else member_of(address)
        return self.senders.obstacle(member, own_member=own_member, unprompted=self._is_unprompted())

    @property
    def is_choosy(self) -> bool:
        """Whether anyone's words are withheld. Linked and revoked members are not listed, so they count as anyone."""
        squad = self._agent.squad
        has_unlisted = self._is_unprompted() and bool(squad.links or squad.revoked)
        return has_unlisted or any(map(self.obstacle, (*squad.members, *self.senders.members)))

    def require_agreed(self, author: str) -> None:
        if obstacle := self.obstacle(author):
            raise Refused(obstacle, f"{why_held(self._agent.name, member_of(author), obstacle)} Tell your person.")

    def withholds_record(self, record: Record) -> bool:
        # The hub's notices, and what the ledger says of a handoff after its offer, quote others than their sender.
        may_quote_others = record.kind == "notice" or record.event not in (None, "offered")
        return bool(self.obstacle(record.sender)) or (may_quote_others and self.is_choosy)

    def withholds_outcome(self, handoff: Handoff) -> bool:
        authors = handoff.last_owner, handoff.checker, *(proof.by for proof in handoff.proof)
        return any(self.obstacle(author) for author in authors if author)


def why_held(agent: str, member: str, obstacle: Obstacle) -> str:
    person = member_of(agent)
    if obstacle == "blocked":
        return f"{agent} gets no mail or offers from {member}: {person} has shut that member out."
    return (
        f"{agent} counts as running without permission prompts, so mail and offers from {member} wait until {person} "
        f"runs `squadbus senders allow {member}`."
    )
