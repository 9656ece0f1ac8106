"""What clients know of linked squads, and how a name or a handoff over there looks from here."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Model
from squadbus.identity.names import NAME_PATTERN, Address, resolve
from squadbus.identity.roots import squad_id

MAX_LINKS = 32
MAX_SHARES = 500
MAX_REVOCATIONS = 1000  # the latest that a listing carries
BATCH = "batch:"

# All that a linked squad's agents may ask of this squad's controller.
VISITORS_ACTIONS = frozenset(
    {
        "claim",
        "renew",
        "complete",
        "block",
        "release",
        "show",
        "count_claimable",
        "progress",
        "adopt",
        "add_evidence",
        "batch",
    }
)

_Name = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z")]
_Id = Annotated[str, Meta(pattern=r"\A[a-z2-7]{10}\Z")]
_Revoked = Annotated[str, Meta(pattern=r"\A[a-z2-7]{10}(/[a-z2-7]{16})?\Z")]
_Share = Annotated[str, Meta(pattern=rf"\A(#|{BATCH}|{NAME_PATTERN}/)?{NAME_PATTERN}\Z")]
_Shares = Annotated[tuple[_Share, ...], Meta(max_length=MAX_SHARES)]


class Listing(Model, frozen=True):
    """What one squad shows another, in its own words: no name in it has an `@`."""

    shares: _Shares = ()  # "alice", "alice/coder", "#builds", "batch:release"
    members: Annotated[dict[_Name, _Id], Meta(max_length=MAX_SHARES)] = {}  # the ids behind those names
    paused: _Shares = ()
    revoked: Annotated[tuple[_Revoked, ...], Meta(max_length=MAX_REVOCATIONS)] = ()

    @property
    def addresses(self) -> list[str]:
        return [share for share in self.shares if share.partition("/")[0] in self.members]


class Linked(Model, frozen=True):
    """A link that has ended stays, so that what came over it still verifies."""

    name: str
    root: str
    ended: bool = False
    ours: tuple[str, ...] = ()  # what we share
    theirs: Listing = Listing()

    @property
    def squad(self) -> str:
        return squad_id(self.root)

    def member_id(self, address: str) -> str | None:
        """For a full address such as `bob/coder@beta`, if it is shared with us."""
        local = address.partition("@")[0]
        id = self.theirs.members.get(local.partition("/")[0])
        return f"{id}@{self.squad}" if id is not None and local in self.theirs.shares else None

    def resolve(self, address: Address) -> str:
        shared = [share.partition("/") for share in self.theirs.addresses]
        people = {member for member, _, agent in shared if not agent}
        holders = [member for member, _, agent in shared if agent == address.name]
        try:
            return f"{resolve(address, asker='', members=people, holders=holders)}@{self.name}"
        except Refused as refusal:
            raise Refused(refusal.code, f"Among those that {self.name} shares: {refusal.message}") from None

    def require_shared(self, address: str) -> None:
        if address not in self.ours:
            raise Refused(
                "not_shared",
                f"{address} is not shared with {self.name}. An operator can run "
                f"`squadbus link share {self.name} {address}`.",
            )


def no_link(name: str) -> Refused:
    return Refused("unknown_recipient", f"This squad has no link to a squad called {name}.")


def revocations_from(squad: str, revoked: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Qualified as `Trust` qualifies signers, so that a linked squad can revoke only its own."""
    parts = ((id.partition("/"), at) for id, at in revoked)
    return {f"{member}@{squad}{slash}{key}": at for (member, slash, key), at in parts}
