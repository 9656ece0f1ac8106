"""What every part of the SDK stands on: one identity's session with the hub."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from squadbus.base import telemetry
from squadbus.base.errors import Refused
from squadbus.base.resource import Resource
from squadbus.base.tasks import Background, wait_for
from squadbus.bus import files
from squadbus.bus.directory import Pause, Squad
from squadbus.bus.nats.connection import Endpoint
from squadbus.bus.rpc.calls import Action, Result
from squadbus.bus.rpc.client import RpcClient
from squadbus.bus.session import Session
from squadbus.bus.wire.frames import Attachment
from squadbus.control.squad_actions import Register
from squadbus.identity.home import Home
from squadbus.presence.heartbeat import Heartbeat
from squadbus.presence.model import Reported
from squadbus.sdk.attachments import Attachables, attach, attach_all, save
from squadbus.sdk.paging import pages

if TYPE_CHECKING:
    from squadbus.sdk.tracing import Tracing


class Client(Resource):
    caller: RpcClient
    _tracing: "Tracing | None" = None

    def __init__(
        self,
        home: Home,
        name: str | None,
        *,
        capabilities: Iterable[str] | None,
        presence: bool,
        patience: float,
        on_behalf_of: str | None,
    ) -> None:
        super().__init__()
        profile = home.profile
        endpoint = Endpoint(profile.address, home.login(), profile.tls_pin)
        self.home = home
        self.session = Session(
            endpoint, home.credential(name), profile.root, on_behalf_of=on_behalf_of, patience=patience
        )
        self.session.connection.locate = home.locate_hub
        self.name = self.session.me.address
        self.cause: str | None = None  # the id of whatever led to this agent's present work; what it sends points there
        self.heartbeat = Heartbeat(self.session)
        self._capabilities = capabilities
        self._presence = presence
        self._background = Background()
        self._squad_changed = asyncio.Event()
        self._held_up = 0  # tasks that are waiting at a checkpoint or for a claim
        self._claims_held = 0

    @property
    def squad(self) -> Squad:
        """Members, roles and pauses, as last heard."""
        return self.session.directory.squad

    @property
    def connected(self) -> bool:
        return self.session.connection.up.is_set()

    @property
    def pauses(self) -> list[Pause]:
        """The pauses that stop this agent. While the hub is unreachable, the last known ones hold."""
        return self.squad.pauses_on(self.name)

    async def do(
        self,
        action: Action[Result],
        *,
        wait: float = 0,
        request_id: str | None = None,
        attachments: Attachables = (),
        cause: str | None = None,
        trace: str | None = None,
    ) -> Result:
        """Sends any action to the hub, and returns its result or raises its refusal."""
        extras = await self._extras(attachments, cause, trace)
        return await self.caller.call(action, wait=wait, request_id=request_id, **extras)

    async def attach(
        self, source: str | os.PathLike[str] | bytes, name: str | None = None, media_type: str | None = None
    ) -> Attachment:
        """Encrypts and stores a file. Whoever is sent the result, in `attachments=`, can read it."""
        return await attach(self.session, source, name, media_type)

    def read_attachment(self, attachment: Attachment) -> AsyncIterator[bytes]:
        """The file, piece by piece. It is known to match its hash only once the last piece has come."""
        return files.download(self.session, attachment)

    async def save_attachment(self, attachment: Attachment, folder: str | os.PathLike[str] = ".") -> Path:
        """Saves it as a new file in the folder, under its own name made safe, and returns the path."""
        return await save(self.session, attachment, Path(folder))

    async def checkpoint(self, batch: str | None = None) -> None:
        """Returns at once, or when the pause on this agent is lifted. Call it before each step of work."""
        self.heartbeat.progress()
        if self.squad.pauses_on(self.name, batch):
            self._hold_up(+1)
            try:
                while self.squad.pauses_on(self.name, batch):
                    self.session.directory.require_understood()
                    await self.squad_change()
            finally:
                self._hold_up(-1)

    async def squad_change(self, timeout: float | None = None) -> None:
        """Waits until members or pauses change."""
        await wait_for(self._squad_changed, timeout)

    def report(
        self,
        state: Reported | None = None,
        *,
        activity: str | UnsetType | None = UNSET,
        vendor: str | UnsetType | None = UNSET,
        model: str | UnsetType | None = UNSET,
        host: str | UnsetType | None = UNSET,
        repository: str | UnsetType | None = UNSET,
        branch: str | UnsetType | None = UNSET,
        wakeable: bool | UnsetType | None = UNSET,
        extra: dict[str, str] | UnsetType | None = UNSET,
    ) -> None:
        """Tells the roster what this agent is doing, and counts as progress.

        Without a state it is `working` while it holds a claim, and otherwise `idle`. A detail that is left out stays
        as it was, and None clears it.
        """
        if state not in (None, "working", "idle", "waiting"):
            raise Refused("invalid", f"{state!r} is not a state to report. Use working, idle or waiting.")
        details = {"activity": activity, "vendor": vendor, "model": model, "host": host}
        more = {"repository": repository, "branch": branch, "wakeable": wakeable, "extra": extra}
        self.heartbeat.describe(**{name: value for name, value in (details | more).items() if value is not UNSET})
        self.heartbeat.state = state
        self.heartbeat.progress()
        self.heartbeat.beat()

    async def _open(self) -> None:
        session = self.session
        if (agent := session.me.agent) is not None:
            session.connection.at_login.append(partial(session.directory.look_up, agent))
        await self._cleanup.enter_async_context(session)
        if telemetry.is_on():
            from squadbus.sdk.tracing import Tracing

            self._tracing = Tracing(session)
        self.caller = self._tracing.caller() if self._tracing else RpcClient(session)
        self._cleanup.push_async_callback(self.caller.close)
        self._cleanup.push_async_callback(self._background.close)
        session.directory.on_change.add(self._on_squad_change)
        if agent is not None:
            given = self._capabilities
            capabilities = None if given is None else (given,) if isinstance(given, str) else tuple(given)
            if capabilities is not None or session.me.member not in await session.directory.holders(agent):
                await self.do(Register(capabilities))
        if self._presence:
            self.heartbeat.start()
            self._cleanup.callback(self.heartbeat.stop)

    async def _every(self, action: Action[list[Result]], key: Callable[[Result], str]) -> AsyncIterator[Result]:
        """All the pages of an action that has `after` and `limit`."""
        first: Any = action

        def following(page: list[Result]) -> Any:
            return replace(first, after=key(page[-1])) if len(page) == first.limit else None

        async for page in pages(self.do, action, following):
            for one in page:
                yield one

    async def _extras(self, attachments: Attachables, cause: str | None, trace: str | None) -> dict[str, Any]:
        """What an item carries besides its body, with each path among the attachments uploaded."""
        files = await attach_all(self.session, attachments) if attachments else ()
        return {"cause": cause or self.cause, "trace": trace, "attachments": files}

    def _hold_up(self, change: int) -> None:
        """An SDK agent counts as stopped only while it is provably waiting on us, once for each claim that it holds."""
        self._held_up += change
        if self.heartbeat.gate_is_ours:
            self.heartbeat.set_gate("stopped" if self._held_up >= max(self._claims_held, 1) else "unenforceable")

    def _on_squad_change(self, before: Squad) -> None:
        self._squad_changed.set()
        self._squad_changed = asyncio.Event()
