"""Linking this squad to another. All of it takes an operator."""

from msgspec.structs import astuple

from squadbus.base.errors import Refused
from squadbus.control import link_actions as actions
from squadbus.identity.invites import LINK_SUBJECT, LinkAnswer, LinkInvite, LinkRequest
from squadbus.identity.keys import SecretKey, fingerprint
from squadbus.identity.squad_name import name_of_squad
from squadbus.sdk.joining import ask_in_lobby
from squadbus.sdk.people import Governing, Invitation


class Linking(Governing):
    async def invite_squad(self, squad: str, *, hours: float = 24) -> Invitation:
        """A code with which that squad's operator can link to us. Its hub will connect to ours.

        For a squad that is linked, the code renews the link, which is down until then.
        """
        secret = SecretKey()
        invited = await self.do(actions.InviteSquad(squad, secret.public, hours))
        invite = await self._invite_for(secret, invited.expires)
        code = LinkInvite(*astuple(invite), squad=self.squad.name).code  # type: ignore[misc]
        return Invitation(code, invited.member, invited.expires, adds_device=False)

    async def accept_link(self, code: str) -> str:
        """Returns the other squad's name. If it is cut short, it can be repeated with the same code."""
        invite = LinkInvite.parse(code)
        root = invite.root
        ours = await self.do(actions.GetLinkKeys(invite.squad, root))
        request = LinkRequest.signed(invite.key, ours)
        answer = await ask_in_lobby(invite, LINK_SUBJECT, request, LinkAnswer)
        if answer.code:
            raise Refused(answer.code, answer.message)
        if name_of_squad(root, answer.handovers, answer.chain) != invite.squad:
            raise Refused("wrong_hub", f"That hub's squad is not called {invite.squad}. Ask for a new invite.")
        dial = actions.Dial(invite.address, invite.tls_pin, answer.login_jwt, fingerprint(invite.key.public))
        await self.do(actions.AcceptLink(invite.squad, root, dial))
        await self.session.directory.refresh()
        return invite.squad

    async def share(self, squad: str, name: str) -> tuple[str, ...]:
        """Shares a person, an agent, a `#channel` or `batch:NAME`, and returns all that is now shared."""
        return await self.do(actions.Share(squad, name))

    async def unshare(self, squad: str, name: str) -> tuple[str, ...]:
        return await self.do(actions.Unshare(squad, name))

    async def remove_link(self, squad: str) -> None:
        await self.do(actions.RemoveLink(squad))

    async def links(self) -> list[actions.LinkInfo]:
        return await self.do(actions.ListLinks())
