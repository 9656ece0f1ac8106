"""An agent's session within a run: on the record, within the budget, and under its person's permissions."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.interruption import Interrupted, unless
from squadbus.base.text import shorten
from squadbus.bus.spans import Facts, step
from squadbus.sdk.agent import Agent
from squadbus.supervisor.spending import Totals, report_spending
from squadbus.supervisor.usage import Usage
from squadbus.work.acp.calls import Request
from squadbus.work.acp.session import Session
from squadbus.work.acp.turns import Turn
from squadbus.work.context import Context, RunEvent
from squadbus.work.log import TaskLog
from squadbus.work.participant import Participant
from squadbus.work.permissions import Rules

APPROVAL_SECONDS = 7 * 86_400
DEED_CHARACTERS = 2000
_LAST_WORDS_SECONDS = 1  # Some vendors tell a turn's cost just before they end it.


class BudgetSpent(Exception):
    pass


class Conversation:
    """Its process starts when it is first needed, and again after `close`. With `may_ask`, the person is asked."""

    def __init__(
        self, context: Context, who: Participant, task: str, rules: Rules, *, may_ask: bool, tools: Sequence[str] = ()
    ) -> None:
        self.log = TaskLog(context.store.home, who.name, task)
        self.model, self.usd_so_far = who.kind.model, 0.0
        self._context, self._who, self._task = context, who, task
        self._rules, self._may_ask, self._tools = rules, may_ask, tools
        self._session: Session | None = None
        self._closing: asyncio.Task[None] | None = None
        self._denials: list[str] = []
        self._counted = self._reported = Usage()
        self._seconds = 0.0

    async def open(self, earlier: str | None = None) -> Session:
        """Carries on with the `earlier` session, if the vendor still has it."""
        if self._context.spending.excess:
            raise BudgetSpent
        if self._session is None:
            place = self._who.kind, self._context.store.home, self._who.name, self._rules.folder
            session = Session(
                *place,
                id=earlier,
                usd_so_far=self.usd_so_far,
                tools=self._tools,
                decide=self._decide,
                log=self.log,
                on_update=self._count,
            )
            self._session = await session.__aenter__()
            self._counted, self._reported, self._seconds = Usage(), Usage(), 0
            self._context.background.start(self._record_launch(session))
        return self._session

    async def close(self) -> None:
        """If a pause cuts this short, the next call still waits until the processes have ended."""
        session, self._session = self._session, None
        if session is not None:
            self._closing = asyncio.create_task(session.close())
        if self._closing is not None:
            await asyncio.shield(self._closing)

    async def prompt(self, text: str) -> Turn:
        session = await self.open()
        before, seconds = session.usage, self._context.settings.turn_minutes * 60
        with step(f"invoke_agent {self._who.name}") as facts:
            try:
                turn = await unless(session.prompt(text, seconds=seconds), self._spent())
            except Interrupted:
                raise BudgetSpent from None
            finally:
                self.model, self.usd_so_far = session.model, session.usd_so_far
                self._report(session)
                facts |= _turn_facts(self._who.name, session, session.usage.minus(before))
        if turn.ending not in ("answered", "denied"):
            self.log("event", turn.words)
            await self.close()
        return turn

    def take_denials(self) -> str | None:
        """The protocol has no place for a denial's reason, so it comes with the next prompt."""
        denials, self._denials = self._denials, []
        return "\n".join(denials) or None

    async def _spent(self) -> None:
        await self._context.spending.is_spent.wait()
        await asyncio.sleep(_LAST_WORDS_SECONDS)

    def _count(self) -> None:
        self._who.agent.heartbeat.progress()
        if (session := self._session) is None or session.usage == self._counted:
            return
        # A vendor's own figure may replace an estimate, so what is new can be less than nothing.
        new, self._counted = session.usage.plus(self._counted, -1), session.usage
        seconds, self._seconds = session.seconds - self._seconds, session.seconds
        self._context.spending.add(self._task, new, seconds if new.uncounted > 0 else 0)
        self._context.saver.poke()

    def _report(self, session: Session) -> None:
        agent, before, self._reported = self._who.agent, self._reported, session.usage
        totals = Totals(
            session.launch.id, agent.name, session.usage, self._who.kind.vendor, {self._task: session.usage}
        )
        self._context.background.start(_report_through_outages(agent, totals, before))

    async def _record_launch(self, session: Session) -> None:
        agent = self._who.agent
        text = f"{agent.name} started {self._who.kind.vendor} for {self._task}"
        await agent.note(
            "launch", text, about=[agent.name, self._task], data=session.launch.public_record(session.argv)
        )

    async def _decide(self, request: Request) -> bool:
        deed = _deed(request, self._rules.folder)
        if self._rules.allows(request):
            return True
        if not self._may_ask:
            self.log("permission", f"Denied: {deed}")
            return False
        if self._context.settings.permissions == "allow" or deed in self._context.granted:
            self.log("permission", f"Allowed for this run: {deed}")
            return True
        self._who.show("waiting for approval", "waiting")  # The whole squad reads this, so it does not say of what.
        try:
            return await self._ask(request, deed)
        finally:
            self._who.show("working")

    async def _ask(self, request: Request, deed: str) -> bool:
        who, details = self._who, {"task": self._task, "folder": str(self._rules.folder)}
        if len(deed) > DEED_CHARACTERS:
            details["in_full"] = deed
        elif request.arguments and request.paths and not request.commands:  # what an edit would write
            details["arguments"] = shorten(json.dumps(request.arguments, ensure_ascii=False), 4 * DEED_CHARACTERS)
        self.log("permission", f"Asked: {deed}")
        self._context.emit(RunEvent("asking", deed, self._task, who.label))
        try:
            shown = shorten(deed, DEED_CHARACTERS)
            approval = await who.agent.seek_approval(shown, details, seconds=APPROVAL_SECONDS, kind="permission")
            is_granted, reason = approval.granted, approval.reason
            if is_granted and approval.lasting:
                self._context.granted.add(deed)
        except Refused as refusal:
            is_granted, reason = False, refusal.message
        self.log("permission", f"Allowed: {deed}" if is_granted else f"Denied: {deed} {reason}".strip())
        if not is_granted:
            self._denials.append(f"Your person denied this: {shorten(deed, 300)}" + (f" ({reason})" if reason else ""))
        return is_granted


async def _report_through_outages(agent: Agent, totals: Totals, before: Usage) -> None:
    while True:
        with suppress(Unreachable):
            return await report_spending(agent, totals, before)
        await asyncio.sleep(1)


def _turn_facts(name: str, session: Session, used: Usage) -> Facts:
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": name,
        "gen_ai.provider.name": session.kind.vendor,
        "gen_ai.request.model": session.model,
        "gen_ai.usage.input_tokens": used.input_tokens or None,
        "gen_ai.usage.output_tokens": used.output_tokens or None,
    }


def _deed(request: Request, folder: Path) -> str:
    """Exactly what would be done. It is the same in every worktree, so that one decision can cover the run."""
    places = [path for path in request.paths if request.commands and (folder / path).resolve() != folder.resolve()]
    variables = request.arguments.get("env") if request.commands else None
    return str(request) + "".join(f"\nin {path}" for path in places) + (f"\nwith {variables}" if variables else "")
