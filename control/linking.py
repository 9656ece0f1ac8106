"""Links and revoked devices as the ledger has them, and what a linked squad's agents may do here."""

from typing import Any, ClassVar, Literal

from squadbus.base.errors import Refused
from squadbus.bus.directory import SQUAD_SCOPE, scopes_of
from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.links import BATCH, MAX_REVOCATIONS, VISITORS_ACTIONS, Linked, Listing
from squadbus.control.core.state import State
from squadbus.control.link_actions import Dial
from squadbus.control.rows import Handoff, Member, Row
from squadbus.identity.certificates import Signer
from squadbus.identity.invites import DeviceKeys
from squadbus.identity.keys import fingerprint


class Link(Row, frozen=True):
    table: ClassVar[str] = "link"

    name: str
    id: str  # new each time the two squads link, but not when a link is renewed
    state: Literal["invited", "linked", "ended"]
    by: str
    since: int
    expires: int = 0  # of the invite
    root: str | None = None  # once set, the name is this squad's for ever
    wire: str | None = None  # if they connect to us: the latest invite's fingerprint, which names their account
    login: str | None = None  # theirs, once they have accepted that invite
    dial: Dial | None = None  # if we connect to them
    shares: dict[str, int] = {}  # what we share, and since when
    theirs: Listing = Listing()
    revoked: dict[str, int] = {}  # their revocations, and when we heard of each
    known: dict[str, str] = {}  # the latest id behind each name that they have shown us

    @property
    def key(self) -> str:
        return self.name

    @property
    def is_invited(self) -> bool:
        """To link for the first time, or to renew the link."""
        return self.state != "ended" and self.wire is not None and self.login is None

    @property
    def entry(self) -> Linked:
        assert self.root is not None
        return Linked(self.name, self.root, self.state != "linked", tuple(sorted(self.shares)), self.theirs)


class RevokedDevice(Row, frozen=True):
    table: ClassVar[str] = "revoked_device"

    id: str
    member_id: str
    keys: DeviceKeys
    at: int

    @property
    def key(self) -> str:
        return self.id


def live_link(state: State, name: str) -> Link | None:
    link = state.open(Link).get(name)
    return link if link is not None and link.state == "linked" else None


def revocations(state: State) -> dict[str, int]:
    """This squad's own. A key is revoked for one member only, since anybody can enrol another's public key."""
    members = {id: member.revoked_at for id, member in state.open(Member).items() if member.revoked_at is not None}
    return members | {
        f"{device.member_id}/{fingerprint(key)}": device.at
        for device in state.open(RevokedDevice).values()
        for key in (device.keys.device, device.keys.person)
    }


def listing_for(state: State, link: Link) -> Listing:
    shares = tuple(sorted(link.shares))
    owners = (share.partition("/")[0] for share in shares)
    members = {name: state.members[name].id for name in owners if name in state.members}
    paused = tuple(
        share
        for share in shares
        if share[0] != "#" and state.pauses_in((SQUAD_SCOPE, share) if share.startswith(BATCH) else scopes_of(share))
    )
    revoked = sorted((at, id) for id, at in revocations(state).items())[-MAX_REVOCATIONS:]
    return Listing(shares, members, paused, tuple(id for _, id in revoked))


def is_current_member(state: State, signer: Signer) -> bool:
    if "@" in signer.member:
        return live_link(state, signer.squad_name) is not None
    member = state.members.get(signer.member)
    return member is not None and member.id == signer.member_id


def check_visitor(state: State, actor: str, action: Action[Any]) -> None:
    """A linked squad's agent sees a handoff only if it is in a shared batch, or was put to it by name."""
    address, _, squad = actor.partition("@")
    link, tag = live_link(state, squad), action.__struct_config__.tag
    if link is None or tag not in VISITORS_ACTIONS:
        raise Refused("not_shared", "A linked squad may only see, claim and finish the work that is shared with it.")
    id, batch = getattr(action, "id", None), getattr(action, "batch", None)
    if id is not None:
        handoff = state.get(Handoff, id.strip().lower())
        named = handoff is not None and actor in (
            handoff.to,
            handoff.owner,
            handoff.last_owner,
            handoff.transfer_to,
            handoff.dispatched_to,
        )
        if not named and (handoff is None or f"{BATCH}{handoff.batch or ''}" not in link.shares):
            code = "stale_fence" if hasattr(action, "fence") else "unknown_handoff"
            raise Refused(code, f"No handoff {id} is shared with you.")
    elif f"{BATCH}{(batch or '').strip().lower()}" not in link.shares:
        raise Refused("not_shared", f"No batch {batch} is shared with {squad}. `squadbus link list` shows what is.")
    if tag == "claim" and address in link.theirs.paused:
        raise Refused("paused", "Your own squad has paused you. Wait until a person resumes you.")
