"""Lets members in and out: their NATS accounts, their inboxes, and the lobby where an invite is redeemed."""

import asyncio
from collections.abc import Callable

import msgspec

from squadbus.bus.connection import Connection, Received
from squadbus.bus.frames import Trust
from squadbus.bus.tasks import Background
from squadbus.bus.throttle import subscribe_throttled
from squadbus.control.admission_actions import GetLobbyPass, LobbyPass
from squadbus.control.controller import Controller
from squadbus.control.inputs import Admit
from squadbus.control.rows import Invitation, Member
from squadbus.control.state import State
from squadbus.hub.folder import HubFolder
from squadbus.hub.stream_layout import ensure_streams, inbox_stream
from squadbus.identity.errors import Refused, Unreachable
from squadbus.identity.invites import JOIN_SUBJECT, JoinAnswer, JoinRequest

_JOINS_PER_SECOND = 50


class _Client(msgspec.Struct):
    acc: str = ""
    name: str = ""


class _Disconnect(msgspec.Struct):
    client: _Client


class Admission:
    def __init__(self, folder: HubFolder, hub: Connection, system: Connection) -> None:
        self._folder, self._hub, self._system = folder, hub, system
        self._settled: set[tuple[str, bool]] = set()
        self._member_ids: dict[str, str] = {}  # by the account's public key
        self._background = Background()

    async def close(self) -> None:
        await self._background.close()

    async def reconcile(self, state: State) -> None:
        wanted = {(member.id, member.revoked_at is not None) for member in state.open(Member).values()}
        changed = wanted - self._settled
        await ensure_streams(self._hub, [inbox_stream(member_id) for member_id, _ in changed])
        await asyncio.gather(*(self._push_account(member_id, revoked) for member_id, revoked in changed))
        self._settled = wanted

    def watch_sessions(self, ended: Callable[[str, str], None]) -> None:
        """The server knows at once when a process dies, long before its heartbeats are missed."""

        def on_disconnect(received: Received) -> None:
            client = msgspec.json.decode(received.data, type=_Disconnect).client
            if member_id := self._member_ids.get(client.acc):
                ended(member_id, client.name)

        self._system.subscribe("$SYS.ACCOUNT.*.DISCONNECT", on_disconnect)

    def open_lobby(self, controller: Controller, trust: Trust) -> None:
        def on_join(received: Received) -> None:
            self._background.start(self._answer_join(controller, received))

        subscribe_throttled(self._hub, trust, JOIN_SUBJECT, on_join, _JOINS_PER_SECOND)

    def lobby_pass(self, state: State, asker: str, action: GetLobbyPass) -> LobbyPass:
        invitation = state.get(Invitation, action.invitation)
        if invitation is None or invitation.by != asker or invitation.device is not None:
            raise Refused("bad_invite", "You have no unused invite with that key.")
        settings, lobby = (
            self._folder.settings,
            self._folder.accounts.lobby_pass(action.login, invitation.expires // 1000),
        )
        return LobbyPass(settings.address, settings.tls_pin, *lobby)

    async def _push_account(self, member_id: str, revoked: bool) -> None:
        accounts = self._folder.accounts
        self._member_ids[accounts.public(member_id)] = member_id
        jwt = accounts.member_jwt(member_id, revoked)
        answer = msgspec.json.decode((await self._system.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode())).data)
        if "error" in answer:
            raise Unreachable("account_refused", f"nats-server refused a member's account: {answer['error']}")

    async def _answer_join(self, controller: Controller, received: Received) -> None:
        try:
            answer = await self._admit(controller, msgspec.json.decode(received.data, type=JoinRequest))
        except (ValueError, RecursionError) as error:
            answer = JoinAnswer(code="malformed", message=str(error))
        if received.reply:
            self._hub.publish(received.reply.decode(), msgspec.json.encode(answer))

    async def _admit(self, controller: Controller, request: JoinRequest) -> JoinAnswer:
        if not request.is_proven():
            return JoinAnswer(code="bad_invite", message="The request is not signed by its invite's key.")
        receipt = await controller.give(Admit(request))
        if receipt.code is not None:
            return JoinAnswer(code=receipt.code, message=receipt.message)
        member = msgspec.json.decode(receipt.result, type=Member)
        return JoinAnswer(self._folder.welcome(member.name, member.id, request.keys))
