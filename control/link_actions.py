"""What can be done with links between squads."""

from typing import Annotated, Literal

from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Label, Line, Model
from squadbus.bus.wire.links import Listing
from squadbus.control.squad_actions import Invited
from squadbus.identity.invites import LinkRequest, PublicKey, SquadKeys
from squadbus.identity.roots import Root

SquadName = Annotated[Label, Meta(description="The other squad's name")]
Shared = Annotated[Label, Meta(description="A person, an agent, a #channel or batch:NAME")]


class Dial(Model, frozen=True):
    """How to reach the other hub. None of it is secret: the login is of no use without our key."""

    address: Line
    tls_pin: Line | None
    login_jwt: Annotated[str, Meta(max_length=4000)]
    wire: Annotated[str, Meta(pattern=r"\A[a-z2-7]{16}\Z")]  # names the two subjects that the link runs on


class LinkInfo(Model, frozen=True, omit_defaults=False):
    squad: str
    state: Literal["invited", "up", "down", "refused", "incompatible", "ended"]
    fingerprint: str | None  # of its root key
    dials: str | None  # the address that we connect to; None if it connects to us
    we_share: tuple[str, ...]
    they_share: tuple[str, ...]
    mail_waiting_since: int | None
    upgrade: Literal["here", "there"] | None = None  # which hub must be upgraded, while it is incompatible


class InviteSquad(Action[Invited], frozen=True, tag="link_invite"):
    """Let the squad of this name link to ours, once; or renew its link, which is down until it accepts."""

    squad: SquadName
    public: PublicKey
    hours: Annotated[float, Meta(gt=0, le=720)] = 24


class GetLinkKeys(Action[SquadKeys], frozen=True, tag="link_keys"):
    """Get what this hub shows another when it accepts a link; or learn why it could not accept."""

    squad: SquadName
    root: Root


class AcceptLink(Action[None], frozen=True, tag="link_accept"):
    """Link to a squad whose invite has been redeemed, or renew that link."""

    squad: SquadName
    root: Root
    dial: Dial


class Share(Action[tuple[str, ...]], frozen=True, tag="link_share"):
    """Show a linked squad a person, an agent, a #channel or batch:NAME. Nothing else crosses the link."""

    squad: SquadName
    name: Shared


class Unshare(Action[tuple[str, ...]], frozen=True, tag="link_unshare"):
    """Stop sharing a person, an agent, a #channel or batch:NAME."""

    squad: SquadName
    name: Shared


class RemoveLink(Action[None], frozen=True, tag="link_remove"):
    """End a link at once, or withdraw its invite. What has crossed it still verifies."""

    squad: SquadName


class FollowLink(Action[None], frozen=True, tag="link_follow"):
    """Reach a linked squad's hub at its new address."""

    squad: SquadName
    address: Line
    tls_pin: Line | None


class ListLinks(Action[list[LinkInfo]], frozen=True, tag="links"):
    """List this squad's links."""


class AdmitSquad(Action[str], frozen=True, tag="admit_squad"):
    """An outside input: an invited squad has come to the lobby."""

    request: LinkRequest


class Hear(Action[None], frozen=True, tag="hear"):
    """An outside input: what a linked squad now shows us. Without a listing, it has ended the link."""

    squad: str
    id: str
    listing: Listing | None
