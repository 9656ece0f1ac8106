"""An agent's heartbeat: every few seconds, and at once when something changes."""

import asyncio
import math
import random
import socket
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from squadbus.base.workplace import repository_and_branch
from squadbus.bus.directory import Squad
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Item, encode_item
from squadbus.presence.model import BEAT_ITEM, BEAT_SECONDS, Beat, Details, Gate, Reported

_SETTLE_SECONDS = 0.5
_TICK_SECONDS = 0.1


class Heartbeat:
    def __init__(self, session: Session) -> None:
        self.state: Reported | None = None  # None follows `busy`
        self.busy = False
        self.gate: Gate = "unenforceable"
        self.gate_is_ours = True  # False leaves the gate to an adapter, which knows more
        self.batch: str | None = (
            None  # set if all its work is in one batch, so that the gate answers that batch's pause too
        )
        self.stall_after = 300.0
        self.folder = Path()
        self.details = Details(host=socket.gethostname())
        self._session = session
        self._progress = time.monotonic()
        self._sent: tuple[Reported, Gate | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._settling: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(BEAT_SECONDS * random.uniform(0.2, 1), self._keep_beating)
        self._session.connection.on_reconnect.add(self.beat)
        self._session.directory.on_change.add(self._on_squad_change)
        self._look_around()
        self.beat()

    def stop(self) -> None:
        self.state = "offline"
        self.beat()
        for timer in (self._timer, self._settling):
            if timer is not None:
                timer.cancel()
        self._timer = None

    def progress(self) -> None:
        self._progress = time.monotonic()

    def describe(self, **details: Any) -> None:
        if isinstance(activity := details.get("activity"), str):
            details["activity"] = activity[:300]
        changed = replace(self.details, **details)
        encode_item(Item(0, Beat("idle", changed, 0, 0)), BEAT_ITEM)
        self.details = changed

    def set_gate(self, gate: Gate) -> None:
        self.gate = gate
        if self._sent is not None and self._sent[1] not in (None, gate):
            self.beat()

    def set_busy(self, busy: bool) -> None:
        """A worker that flits between claims reports where it settles."""
        self.busy = busy
        self.progress()
        if self._timer is not None and self._settling is None:
            self._settling = asyncio.get_running_loop().call_later(_SETTLE_SECONDS, self._settle)

    def beat(self) -> None:
        if self._timer is None:
            return
        session = self._session
        pauses = session.directory.squad.pauses_on(session.me.address, self.batch)
        pause_seen = max((pause.at for pause in pauses), default=0)
        self._sent = self._reported(), self.gate if pause_seen else None
        quiet_ms = round((time.monotonic() - self._progress) * 1000)
        beat = Beat(self._sent[0], self.details, quiet_ms, round(self.stall_after * 1000), self._sent[1], pause_seen)
        subject = subjects.heartbeat(session.me.member_id)
        session.connection.publish(subject, session.author.seal_one(subject, beat))

    def _reported(self) -> Reported:
        return self.state or ("working" if self.busy else "idle")

    def _settle(self) -> None:
        self._settling = None
        if self._sent is None or self._sent[0] != self._reported():
            self.beat()

    def _keep_beating(self) -> None:
        # Agents' beats fall on the same ticks of the clock, so the hub wakes once for many of them.
        delay = BEAT_SECONDS - math.remainder(time.time(), _TICK_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(delay, self._keep_beating)
        self._look_around()
        self.beat()

    def _look_around(self) -> None:
        repository, branch = repository_and_branch(self.folder)
        if repository is not None:
            self.details = replace(self.details, repository=repository, branch=branch)

    def _on_squad_change(self, before: Squad) -> None:
        squad, me = self._session.directory.squad, self._session.me.address
        if before.term != squad.term or before.pauses_on(me, self.batch) != squad.pauses_on(me, self.batch):
            asyncio.get_running_loop().call_soon(self.beat)  # after whoever sets the gate has heard too
