"""Who is in the squad: invites, roles, revocation and the list of agents."""

from msgspec.structs import astuple

from squadbus.base.errors import Refused
from squadbus.bus import directory
from squadbus.control.admission_actions import Device, ListDevices, RevokeDevice, device_id
from squadbus.control.core.rules.claims import orphan
from squadbus.control.core.rules.departures import disown_revoked
from squadbus.control.core.rules.expiry import after_revoke, after_start
from squadbus.control.core.rules.links import HOUR_MS, withdraw_link_invites, withdraw_shares
from squadbus.control.core.rules.pauses import claims_in
from squadbus.control.core.rules.policy import require_room_to_grow
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, outside_input, question
from squadbus.control.inputs import Admit, Found, Start
from squadbus.control.linking import Link, RevokedDevice
from squadbus.control.rows import Agent, Invitation, Member, Standby
from squadbus.control.squad_actions import GrantRole, Invite, Invited, Register, Retire, Revoke
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import clean_name, member_name, member_of

MAX_AGENTS_PER_MEMBER = 10_000


@outside_input
def start(txn: Transaction, action: Start) -> None:
    after_start(txn)
    disown_revoked(txn, txn.state.members)


@outside_input
def found(txn: Transaction, action: Found) -> Member:
    member = Member(action.name, fingerprint(action.keys.device, 10), ("operator",))
    txn.create("founded", member, text=f"{member.name} founded {txn.state.squad}")
    txn.create("used", Invitation(action.keys.device, member.name, member.name, txn.now, member.id, action.keys))
    return member


@command
def invite(txn: Transaction, action: Invite) -> Invited:
    name = member_name(action.name)
    if name != txn.actor:
        txn.require_operator("invite others")
    if txn.state.get(Invitation, action.public) is not None:
        raise Refused("invalid", "That key has been invited before. Make a new one.")
    existing = txn.state.members.get(name)
    expires = txn.now + round(action.hours * HOUR_MS)
    invitation = Invitation(action.public, name, txn.actor, expires, existing.id if existing else None)
    txn.create("invited", invitation, text=f"{name} is invited" + (" to add a device" if existing else ""))
    return Invited(name, expires, adds_device=existing is not None)


@outside_input
def admit(txn: Transaction, action: Admit) -> Member:
    request, members = action.request, txn.state.members
    invitation = txn.state.get(Invitation, request.invite)
    if invitation is None or not request.is_proven():
        raise Refused("bad_invite", "This hub does not know that invite, or it was withdrawn. Ask for a new one.")
    member = members.get(invitation.member)
    if invitation.device is not None:
        if invitation.device == request.keys and member is not None and member.id == invitation.member_id:
            return member  # the same device again: its first answer was lost
        raise Refused("invite_used", "That invite has been used. Ask for a new one.")
    if txn.now > invitation.expires:
        raise Refused("invite_expired", "That invite has expired. Ask for a new one.")
    if member is not None and any(
        one.member_id == member.id and one.device and set(astuple(one.device)) & set(astuple(request.keys))
        for one in txn.state.open(Invitation).values()
    ):
        raise Refused("keys_reused", "These keys have joined before. Set SQUADBUS_HOME to a new folder.")
    if member is None:
        member = Member(invitation.member, fingerprint(invitation.public, 10))
        if txn.state.get(Member, member.id) is not None:
            raise Refused("bad_invite", "That invite's id is taken. Ask for a new one.")
        disown_revoked(txn, [member.name])
        txn.create("joined", member, text=f"{member.name} joined")
    elif invitation.member_id != member.id:
        # Two people invited under one name must not become one member unawares.
        raise Refused("name_taken", f"{member.name} joined after this invite was made. Ask for a new one.")
    text = f"{member.name} added a device" if invitation.member_id else ""
    txn.change("used", invitation, [member.name if text else None], text, member_id=member.id, device=request.keys)
    return member


@command
def grant(txn: Transaction, action: GrantRole) -> directory.Member:
    txn.require_operator("grant roles")
    member = _member(txn, action.name)
    roles = set(member.roles) - {action.role} if action.remove else {*member.roles, action.role}
    text = f"{member.name} is {'no longer' if action.remove else 'now'} {action.role}"
    member = txn.change("granted", member, (), text, roles=tuple(sorted(roles)))
    _require_an_operator_left(txn)
    if action.remove and action.role == "operator":
        _withdraw_invitations(txn, member, keep_own=True)
    return member.entry


@command
def revoke(txn: Transaction, action: Revoke) -> directory.Member:
    txn.require_operator("revoke members")
    member = _member(txn, action.name)
    member = txn.change("revoked", member, (), f"{member.name} is revoked", revoked_at=txn.now, roles=())
    _require_an_operator_left(txn)
    for handoff in claims_in(txn.state, f"member:{member.name}"):
        orphan(txn, handoff, f"{member.name} was revoked")
    after_revoke(txn, member.name)
    for address, agent in sorted(txn.state.open(Agent).items()):
        if member_of(address) == member.name:
            txn.remove("retired", agent)
    _withdraw_invitations(txn, member, keep_own=False)
    for _, link in sorted(txn.state.open(Link).items()):
        withdraw_shares(txn, link, lambda name: member_of(name) == member.name)
    disown_revoked(txn, [member.name])
    return member.entry


@question
def list_devices(txn: Transaction, action: ListDevices) -> list[Device]:
    devices = (
        _device(txn, used)
        for used in enrolled_devices(txn.state).values()
        if txn.is_operator or used.member == txn.member
    )
    return sorted(devices, key=lambda device: (device.member, device.id))


@command
def revoke_device(txn: Transaction, action: RevokeDevice) -> Device:
    enrolled, revoked = enrolled_devices(txn.state), txn.state.open(RevokedDevice)
    id = action.id.strip().lower()
    if (used := enrolled.get(id)) is None or used.device is None:
        raise Refused("unknown_device", f"No device has the id {action.id}. `squadbus keys list` shows them.")
    if used.member != txn.actor:
        txn.require_operator("revoke another member's device")
    elif all(other == id or other in revoked for other, one in enrolled.items() if one.member == used.member):
        raise Refused("last_device", "That is your last device. `squadbus keys rotate` replaces its keys.")
    if id not in revoked:
        member = txn.state.members[used.member]
        text = f"{member.name}'s device {id} is revoked"
        txn.create("device_revoked", RevokedDevice(id, member.id, used.device, txn.now), [member.name], text)
        _withdraw_invitations(txn, member, keep_own=False)
    return _device(txn, used)


def enrolled_devices(state: State) -> dict[str, Invitation]:
    """The devices of current members, by id."""
    ids = {member.id for member in state.members.values()}
    used = (one for one in state.open(Invitation).values() if one.member_id in ids)
    return {device_id(one.member_id or "", one.device.device): one for one in used if one.device is not None}


def _device(txn: Transaction, used: Invitation) -> Device:
    assert used.device is not None and used.member_id is not None
    id = device_id(used.member_id, used.device.device)
    revoked = txn.state.open(RevokedDevice).get(id)
    return Device(id, used.member, used.by, revoked.at if revoked else None)


@command
def register(txn: Transaction, action: Register) -> None:
    if txn.is_person:
        raise Refused("invalid", "Only an agent can register. Give it a name with --as.")
    capabilities = tuple(sorted({clean_name(name, "capability") for name in action.capabilities or ()}))
    agent = txn.state.open(Agent).get(txn.actor)
    if agent is None:
        if txn.state.agent_counts[txn.member] >= MAX_AGENTS_PER_MEMBER:
            raise Refused("too_many_agents", f"A member may have {MAX_AGENTS_PER_MEMBER:,} agents. Retire some.")
        require_room_to_grow(txn)
        txn.create("registered", Agent(txn.actor, capabilities), text=f"{txn.actor} registered")
    elif action.capabilities is not None and capabilities != agent.capabilities:
        txn.change("capabilities", agent, (), f"{txn.actor} can: {', '.join(capabilities)}", capabilities=capabilities)


@command
def retire(txn: Transaction, action: Retire) -> None:
    address = txn.resolve(action.agent)
    if member_of(address) != txn.member:
        txn.require_operator("retire another member's agent")
    if (agent := txn.state.open(Agent).get(address)) is None:
        raise Refused("invalid", f"{address} is a member, not an agent. `squadbus revoke` removes a member.")
    txn.remove("retired", agent, text=f"{address} retired")
    for key in list(txn.state.standbys[address]):
        txn.remove("stood_down", txn.state.open(Standby)[key])


def _member(txn: Transaction, typed: str) -> Member:
    if (member := txn.state.members.get(member_name(typed))) is None:
        raise Refused("unknown_member", f"No member is called {typed}. `squadbus status --full` lists them.")
    return member


def _require_an_operator_left(txn: Transaction) -> None:
    if not txn.state.operators:
        raise Refused("last_operator", "That would leave the squad with no operator. Grant the role to another first.")


def _withdraw_invitations(txn: Transaction, member: Member, keep_own: bool) -> None:
    """An unused invite is a way back in, so it ends with the right to make it."""
    for _, invitation in sorted(txn.state.open(Invitation).items()):
        own = invitation.member == member.name
        if invitation.device is None and (not keep_own if own else invitation.by == member.name):
            txn.remove("withdrawn", invitation)
    withdraw_link_invites(txn, member.name)
