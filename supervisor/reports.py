"""Emptying the outboxes: notes for the squad, mail for those concerned, and the webhook."""

import logging
import shlex
import socket
import time
import urllib.request
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.files import read_json, write_json
from squadbus.bus.wire.history import Record
from squadbus.bus.wire.mail import ALERT
from squadbus.control.governance_actions import ReportSpend
from squadbus.control.rows import Handoff
from squadbus.identity.keys import fingerprint
from squadbus.sdk.agent import Agent
from squadbus.supervisor.launch import Budget, WatchedProcess
from squadbus.supervisor.spending import keys_of
from squadbus.supervisor.store import Announcement, Store

WEBHOOK_SECONDS = 24 * 3600
JUST_LOST_SECONDS = 10
PASSING_REFUSALS = ("rate_limit", "locks_unavailable", "revoked", "login_refused")
_WORDS = {
    "at_prompt": "is at a prompt",
    "in_tool": "is in a tool call",
    "out_of_quota": "is out of quota",
    "api_failing": "cannot reach its model",
    "over_budget": "is paused",
    "exited": "has exited",
    "stopped": "was stopped",
    "unknown": "is in an unknown state",
}

log = logging.getLogger(__name__)


def headline(event: Announcement, member: str, host: str) -> str:
    data = event.data
    what = "was launched" if event.kind == "launch" else _WORDS.get(data["state"], f"is {data['state']}")
    what = "is out of budget" if data.get("ended_at_cap") else what
    detail = f": {data['detail']}" if data.get("detail") else ""
    return f"{member}/{event.agent} {what}{detail} (pid {data['process']['pid']} on {host})"


def _letter(event: Announcement, first_line: str) -> str:
    data, name = event.data, shlex.quote(event.agent)
    quiet = f"Last progress {max(0, data['since'] - data['progress_at']):.0f} s before. Folder: {data['cwd']}"
    advice = f"attach {name}" if data["state"] == "at_prompt" and data.get("launched") else f"show {name}"
    if data["state"] == "over_budget":
        advice = f"recycle {name}" if data.get("ended_at_cap") else f"budget {name} USD|none"
    shown = ["It showed:", *(f"> {line}" for line in event.evidence)] if event.evidence else []
    return "\n".join([first_line, quiet, *shown, f"Next: squadbus supervise {advice}"])


def waiting(outbox: Path) -> Iterator[tuple[Path, Announcement]]:
    """Read one at a time, since most tries during an outage end at the first."""
    for path in sorted(outbox.glob("*.json")):
        try:
            yield path, read_json(path, Announcement)
        except FileNotFoundError:
            continue  # Settled meanwhile.
        except Refused as refusal:
            log.error("%s", refusal)
            path.rename(path.with_suffix(".damaged"))


def private_alerts(home: Path, member: str) -> list[Record]:
    """Trouble with agents that were merely found, as the mail that it would be if it could leave this device."""
    alerts = []
    for _, event in waiting(Store(home).private_alerts):
        data, address = event.data, f"{member}/{event.agent}"
        text = _letter(event, headline(event, member, socket.gethostname()))
        alert = {"schema": ALERT, "kind": data["state"], "about": address}
        opaque = "local-" + fingerprint(f"{data['id']} {data['since']}", 8)  # Dismissing it puts this on the bus.
        alerts.append(Record(0, opaque, round(data["since"] * 1000), "mail", address, to=member, text=text, data=alert))
    return alerts


class Reporter:
    """Each step is marked on disk once it is done, so that a restart or an outage repeats none."""

    def __init__(self, agent: Agent, store: Store, host: str) -> None:
        self._agent, self._store, self._host = agent, store, host
        self._member = agent.session.me.member

    async def tell_people(self) -> None:
        """These steps need only the mail server, so they do not wait behind those that need the controller."""
        for path, event in waiting(self._store.outbox):
            if not event.is_shared:
                path.unlink()  # An earlier version put it here.
            if "told" in event.done or not event.is_shared:
                continue
            text = headline(event, self._member, self._host)
            data = event.data | {"agent": self._address(event), "host": self._host}
            about = keys_of(data["id"], self._address(event), data.get("handoffs", ()))
            await self._once(path, "note", self._agent.note, event.kind, text, about=about, data=data)
            if event.kind == "alert":
                await self._alert(path, "person", event, data["state"], _letter(event, text))
            elif event.clears:
                await self._alert(path, "person", event, "cleared", text)
            await self._once(path, "told")

    async def settle_work(self) -> None:
        for path, event in waiting(self._store.outbox):
            if "told" not in event.done:
                return
            text = headline(event, self._member, self._host)
            if event.kind == "alert" and event.data["state"] == "over_budget" and self._still_spent(event):
                reason = f"It has {event.data['detail']}"
                await self._once(path, "pause", self._agent.pause, self._address(event), reason=reason)
            for handoff in await self._work_of(event) if event.kind == "alert" else ():
                if handoff.offerer != self._member:
                    notice = f"{text}. It claimed your handoff {handoff.id}, which has not been retried."
                    await self._once(path, handoff.id, self._agent.send, handoff.offerer, notice, thread=handoff.id)
            if event.last_words is not None and (work := await self._work_of(event)):
                owned = f"{self._address(event)} has exited while it owned {', '.join(each.id for each in work)}."
                quoted = [f"> {line}" for line in event.last_words.splitlines()]
                lines = [owned, "Its last words:" if quoted else "It said nothing.", *quoted]
                await self._alert(
                    path, "words", event, "last_words", "\n".join([*lines, f"Next: squadbus logs {event.agent}"])
                )
            if event.data.get("new_usd", 0) > 0:
                spend = ReportSpend(event.data["new_usd"])
                await self._once(path, "spend", self._agent.do, spend, request_id=f"spend-{path.stem}")
            path.unlink()

    async def _alert(self, path: Path, step: str, event: Announcement, kind: str, text: str) -> None:
        await self._once(
            path, step, self._agent.alert, kind, text, about=self._address(event), request_id=f"{step}-{path.stem}"
        )

    def _address(self, event: Announcement) -> str:
        return f"{self._member}/{event.agent}"

    def _still_spent(self, event: Announcement) -> bool:
        """While the hub was down, a person may have funded or stopped the agent."""
        folder = self._store.folder(event.data["id"])
        if event.data.get("ended_at_cap") or folder.stopped.exists() or not folder.record.exists():
            return False
        return folder.read_budget(read_json(folder.record, WatchedProcess)) == msgspec.convert(
            event.data["budget"], Budget
        )

    async def _work_of(self, event: Announcement) -> list[Handoff]:
        """A dead agent's claim may already be gone by the time this runs."""
        address, recently = self._address(event), (event.data["since"] - JUST_LOST_SECONDS) * 1000
        work = [handoff async for handoff in self._agent.handoffs(state="claimed") if handoff.owner == address]
        async for handoff in self._agent.handoffs(state="orphaned"):
            if handoff.last_owner == address and handoff.changed_at >= recently:
                work.append(handoff)
        return work

    async def _once(
        self, path: Path, step: str, call: Callable[..., Awaitable[object]] | None = None, *values: Any, **options: Any
    ) -> None:
        if not path.exists() or step in (event := read_json(path, Announcement)).done:
            return
        try:
            if call:
                await call(*values, **options)
        except Refused as refusal:
            if refusal.code in PASSING_REFUSALS:
                raise
            # Such as pausing an agent that is not on the bus. Asking again would not help.
            log.warning("Skipped the step %r for %s: %s", step, event.agent, refusal)
        write_json(path, msgspec.structs.replace(event, done=[*event.done, step]))


def call_webhook(store: Store, member: str, host: str) -> None:
    """Alerts wait, in order and for up to a day, until the webhook accepts them."""
    for path, event in waiting(store.webhook_outbox):
        if (url := store.settings().webhook) and time.time() - path.stat().st_mtime < WEBHOOK_SECONDS:
            more = {"text": headline(event, member, host), "agent": f"{member}/{event.agent}", "host": host}
            body = msgspec.json.encode(event.data | more | {"evidence": event.evidence, "alert": path.stem})
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            try:
                urllib.request.urlopen(request, timeout=10).close()
            except (OSError, HTTPException) as error:
                raise Unreachable("webhook_failed", f"The webhook did not take an alert: {error}") from None
        with suppress(FileNotFoundError):
            path.unlink()
