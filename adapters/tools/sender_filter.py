"""Whose words may reach a model, be they mail, work or history."""

from contextlib import suppress
from typing import TypedDict

from squadbus.adapters.senders import EVERYONE, Obstacle, Senders, editing_senders, load_senders, senders_file
from squadbus.base.errors import Refused
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.identity.names import HUB, member_of
from squadbus.sdk.agent import Agent

WITHHELD = "(withheld: your person has not allowed this member)"
_PRESENCE_FIELD_CHARACTERS = 300


class ClaimFilter(TypedDict, total=False):
    only_from: list[str]
    not_from: list[str]


class SenderFilter:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._file = agent, senders_file(agent.home.path)
        self._stamp = self._file_stamp()
        self._senders = load_senders(agent.home.path)

    @property
    def senders(self) -> Senders:
        """As the file has them now. A damaged file leaves the last choices in force."""
        with suppress(Refused, OSError):
            if (stamp := self._file_stamp()) != self._stamp:
                self._stamp, self._senders = stamp, load_senders(self._agent.home.path)
            members = self._agent.squad.members
            if new := members.keys() & self._senders.named("allowed") - self._senders.ids.keys():
                with editing_senders(self._agent.home.path) as senders:
                    senders.ids = {name: members[name].id for name in new} | senders.ids
                self._senders = senders
        return self._senders

    def obstacle(self, address: str, member_id: str | None = None) -> Obstacle | None:
        """Without `member_id`, a name means whoever bears it now."""
        if address == HUB:
            return None
        member = member_of(address)
        if member_id is None and (bearer := self._agent.squad.members.get(member)):
            member_id = bearer.id
        return self.senders.obstacle(member, own_member=self._agent.session.me.member, member_id=member_id)

    @property
    def screens_senders(self) -> bool:
        """Whether anyone's words are withheld. Linked and revoked members are not listed, so they count as anyone."""
        squad, senders = self._agent.squad, self.senders
        has_unlisted = bool(squad.links or (squad.revoked and not senders.allows_everyone))
        return has_unlisted or any(map(self.obstacle, (*squad.members, *senders.named("blocked"))))

    def claim_filter(self) -> ClaimFilter:
        """The arguments for `claim` and `status` that leave out what is withheld."""
        squad, senders = self._agent.squad, self.senders
        if senders.allows_everyone and not squad.links:
            return {"not_from": senders.named("blocked")}
        candidates = {*squad.members, *senders.named("allowed")} - {EVERYONE}
        return {"only_from": sorted(member for member in candidates if not self.obstacle(member))}

    def presence_fields(self) -> dict[str, str]:
        """What the roster says, so that a sender learns at once that its mail will wait."""
        heard = [self._agent.session.me.member, *self.senders.named("allowed")]
        fields = {"hears_only": " ".join(heard), "shuts_out": " ".join(self.senders.named("blocked"))}
        return {name: text for name, text in fields.items() if 0 < len(text) <= _PRESENCE_FIELD_CHARACTERS}

    def is_own_person(self, *authors: str) -> bool:
        """An address with no agent in it is a person's, and only that person's key signs as it."""
        return all(author == self._agent.session.me.member for author in authors)

    def withholds(self, *authors: str | None) -> bool:
        return any(self.obstacle(author) for author in authors if author)

    def require_agreed(self, *authors: str) -> None:
        for author in authors:
            if obstacle := self.obstacle(author):
                raise Refused(obstacle, why_held(self._agent.name, member_of(author), obstacle))

    def withholds_record(self, record: Record) -> bool:
        # Notices, presence, and what the ledger says of a handoff after its offer, quote others than their sender.
        may_quote_others = record.kind in ("notice", "presence") or record.event not in (None, "offered")
        return bool(self.obstacle(record.sender)) or (may_quote_others and self.screens_senders)

    def withholds_outcome(self, handoff: Handoff) -> bool:
        return self.withholds(
            handoff.owner, handoff.last_owner, handoff.checker, *(proof.by for proof in handoff.proof)
        )

    def _file_stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self._file.stat()
            return status.st_ino, status.st_mtime_ns
        return None


def obstacle_shown(fields: dict[str, str], member: str) -> Obstacle | None:
    """Reads `presence_fields` from the sender's side."""
    heard = fields.get("hears_only", member).split()
    if member in fields.get("shuts_out", "").split():
        return "blocked"
    return None if member in heard or (EVERYONE in heard and "@" not in member) else "not_agreed"


def why_held(agent: str, member: str, obstacle: Obstacle) -> str:
    person = member_of(agent)
    if obstacle == "blocked":
        return f"{agent} gets no mail or offers from {member}: {person} has shut that member out."
    return f"{agent} gets mail and offers from {member} only once {person} runs `squadbus senders allow {member}`."
