"""The roster, pauses and membership."""

import asyncio
import time

from squadbus.base.errors import best_effort
from squadbus.bus import directory
from squadbus.bus.directory import scopes_of
from squadbus.bus.wire.frames import Model
from squadbus.control import squad_actions as actions
from squadbus.control.admission_actions import GetLobbyPass
from squadbus.control.handoff_actions import ListHandoffs
from squadbus.identity.invites import Invite
from squadbus.identity.keys import SecretKey
from squadbus.presence.model import Presence, Stop, Who
from squadbus.sdk.client import Client

_REPORT_SECONDS = 1.0
_ASK_AGAIN_SECONDS = 0.05
_GLANCE_SECONDS = 1.0


class Paused(Model, frozen=True, omit_defaults=False):
    scope: str
    by: str
    reason: str
    agents: dict[str, Stop] | None  # how far each is really stopped; None if the hub could not say


class Invitation(Model, frozen=True, omit_defaults=False):
    code: str
    member: str
    expires: int
    adds_device: bool


class Governing(Client):
    async def who(
        self, name: str | None = None, *, capability: str | None = None, present: bool = False, batch: str | None = None
    ) -> list[Presence]:
        """`present` leaves out agents that are long gone and own no work. `batch` keeps only the owners of its work."""
        return [
            one async for one in self._every(Who(name, capability, present=present, batch=batch), lambda one: one.name)
        ]

    async def glance(self, address: str) -> Presence | None:
        """One recipient's presence, if the hub can say at once. Mail must not wait for the controller."""
        if not address.startswith("#"):
            with best_effort():
                async with asyncio.timeout(_GLANCE_SECONDS):
                    return (await self.do(Who(address, limit=1)))[0]
        return None

    async def pause(
        self,
        target: str | None = None,
        *,
        batch: str | None = None,
        reason: str = "",
        now: bool = False,
        request_id: str | None = None,
    ) -> Paused:
        """Pauses an agent, a member, a batch or the squad, and reports which agents that has really stopped.

        With `now`, a vendor's tool call that is in progress is suspended too.
        """
        pause = await self.do(actions.Pause(target, batch, reason, now), request_id=request_id)
        agents = None
        with best_effort():
            _, agents = await asyncio.gather(self.session.directory.refresh(), self._stops(pause.scope))
        return Paused(pause.scope, pause.by, pause.reason, agents)

    async def resume(
        self, target: str | None = None, *, batch: str | None = None, request_id: str | None = None
    ) -> actions.Resumed:
        resumed = await self.do(actions.Resume(target, batch), request_id=request_id)
        with best_effort():
            await self.session.directory.refresh()
        return resumed

    async def invite(self, name: str, *, hours: float = 24) -> Invitation:
        """A code that admits one device, once. Whoever holds it can join as `name`."""
        secret = SecretKey()
        invited = await self.do(actions.Invite(name, secret.public, hours))
        invite = await self._invite_for(secret, invited.expires)
        return Invitation(invite.code, invited.member, invited.expires, invited.adds_device)

    async def revoke(self, name: str, *, request_id: str | None = None) -> directory.Member:
        return await self.do(actions.Revoke(name), request_id=request_id)

    async def retire(self, agent: str, *, request_id: str | None = None) -> None:
        """Takes an agent off the roster. Its mail is kept, and it comes back when it next connects."""
        await self.do(actions.Retire(agent), request_id=request_id)

    async def grant(
        self, name: str, role: actions.Role, *, remove: bool = False, request_id: str | None = None
    ) -> directory.Member:
        return await self.do(actions.GrantRole(name, role, remove), request_id=request_id)

    async def health(self) -> actions.Health:
        return await self.do(actions.GetHealth())

    async def _invite_for(self, secret: SecretKey, expires: int) -> Invite:
        lobby = await self.do(GetLobbyPass(secret.public, secret.derive("login").public))
        root = self.home.profile.root
        return Invite(lobby.address, lobby.tls_pin, root, secret.seed, expires // 1000, lobby.lobby, lobby.signature)

    async def _stops(self, scope: str) -> dict[str, Stop]:
        kind, _, name = scope.partition(":")
        if "@" in name:  # it gets none of our work, but only its own squad can stop it
            return {one.name: "unenforceable" for one in await self.who(name)}
        deadline = time.monotonic() + _REPORT_SECONDS
        while True:
            roster = await (
                self.who(batch=name) if kind == "batch" else self.who(name or None, present=kind != "agent")
            )
            unheard = any(one.stop == "unreachable" and one.state != "offline" for one in roster)
            if not unheard or time.monotonic() > deadline:
                break
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
        if kind == "batch":
            # An owner that does not answer for the batch may have other work to go on with, so nothing has stopped it.
            answered = {one.name: one.stop for one in roster if one.stop and one.stop != "unreachable"}
            return {owner: answered.get(owner, "unenforceable") for owner in await self._owners(batch=name)}
        stops = {one.name: one.stop for one in roster if one.stop and scope in scopes_of(one.name)}
        if scope == directory.SQUAD_SCOPE and self.squad.links:  # only a visitor's own squad can stop it
            stops |= {owner: "unenforceable" for owner in await self._owners() if "@" in owner}
        return stops

    async def _owners(self, batch: str | None = None) -> list[str]:
        claimed = self._every(ListHandoffs(batch=batch, state="claimed"), lambda handoff: handoff.id)
        return [handoff.owner async for handoff in claimed if handoff.owner]
