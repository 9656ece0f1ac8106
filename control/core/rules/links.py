"""Making, sharing over and ending links. Each needs an operator; a linked squad changes only its own listing."""

from collections.abc import Callable

from msgspec.structs import asdict, replace

from squadbus.base.errors import Refused
from squadbus.bus.wire.links import BATCH, MAX_LINKS, MAX_REVOCATIONS, MAX_SHARES, Listing
from squadbus.control.core.rules.claims import orphan
from squadbus.control.core.rules.departures import disown
from squadbus.control.core.transaction import Transaction, command, outside_input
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
from squadbus.control.linking import Link, live_link
from squadbus.control.rows import Departure, Handoff
from squadbus.control.squad_actions import Invited
from squadbus.identity.addresses import reachable_address
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import channel_name, clean_name
from squadbus.identity.roots import extends, squad_id
from squadbus.identity.squad_name import name_of_squad

HOUR_MS = 3_600_000


def check_may_link(txn: Transaction, typed: str, root: str | None) -> str:
    """For inviting, or with its `root` for accepting. Returns the squad's name.

    Addresses and handoff ids carry that, so it can never come to mean another squad.
    """
    txn.require_operator("link squads")
    name, links = clean_name(typed, "squad name"), txn.state.open(Link)
    if name == txn.state.squad:
        raise Refused("name_taken", f"This squad is called {name} too. Only squads of different names can link.")
    if (live := live_link(txn.state, name)) is not None and (live.dial is None) != (root is None):
        inviter = txn.state.squad if live.dial is None else name
        raise Refused(
            "already_linked",
            f"{name} is linked. To renew the link, {inviter} makes the invite. To link afresh, run "
            f"`squadbus link remove {name}` first.",
        )
    if sum(link.state != "ended" and link.name != name for link in links.values()) >= MAX_LINKS:
        raise Refused("too_many_links", f"A squad may have {MAX_LINKS} links. Remove one first.")
    if root is not None:
        _check_name_and_key(txn, name, root)
    return name


@command
def invite_squad(txn: Transaction, action: InviteSquad) -> Invited:
    name, expires = check_may_link(txn, action.squad, None), txn.now + round(action.hours * HOUR_MS)
    wire = fingerprint(action.public)
    if (live := live_link(txn.state, name)) is not None:
        text = f"{name} is invited to renew the link"
        txn.change("link_invited", live, (), text, by=txn.actor, expires=expires, wire=wire, login=None)
    else:
        link = Link(name, wire, "invited", txn.actor, txn.now, expires, wire=wire)
        _put(txn, "link_invited", link, f"{name} is invited to link")
    return Invited(name, expires, adds_device=False)


@outside_input
def admit_squad(txn: Transaction, action: AdmitSquad) -> str:
    request = action.request
    wire = fingerprint(request.invite)
    link = next((link for link in txn.state.open(Link).values() if link.wire == wire), None)
    if link is None or link.state == "ended" or not request.is_proven():
        raise Refused("bad_invite", "That hub does not know this invite, or it was withdrawn. Ask for a new one.")
    keys = request.keys
    if not link.is_invited:
        if (link.root, link.login) == (keys.root, keys.login):
            return link.id  # the same squad again: its first answer was lost
        raise Refused("invite_used", "That invite has been used. Ask for a new one.")
    if txn.now > link.expires:
        raise Refused("invite_expired", "That invite has expired. Ask for a new one.")
    if (name := name_of_squad(keys.root, keys.handovers, keys.chain)) != link.name:
        raise Refused("wrong_squad", f"That invite is for a squad called {link.name}, not {name}. Ask for a new one.")
    _check_name_and_key(txn, name, keys.root)
    txn.change("linked", link, [link.by], f"{name} is linked", state="linked", root=keys.root, login=keys.login)
    return link.id


@command
def accept_link(txn: Transaction, action: AcceptLink) -> None:
    name, dial = check_may_link(txn, action.squad, action.root), action.dial
    dial = replace(dial, address=reachable_address(dial.address))
    if (live := live_link(txn.state, name)) is not None:
        txn.change("linked", live, (), f"the link to {name} is renewed", root=action.root, dial=dial)
    else:
        id = fingerprint(f"{name} {txn.now}")
        link = Link(name, id, "linked", txn.actor, txn.now, root=action.root, dial=dial)
        _put(txn, "linked", link, f"{name} is linked")


@command
def share(txn: Transaction, action: Share) -> tuple[str, ...]:
    link, name = _linked(txn, action.squad, "share with another squad"), _share_name(txn, action.name)
    if name not in link.shares:
        if len(link.shares) >= MAX_SHARES:
            raise Refused("too_many_shares", f"A link may share {MAX_SHARES} names. Unshare some first.")
        text = f"{name} is shared with {link.name}"
        link = txn.change("shared", link, (), text, shares=link.shares | {name: txn.now})
    return link.entry.ours


@command
def unshare(txn: Transaction, action: Unshare) -> tuple[str, ...]:
    link = _linked(txn, action.squad, "stop sharing")
    name = action.name if action.name in link.shares else _share_name(txn, action.name)
    if name not in link.shares:
        raise Refused("not_shared", f"{name} is not shared with {link.name}. `squadbus link list` shows what is.")
    return withdraw_shares(txn, link, name.__eq__).entry.ours


def withdraw_shares(txn: Transaction, link: Link, unwanted: Callable[[str], bool]) -> Link:
    if not (names := sorted(filter(unwanted, link.shares))):
        return link
    shares = {name: since for name, since in link.shares.items() if name not in names}
    return txn.change("unshared", link, (), f"{', '.join(names)}: no longer shared with {link.name}", shares=shares)


@command
def remove_link(txn: Transaction, action: RemoveLink) -> None:
    txn.require_operator("remove links")
    link = txn.state.open(Link).get(clean_name(action.squad, "squad name"))
    if link is None or link.state == "ended":
        raise _not_linked(action.squad)
    end_link(txn, link, f"the link to {link.name} was removed")


def withdraw_link_invites(txn: Transaction, by: str | None = None) -> None:
    """Those that one member made, or all."""
    for _, link in sorted(txn.state.open(Link).items()):
        if link.is_invited and by in (None, link.by):
            why = f"the invite to {link.name} is withdrawn"
            if link.state == "linked":
                txn.change("withdrawn", link, (), why, expires=0)
            else:
                end_link(txn, link, why)


def end_link(txn: Transaction, link: Link, why: str) -> None:
    if link.root is None:
        txn.remove("withdrawn", link, text=why)
        return
    txn.change("unlinked", link, [link.by], why, state="ended", shares={}, theirs=Listing())
    _orphan_claims(txn, link, lambda address: True, why)


@command
def follow_link(txn: Transaction, action: FollowLink) -> None:
    link = _linked(txn, action.squad, "change a link's address")
    if link.dial is not None:
        dial = replace(link.dial, address=reachable_address(action.address), tls_pin=action.tls_pin)
        txn.change("link_moved", link, (), f"{link.name} is now at {dial.address}", dial=dial)


@outside_input
def hear(txn: Transaction, action: Hear) -> None:
    link, listing = live_link(txn.state, action.squad), action.listing
    if link is None or link.id != action.id or listing == link.theirs:
        return
    if listing is None:
        end_link(txn, link, f"{link.name} removed the link")
        return
    heard = dict.fromkeys(listing.revoked, txn.now) | link.revoked
    revoked = dict(sorted(heard.items(), key=lambda entry: entry[::-1])[-MAX_REVOCATIONS:])
    txn.change("listed", link, (), f"{link.name} changed what it shows us", theirs=listing, revoked=revoked)
    before, after = link.entry, replace(link.entry, theirs=listing)

    def has_left(address: str) -> bool:
        return before.member_id(address) not in (None, after.member_id(address))

    _orphan_claims(txn, link, has_left, f"{link.name} no longer shares its owner")
    if txn.rules > 1:
        _disown_replaced(txn, link, listing)


def _disown_replaced(txn: Transaction, link: Link, listing: Listing) -> None:
    """Those whom their squad has revoked, or whose name it now shows for another member."""
    known, revoked = link.known | link.theirs.members, set(listing.revoked)
    gone = sorted(name for name, id in known.items() if id in revoked or listing.members.get(name, id) != id)
    for name in gone:
        disown(txn, Departure(f"{name}@{link.name}", known.pop(name), txn.now))
    # The other squad chooses these names, so only so many are remembered.
    known = dict(
        [*((name, id) for name, id in known.items() if name not in listing.members), *listing.members.items()][
            -4 * MAX_SHARES :
        ]
    )
    if known != link.known:
        txn.change("remembered", txn.state.open(Link)[link.name], known=known)


def _orphan_claims(txn: Transaction, link: Link, has_left: Callable[[str], bool], why: str) -> None:
    for owner in sorted(txn.state.owned.keys()):
        if owner.partition("@")[2] == link.name and has_left(owner):
            for handoff_id in list(txn.state.owned[owner]):
                orphan(txn, txn.state.open(Handoff)[handoff_id], why)


def _check_name_and_key(txn: Transaction, name: str, root: str) -> None:
    for link in txn.state.open(Link).values():
        if link.root is None:
            continue
        if (link.name == name) != (squad_id(link.root) == squad_id(root)):
            raise Refused(
                "name_taken",
                f"{txn.state.squad} once linked to a {link.name} with another key, or under another name.",
            )
        if link.name == name and not extends(root, link.root):
            raise Refused("wrong_squad", f"{name} has since replaced those keys, and a link does not go back to them.")


def _put(txn: Transaction, kind: str, link: Link, text: str) -> None:
    if (earlier := txn.state.open(Link).get(link.name)) is None:
        txn.create(kind, link, text=text)
    else:
        link = replace(link, root=link.root or earlier.root, revoked=earlier.revoked, known=earlier.known)
        txn.change(kind, earlier, (), text, **asdict(link))


def _linked(txn: Transaction, typed: str, doing: str) -> Link:
    txn.require_operator(doing)
    if (link := live_link(txn.state, clean_name(typed, "squad name"))) is None:
        raise _not_linked(typed)
    return link


def _not_linked(name: str) -> Refused:
    return Refused("not_linked", f"No squad called {name} is linked. `squadbus link list` shows the links.")


def _share_name(txn: Transaction, typed: str) -> str:
    typed = typed.strip().lower()
    if typed.startswith("#"):
        return f"#{channel_name(typed)}"
    if typed.startswith(BATCH):
        return BATCH + clean_name(typed.removeprefix(BATCH), "batch name")
    if "@" in (address := txn.resolve(typed)):
        raise Refused("invalid", f"{address} belongs to another squad, and only that squad can share it.")
    return address
