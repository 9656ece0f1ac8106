"""One person's needs, kept current. While nothing happens it sends nothing: the hub's hints wake it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from itertools import chain, takewhile

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.tasks import stop, wait_for
from squadbus.bus.wire import subjects
from squadbus.bus.wire.history import Record
from squadbus.control import attention
from squadbus.control.rows import Handoff, Policy
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.views import needs
from squadbus.views.needs import DISMISSED, Need, Viewer
from squadbus.views.open_mail import OpenMail

_OWN_HINT = "needs.changed"  # a member's devices share an account on the server, which no other member can reach
_IDS_PER_NOTE = 32
_MOST_DISMISSALS = 100_000
_CLOCK_SLACK_MS = 60_000
_LOOK_BACK = 200  # records
_HISTORY_SECONDS = 3.0  # for which an approval may wait on a history service that does not answer
_REST_SECONDS = 0.2
_RETRY_SECONDS = _DEVICE_SECONDS = 2.0
_RECHECK_SECONDS = 60.0


class NeedsList:
    def __init__(self, agent: Agent, *, of_person: bool = False) -> None:
        """With `of_person`, an agent reads the list of its own person. It cannot dismiss anything for them."""
        self.current: list[Need] = []
        self._agent = agent
        self._name = agent.session.me.member if of_person else agent.name
        self._mail = OpenMail(agent, self._name)
        self._private_alerts = agent.home.path / "supervisor" / "private-alerts"
        self._found: dict[str, list[Need]] = {}  # by part
        self._dismissed: set[str] = set()
        self._looks = {"work": self._look_at_work, "mail": self._look_at_mail, "device": self._look_at_device}
        self._stale = {part: asyncio.Event() for part in self._looks}
        self._failures: dict[str, SquadbusError | None] = {}  # by part, once it has been looked at
        self._looked = asyncio.Event()

    @property
    def trouble(self) -> SquadbusError | None:
        """Why the list may be out of date, or lack items."""
        return next(filter(None, self._failures.values()), None)

    @property
    def is_complete(self) -> bool:
        """Whether an item that is not on the list does not need this person."""
        return len(self._failures) == len(self._looks) and self.trouble is None

    async def load(self) -> list[Need]:
        """One look. What could be learned is returned, and `trouble` says if that was not everything."""
        await asyncio.gather(*map(self._look, self._looks))
        return self.current

    async def changes(self) -> AsyncIterator[list[Need]]:
        """The list now, and again whenever it or `is_complete` changes. It outlasts a hub that is down."""
        session, work, mail = self._agent.session, self._stale["work"], self._stale["mail"]
        connection, directory = session.connection, session.directory
        mailbox = session.me.member_id, self._name.partition("/")[2], subjects.ANY

        def recheck(*_: object) -> None:
            self.recheck()

        subscriptions = [
            connection.subscribe(attention.SUBJECT, lambda _: work.set()),
            connection.subscribe(subjects.live(subjects.mail(*mailbox)), lambda _: mail.set()),
            connection.subscribe(subjects.live(subjects.seen(*mailbox)), lambda _: mail.set()),
            connection.subscribe(_OWN_HINT, recheck),
        ]
        connection.on_reconnect.add(recheck)
        directory.on_change.add(recheck)  # a new role, or a new controller
        tasks = [asyncio.create_task(self._keep_looking(part)) for part in self._looks]
        tasks.append(asyncio.create_task(self._watch_device()))
        for task in tasks:
            task.add_done_callback(lambda _: self._looked.set())
        try:
            given = None
            while True:
                await self._looked.wait()
                self._looked.clear()
                for ended in filter(asyncio.Task.done, tasks):
                    ended.result()
                if given != (given := ([(need.id, need.text) for need in self.current], self.is_complete)):
                    yield self.current
        finally:
            connection.on_reconnect.discard(recheck)
            directory.on_change.discard(recheck)
            for subscription in subscriptions:
                connection.unsubscribe(subscription)
            await stop(*tasks)

    def recheck(self) -> None:
        for stale in self._stale.values():
            stale.set()

    def read_again(self) -> None:
        """Mail is otherwise read only once, and a redaction may have changed it."""
        self._mail = OpenMail(self._agent, self._name)
        self._failures.clear()
        self.recheck()

    def forget_text(self) -> None:
        """At a redaction. The list is empty, and not complete, until it has been read again."""
        self._found.clear()
        self.current = []
        self.read_again()

    def find(self, typed: str) -> Need:
        """By its own id, or by that of the approval, handoff, message or agent."""
        if need := next((need for need in self.current if typed.strip().lower() in (need.id, need.about)), None):
            return need
        raise self.trouble or Refused("unknown_need", f"{typed} is not on your list. `squadbus needs` prints it.")

    async def dismiss(self, unwanted: Iterable[Need]) -> None:
        """Takes items off the list on all of this person's devices. Nothing else about them changes."""
        ids = []
        for need in unwanted:
            if not need.can_dismiss:
                raise Refused("needs_decision", f"{need.who} is waiting for {need.id}. Approve it or deny it.")
            ids.append(need.id)
        notes = (ids[start : start + _IDS_PER_NOTE] for start in range(0, len(ids), _IDS_PER_NOTE))
        await asyncio.gather(*(self._agent.note(DISMISSED, about=some) for some in notes))
        self._dismissed.update(ids)
        self._publish()
        self._agent.session.connection.publish(_OWN_HINT, b"")

    async def _keep_looking(self, part: str) -> None:
        stale, connection = self._stale[part], self._agent.session.connection
        while True:
            stale.clear()
            started = time.monotonic()
            await self._look(part)
            # However many hints come, it spends at most half of its time looking.
            await asyncio.sleep(min(max(_REST_SECONDS, time.monotonic() - started), _RETRY_SECONDS))
            if self._failures.get(part):
                await wait_for(stale, _RETRY_SECONDS)
            else:
                # No hint says that mail to another member was answered, and a cluster may drop one.
                await wait_for(stale, _RECHECK_SECONDS if self.current or connection.clustered else None)

    async def _look(self, part: str) -> None:
        try:
            await self._looks[part]()
            self._failures[part] = None
        except SquadbusError as error:
            self._failures[part] = error
        self._publish()

    def _publish(self) -> None:
        found = chain.from_iterable(self._found.values())
        self.current = needs.in_order(need for need in found if need.id not in self._dismissed)
        self._looked.set()

    async def _look_at_work(self) -> None:
        agent = self._agent
        viewer = Viewer.of(self._name, agent.squad.members)
        approvals, roster, handoffs, policies = await asyncio.gather(
            agent.approvals(), agent.who(agent.session.me.member), self._handoffs(), agent.policies()
        )
        found = [
            *filter(None, (needs.of_approval(approval, viewer) for approval in approvals)),
            *needs.of_handoffs(handoffs, viewer),
        ]
        held_up = [one for one in roster if needs.is_held_up(one, viewer)]

        async def ask_history() -> None:
            found.extend(filter(None, await asyncio.gather(*map(self._of_agent, held_up))))
            found.extend([await self._of_budget(one) for one in policies if needs.is_spent(one, viewer)])
            await self._learn_dismissals(found)

        try:
            await asyncio.wait_for(ask_history(), _HISTORY_SECONDS)
        except TimeoutError:
            raise Unreachable("no_answer", "The hub's history service does not answer.") from None
        finally:
            self._found["work"] = found  # better an item that was dismissed than none

    async def _handoffs(self) -> list[Handoff]:
        async def listed(handoffs: AsyncIterator[Handoff]) -> list[Handoff]:
            return [handoff async for handoff in handoffs]

        ask = self._agent.handoffs
        lists = ask(state="blocked"), ask(state="orphaned"), ask(state="unproven"), ask(untaken=True)
        return list(chain.from_iterable(await asyncio.gather(*map(listed, lists))))

    async def _of_agent(self, agent: Presence) -> Need | None:
        """Its state began with the first of history's latest notes that say so: a new controller repeats the last."""

        def says_so(note: Record) -> bool:
            return isinstance(note.data, dict) and note.data.get("state") == agent.state

        notes = await self._agent.history(kind="presence", about=agent.name, limit=_LOOK_BACK)
        times = [note.time for note in takewhile(says_so, reversed(notes))]
        return needs.of_agent(agent, times[-1]) if times else None

    async def _of_budget(self, policy: Policy) -> Need:
        """It was spent by the first report that reached the limit, or when the limit was last set."""
        since = 0
        for record in reversed(await self._agent.history(kind=Policy.table, about=policy.member, limit=_LOOK_BACK)):
            if record.event == "limited":
                return needs.of_budget(policy, since or record.time)
            if record.event == "spent":
                if record.data["spent"] < policy.spend:
                    break
                since = record.time
        return needs.of_budget(policy, since)

    async def _look_at_mail(self) -> None:
        mail = self._mail
        await mail.catch_up(self._dismissed, self._learn_dismissals)
        if mail is self._mail:  # or its text is to be forgotten
            self._found["mail"] = list(mail.needs.values())

    async def _look_at_device(self) -> None:
        """Trouble with a vendor CLI that the supervisor merely found is in a file here, since it must not be mailed."""
        found = []
        if "/" not in self._name and any(self._private_alerts.glob("*.json")):
            from squadbus.supervisor.reports import private_alerts  # the notifier is smaller without it

            found = list(map(needs.of_mail, private_alerts(self._agent.home.path, self._name)))
        try:
            await self._learn_dismissals(found)
        finally:
            self._found["device"] = found

    async def _watch_device(self) -> None:
        seen = None
        while True:
            with suppress(FileNotFoundError):
                if seen != (seen := self._private_alerts.stat().st_mtime_ns):
                    self._stale["device"].set()
            await asyncio.sleep(_DEVICE_SECONDS)

    async def _learn_dismissals(self, found: Iterable[Need]) -> None:
        if times := [need.since for need in found if need.can_dismiss and need.id not in self._dismissed]:
            since = max(min(times) - _CLOCK_SLACK_MS, 0)
            notes = await self._agent.history(kind=DISMISSED, sender=self._name, since=since, limit=_MOST_DISMISSALS)
            self._dismissed.update(id for note in notes for id in note.about)
