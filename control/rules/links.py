"""Making, sharing over and ending links. Each needs an operator; a linked squad changes only its own listing."""

from collections.abc import Callable

from msgspec.structs import asdict, replace

from squadbus.bus.links import BATCH, MAX_LINKS, MAX_REVOCATIONS, MAX_SHARES, Listing
from squadbus.control.link_actions import (
    AcceptLink,
    AdmitSquad,
    FollowLink,
    Hear,
    InviteSquad,
    RemoveLink,
    Share,
    Unshare,
)
from squadbus.control.linking import Link, live_link, name_of_squad
from squadbus.control.rows import Handoff
from squadbus.control.rules.claims import orphan
from squadbus.control.squad_actions import Invited
from squadbus.control.turn import Turn, command, outside_input
from squadbus.identity.addresses import reachable_address
from squadbus.identity.errors import Refused
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import channel_name, clean_name
from squadbus.identity.roots import extends, squad_id

HOUR_MS = 3_600_000


def check_may_link(turn: Turn, typed: str, root: str | None) -> str:
    """For inviting, or with its `root` for accepting. Returns the squad's name.

    Addresses and handoff ids carry that, so it can never come to mean another squad.
    """
    turn.require_operator("link squads")
    name, links = clean_name(typed, "squad name"), turn.state.open(Link)
    if name == turn.state.squad:
        raise Refused("name_taken", f"This squad is called {name} too. Only squads of different names can link.")
    if (live := live_link(turn.state, name)) is not None and (live.dial is None) != (root is None):
        inviter = turn.state.squad if live.dial is None else name
        raise Refused(
            "already_linked",
            f"{name} is linked. To renew the link, {inviter} makes the invite. To link afresh, run "
            f"`squadbus link remove {name}` first.",
        )
    if sum(link.state != "ended" and link.name != name for link in links.values()) >= MAX_LINKS:
        raise Refused("too_many_links", f"A squad may have {MAX_LINKS} links. Remove one first.")
    if root is not None:
        _check_name_and_key(turn, name, root)
    return name


@command
def invite_squad(turn: Turn, action: InviteSquad) -> Invited:
    name, expires = check_may_link(turn, action.squad, None), turn.now + round(action.hours * HOUR_MS)
    wire = fingerprint(action.public)
    if (live := live_link(turn.state, name)) is not None:
        text = f"{name} is invited to renew the link"
        turn.change("link_invited", live, (), text, by=turn.actor, expires=expires, wire=wire, login=None)
    else:
        link = Link(name, wire, "invited", turn.actor, turn.now, expires, wire=wire)
        _put(turn, "link_invited", link, f"{name} is invited to link")
    return Invited(name, expires, adds_device=False)


@outside_input
def admit_squad(turn: Turn, action: AdmitSquad) -> str:
    request = action.request
    wire = fingerprint(request.invite)
    link = next((link for link in turn.state.open(Link).values() if link.wire == wire), None)
    if link is None or link.state == "ended" or not request.is_proven():
        raise Refused("bad_invite", "That hub does not know this invite, or it was withdrawn. Ask for a new one.")
    keys = request.keys
    if not link.is_invited:
        if (link.root, link.login) == (keys.root, keys.login):
            return link.id  # the same squad again: its first answer was lost
        raise Refused("invite_used", "That invite has been used. Ask for a new one.")
    if turn.now > link.expires:
        raise Refused("invite_expired", "That invite has expired. Ask for a new one.")
    if (name := name_of_squad(keys.root, keys.handovers, keys.chain)) != link.name:
        raise Refused("wrong_squad", f"That invite is for a squad called {link.name}, not {name}. Ask for a new one.")
    _check_name_and_key(turn, name, keys.root)
    turn.change("linked", link, [link.by], f"{name} is linked", state="linked", root=keys.root, login=keys.login)
    return link.id


@command
def accept_link(turn: Turn, action: AcceptLink) -> None:
    name, dial = check_may_link(turn, action.squad, action.root), action.dial
    dial = replace(dial, address=reachable_address(dial.address))
    if (live := live_link(turn.state, name)) is not None:
        turn.change("linked", live, (), f"the link to {name} is renewed", root=action.root, dial=dial)
    else:
        id = fingerprint(f"{name} {turn.now}")
        link = Link(name, id, "linked", turn.actor, turn.now, root=action.root, dial=dial)
        _put(turn, "linked", link, f"{name} is linked")


@command
def share(turn: Turn, action: Share) -> tuple[str, ...]:
    link, name = _linked(turn, action.squad, "share with another squad"), _share_name(turn, action.name)
    if name not in link.shares:
        if len(link.shares) >= MAX_SHARES:
            raise Refused("too_many_shares", f"A link may share {MAX_SHARES} names. Unshare some first.")
        text = f"{name} is shared with {link.name}"
        link = turn.change("shared", link, (), text, shares=link.shares | {name: turn.now})
    return link.entry.ours


@command
def unshare(turn: Turn, action: Unshare) -> tuple[str, ...]:
    link = _linked(turn, action.squad, "stop sharing")
    name = action.name if action.name in link.shares else _share_name(turn, action.name)
    if name not in link.shares:
        raise Refused("not_shared", f"{name} is not shared with {link.name}. `squadbus link list` shows what is.")
    return withdraw_shares(turn, link, name.__eq__).entry.ours


def withdraw_shares(turn: Turn, link: Link, unwanted: Callable[[str], bool]) -> Link:
    if not (names := sorted(filter(unwanted, link.shares))):
        return link
    shares = {name: since for name, since in link.shares.items() if name not in names}
    return turn.change("unshared", link, (), f"{', '.join(names)}: no longer shared with {link.name}", shares=shares)


@command
def remove_link(turn: Turn, action: RemoveLink) -> None:
    turn.require_operator("remove links")
    link = turn.state.open(Link).get(clean_name(action.squad, "squad name"))
    if link is None or link.state == "ended":
        raise _not_linked(action.squad)
    end_link(turn, link, f"the link to {link.name} was removed")


def withdraw_link_invites(turn: Turn, by: str | None = None) -> None:
    """Those that one member made, or all."""
    for _, link in sorted(turn.state.open(Link).items()):
        if link.is_invited and by in (None, link.by):
            why = f"the invite to {link.name} is withdrawn"
            if link.state == "linked":
                turn.change("withdrawn", link, (), why, expires=0)
            else:
                end_link(turn, link, why)


def end_link(turn: Turn, link: Link, why: str) -> None:
    if link.root is None:
        turn.remove("withdrawn", link, text=why)
        return
    turn.change("unlinked", link, [link.by], why, state="ended", shares={}, theirs=Listing())
    _orphan_claims(turn, link, lambda address: True, why)


@command
def follow_link(turn: Turn, action: FollowLink) -> None:
    link = _linked(turn, action.squad, "change a link's address")
    if link.dial is not None:
        dial = replace(link.dial, address=reachable_address(action.address), tls_pin=action.tls_pin)
        turn.change("link_moved", link, (), f"{link.name} is now at {dial.address}", dial=dial)


@outside_input
def hear(turn: Turn, action: Hear) -> None:
    link, listing = live_link(turn.state, action.squad), action.listing
    if link is None or link.id != action.id or listing == link.theirs:
        return
    if listing is None:
        end_link(turn, link, f"{link.name} removed the link")
        return
    heard = dict.fromkeys(listing.revoked, turn.now) | link.revoked
    revoked = dict(sorted(heard.items(), key=lambda entry: entry[::-1])[-MAX_REVOCATIONS:])
    turn.change("listed", link, (), f"{link.name} changed what it shows us", theirs=listing, revoked=revoked)
    before, after = link.entry, replace(link.entry, theirs=listing)

    def has_left(address: str) -> bool:
        return before.member_id(address) not in (None, after.member_id(address))

    _orphan_claims(turn, link, has_left, f"{link.name} no longer shares its owner")


def _orphan_claims(turn: Turn, link: Link, has_left: Callable[[str], bool], why: str) -> None:
    for owner in sorted(turn.state.owned.keys()):
        if owner.partition("@")[2] == link.name and has_left(owner):
            for handoff_id in list(turn.state.owned[owner]):
                orphan(turn, turn.state.open(Handoff)[handoff_id], why)


def _check_name_and_key(turn: Turn, name: str, root: str) -> None:
    for link in turn.state.open(Link).values():
        if link.root is None:
            continue
        if (link.name == name) != (squad_id(link.root) == squad_id(root)):
            raise Refused(
                "name_taken",
                f"{turn.state.squad} once linked to a {link.name} with another key, or under another name.",
            )
        if link.name == name and not extends(root, link.root):
            raise Refused("wrong_squad", f"{name} has since replaced those keys, and a link does not go back to them.")


def _put(turn: Turn, kind: str, link: Link, text: str) -> None:
    if (earlier := turn.state.open(Link).get(link.name)) is None:
        turn.create(kind, link, text=text)
    else:
        link = replace(link, root=link.root or earlier.root, revoked=earlier.revoked)
        turn.change(kind, earlier, (), text, **asdict(link))


def _linked(turn: Turn, typed: str, doing: str) -> Link:
    turn.require_operator(doing)
    if (link := live_link(turn.state, clean_name(typed, "squad name"))) is None:
        raise _not_linked(typed)
    return link


def _not_linked(name: str) -> Refused:
    return Refused("not_linked", f"No squad called {name} is linked. `squadbus link list` shows the links.")


def _share_name(turn: Turn, typed: str) -> str:
    typed = typed.strip().lower()
    if typed.startswith("#"):
        return f"#{channel_name(typed)}"
    if typed.startswith(BATCH):
        return BATCH + clean_name(typed.removeprefix(BATCH), "batch name")
    if "@" in (address := turn.resolve(typed)):
        raise Refused("invalid", f"{address} belongs to another squad, and only that squad can share it.")
    return address
