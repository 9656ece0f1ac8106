"""Lets members in and out: their NATS accounts, their inboxes, and the lobby where an invite is redeemed."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import Background
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.nats.requests import respond
from squadbus.bus.nats.throttle import subscribe_throttled
from squadbus.bus.wire.frames import Trust
from squadbus.control.admission_actions import GetLobbyPass, LobbyPass
from squadbus.control.core.rules.budgets import budgets_of, may_store
from squadbus.control.core.rules.members import enrolled_devices
from squadbus.control.core.state import State
from squadbus.control.inputs import Admit
from squadbus.control.link_actions import AdmitSquad
from squadbus.control.linking import Link, RevokedDevice
from squadbus.control.rows import Invitation, Member
from squadbus.control.service.controller import Controller
from squadbus.hub.folder import HubFolder
from squadbus.hub.setup.accounts import account_and_edition
from squadbus.hub.setup.stream_layout import ensure_streams, inbox_stream, lacks_nodes, nodes_missing
from squadbus.identity.invites import (
    JOIN_SUBJECT,
    LINK_SUBJECT,
    RENEW_SUBJECT,
    DeviceKeys,
    JoinAnswer,
    JoinRequest,
    LinkAnswer,
    LinkRequest,
)
from squadbus.identity.keys import fingerprint, from_text

_JOINS_PER_SECOND = 50
_PUSH = "$SYS.REQ.CLAIMS.UPDATE"
_PUSH_AGAIN_SECONDS = (0.1, 1, 10)

Asked = TypeVar("Asked")


class _Client(msgspec.Struct):
    acc: str = ""
    name: str = ""


class _Disconnect(msgspec.Struct):
    client: _Client


class Admission:
    def __init__(self, folder: HubFolder, hub: Connection, system: Connection) -> None:
        self._folder, self._hub, self._system = folder, hub, system
        self._settled: dict[str, frozenset[str] | None] = {}  # account -> its revoked logins; None once it is closed
        self._stopped: set[str] = set()  # the members that may store no more
        self._member_ids: dict[str, str] = {}  # by the account's public key
        self._pushed: dict[str, tuple[int, str]] = {}  # likewise: the latest edition, and its JWT
        self._background = Background()
        system.subscribe(_PUSH, self._undo_stale_push)

    async def close(self) -> None:
        await self._background.close()

    async def reconcile(self, state: State) -> None:
        members, accounts = state.open(Member), self._folder.accounts
        wanted: dict[str, frozenset[str] | None] = dict.fromkeys(self._settled) | dict.fromkeys(members)
        wanted |= {member.id: frozenset() for member in state.members.values()}
        for device in state.open(RevokedDevice).values():
            if (logins := wanted[device.member_id]) is not None:
                wanted[device.member_id] = logins | {device.keys.login}
        for link in state.open(Link).values():
            if link.wire is not None and link.login is not None:
                wanted[link.wire] = frozenset() if link.state == "linked" else None
        stopped = {id for id in members if not may_store(state, id)}
        changed = {
            id: logins
            for id, logins in wanted.items()
            if (id, logins) not in self._settled.items() or (id in stopped) != (id in self._stopped)
        }

        def jwt(id: str, logins: frozenset[str] | None) -> str:
            if logins is None:
                return accounts.closed_jwt(id)
            if id not in members:
                return accounts.link_jwt(id)
            return accounts.member_jwt(id, logins, id not in stopped, budgets_of(state).changes)

        if not self._pushed:  # servers that somebody else runs may have been configured by an earlier version
            await self._push_account(accounts.fixed_jwts()[accounts.public("hub")])
        self._member_ids |= {accounts.public(id): id for id in changed if id in members}
        await ensure_streams(self._hub, [inbox_stream(id) for id in changed if id in members])
        await asyncio.gather(*(self._push_account(jwt(id, logins)) for id, logins in changed.items()))
        self._settled, self._stopped = wanted, stopped

    def watch_sessions(self, ended: Callable[[str, str], None]) -> None:
        """The server knows at once when a process dies, long before its heartbeats are missed."""

        def on_disconnect(received: Received) -> None:
            client = msgspec.json.decode(received.data, type=_Disconnect).client
            if member_id := self._member_ids.get(client.acc):
                ended(member_id, client.name)

        self._system.subscribe("$SYS.ACCOUNT.*.DISCONNECT", on_disconnect)

    def open_lobby(self, controller: Controller, trust: Trust) -> None:
        def serve(subject: str, asked: type[Asked], decide: Callable[[Controller, Asked], Awaitable[object]]) -> None:
            def on_request(received: Received) -> None:
                self._background.start(respond(self._hub, received, asked, partial(decide, controller)))

            subscribe_throttled(self._hub, trust, subject, on_request, _JOINS_PER_SECOND)

        serve(JOIN_SUBJECT, JoinRequest, self._admit)
        serve(LINK_SUBJECT, LinkRequest, self._admit_squad)
        serve(RENEW_SUBJECT, DeviceKeys, self._renew)

    def lobby_pass(self, state: State, asker: str, action: GetLobbyPass) -> LobbyPass:
        invitation = state.get(Invitation, action.invitation)
        id = fingerprint(action.invitation)
        unused: list[Invitation | Link] = [invitation] if invitation and invitation.device is None else []
        unused += [link for link in state.open(Link).values() if link.wire == id and link.is_invited]
        if not unused or unused[0].by != asker:
            raise Refused("bad_invite", "You have no unused invite with that key.")
        settings = self._folder.settings
        lobby = self._folder.accounts.lobby_pass(action.login, unused[0].expires // 1000)
        return LobbyPass(settings.address, settings.tls_pin, *lobby)

    async def _push_account(self, jwt: str) -> None:
        account, edition = account_and_edition(jwt)
        self._pushed[account] = edition, jwt
        answer = msgspec.json.decode((await self._system.request(_PUSH, jwt.encode())).data)
        if "error" in answer:
            raise Unreachable("account_refused", f"nats-server refused a member's account: {answer['error']}")

    def _undo_stale_push(self, received: Received) -> None:
        """nats-server takes any edition, also from a deposed controller that thaws and would let the revoked in."""
        account, edition = account_and_edition(received.data.decode())
        if account in self._pushed and edition < self._pushed[account][0]:
            self._background.start(self._push_again(account))

    async def _push_again(self, account: str) -> None:
        """The server tells us of a push before it acts on it, so a push that we sent at once could overtake it."""
        for seconds in _PUSH_AGAIN_SECONDS:
            await asyncio.sleep(seconds)
            self._system.publish(_PUSH, self._pushed[account][1].encode())

    async def _renew(self, controller: Controller, keys: DeviceKeys) -> JoinAnswer:
        """It needs no proof: the answer is of use only to whoever has these keys' secret halves."""
        revoked = controller.state.open(RevokedDevice)
        for id, used in enrolled_devices(controller.state).items():
            if used.device == keys and used.member_id is not None and id not in revoked:
                return JoinAnswer(self._folder.welcome(used.member, used.member_id, keys))
        return JoinAnswer(code="revoked", message="This device is no longer in the squad. Ask for a new invite.")

    async def _admit(self, controller: Controller, request: JoinRequest) -> JoinAnswer:
        if not request.is_proven():
            return JoinAnswer(code="bad_invite", message="The request is not signed by its invite's key.")
        invitation = controller.state.get(Invitation, request.invite)
        if invitation and invitation.member not in controller.state.members and await lacks_nodes(self._system):
            # Once the member is in the ledger, no controller could serve until its inbox had been placed.
            return JoinAnswer(code=(refusal := nodes_missing()).code, message=refusal.message)
        receipt = await controller.give(Admit(request))
        if receipt.code is not None:
            return JoinAnswer(code=receipt.code, message=receipt.message)
        member = msgspec.json.decode(receipt.result, type=Member)
        return JoinAnswer(self._folder.welcome(member.name, member.id, request.keys))

    async def _admit_squad(self, controller: Controller, request: LinkRequest) -> LinkAnswer:
        if not request.is_proven():
            return LinkAnswer(code="bad_invite", message="The request is not signed by its invite's key.")
        receipt = await controller.give(AdmitSquad(request))
        if receipt.code is not None:
            return LinkAnswer(code=receipt.code, message=receipt.message)
        login = self._folder.accounts.member_login(fingerprint(request.invite), from_text(request.keys.login))
        return LinkAnswer(self._folder.settings.chain, login, self._folder.settings.handovers)
