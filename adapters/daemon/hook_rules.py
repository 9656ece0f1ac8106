"""The rules for one vendor agent: what each hook answers, and when the agent is woken. No I/O, and no clock.

What is written here reaches the model with a system's or a user's authority. So it names senders and ids, and never
holds anything else that a peer wrote.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from squadbus.adapters.tools.news import Headline, summarize
from squadbus.vendors.hooks import HookEvent, Hooks, Reply
from squadbus.vendors.records import AgentRecord

MARK = "[squadbus]"
PAUSED = (
    f"{MARK} A person has paused you, so this tool call was not run. Do not try another: end your turn now. "
    "You will be told when you may go on."
)
RESUMED = "You were paused and may now go on where you stopped."
MAX_URGES = 2  # a model that will not read its mail is left to stop
_RUN_TOOLS = ("read_mail", "send_mail")


class Situation(NamedTuple):
    """What the bus says about the agent at this moment."""

    address: str | None = None  # until it is on the bus, nothing is known
    news: Sequence[Headline] = ()
    owned: Sequence[str] = ()
    losses: str | None = None  # word of claims that it has lost
    serving: str | None = None  # the mail of a task run that it has yet to answer
    reserved: str | None = None  # why it may not make the edit at hand


def is_from_person(prompt: str) -> bool:
    """Wakes, and a vendor's own notices, also arrive as prompts."""
    return MARK not in prompt[:400] and not prompt.lstrip().startswith("<task-notification>")


class HookRules:
    def __init__(self, record: AgentRecord, vendor: Hooks) -> None:
        self.record = record
        self.in_turn = record.state != "idle"
        self.calls = [("", record.tool)] if record.tool else []  # the id and tool of each that runs; ids may repeat
        self.needs_briefing = True
        self._vendor = vendor
        self._asking_about: str | None = "" if record.state == "waiting" else None
        self._announced: set[str] = set()
        self._urged: Counter[str] = Counter()

    def answer(self, event: HookEvent, situation: Situation, now: float) -> Reply:
        unread = {headline.id for headline in situation.news}
        self._announced &= unread
        self._urged = Counter({id: count for id, count in self._urged.items() if id in unread})
        reply = self._decide(event, situation, now)
        record = self.record
        record.since, record.hooked = now, True
        record.tool = self.calls[-1][1] if self.calls else None
        is_busy = self.in_turn or self.calls
        record.state = "waiting" if self._asking_about is not None else "working" if is_busy else "idle"
        return reply

    def set_paused(self, paused: bool) -> None:
        self.record.paused = paused
        self.record.cut_short |= paused and self.in_turn

    def wants_wake(self, situation: Situation) -> bool:
        if self.record.paused or self.in_turn or self.record.state == "waiting":
            return False
        return self.record.cut_short or bool(self._unannounced(situation))

    def wake(self, situation: Situation, now: float) -> str | None:
        """The text that starts the turn, or None if the budget is spent. A resume is a person's doing, and is free."""
        if not (self.record.cut_short or self.record.budget.take(now)):
            return None
        return self._context(situation, everything=True)

    def _decide(self, event: HookEvent, situation: Situation, now: float) -> Reply:
        match event.kind:
            case "start":
                self.needs_briefing = True
                return Reply(context=self._context(situation._replace(news=())))
            case "compact":
                self.needs_briefing = True
            case "prompt":
                return self._begin_turn(event, situation)
            case "before_tool":
                return self._gate(event, situation)
            case "permission":
                self._asking_about = event.tool
            case "approved":
                self._asking_about = None
            case "after_tool":
                if ended := {(event.call_id, event.tool), ("", event.tool)}.intersection(self.calls):
                    self.calls.remove(max(ended))
                if self._asking_about in ("", event.tool) or not self.calls:
                    self._asking_about = None
                return Reply() if event.from_subagent else Reply(context=self._context(situation))
            case "stop" if self._may_urge(situation, now):
                return Reply(keep_going=self._context(situation, everything=True))
            case "stop" | "halt" | "end":
                self._end_turn()
        return Reply()

    def _begin_turn(self, event: HookEvent, situation: Situation) -> Reply:
        if not self.in_turn or "halt" not in self._vendor.events.values():  # An interruption went unreported.
            self._end_turn()
        self.in_turn = True
        if not is_from_person(event.prompt):
            return Reply(context=self._context(situation))
        self.record.budget.refill()
        self.needs_briefing |= bool(situation.owned) and not self._vendor.reports_compaction
        return Reply(context=self._context(situation, everything=True))

    def _end_turn(self) -> None:
        self.in_turn, self._asking_about = False, None
        self.calls.clear()

    def _gate(self, event: HookEvent, situation: Situation) -> Reply:
        self._asking_about = None
        if self.record.paused:
            self.record.cut_short = True
            if self._vendor.denial_ends_turn and not event.from_subagent:
                self._end_turn()
            return Reply(deny=PAUSED, end_turn=True)
        self.in_turn |= not event.from_subagent
        if situation.losses:
            return Reply(deny=f"{MARK} This tool call was not run. {situation.losses}")
        if situation.serving and event.own_tool not in _RUN_TOOLS:
            return Reply(
                deny=f"{MARK} You are serving a task run, so your own tools are off. Answer with JSON only: call "
                f"send_mail with reply_to={situation.serving}."
            )
        if situation.reserved:
            return Reply(deny=f"{MARK} {situation.reserved}")
        self.calls.append((event.call_id, event.tool))
        return Reply()

    def _may_urge(self, situation: Situation, now: float) -> bool:
        ids = [headline.id for headline in situation.news if self._urged[headline.id] < MAX_URGES]
        if self.record.paused:
            return False
        if self.record.cut_short:
            return True
        if not (ids and self.record.budget.take(now)):
            return False
        self._urged.update(ids)
        return True

    def _unannounced(self, situation: Situation) -> list[Headline]:
        return [headline for headline in situation.news if headline.id not in self._announced]

    def _context(self, situation: Situation, *, everything: bool = False) -> str | None:
        parts = []
        if self.needs_briefing and situation.address:
            self.needs_briefing = False
            parts.append(f"You are {situation.address} in a squad of agents.")
            if situation.owned:
                parts.append(f"You own handoff {', '.join(situation.owned)}: call show_work for what it asks.")
        if self.record.paused:
            parts += ["A person has paused you: your tool calls will be denied."] if everything else []
        else:
            if self.record.cut_short:
                self.record.cut_short = False
                parts.append(RESUMED)
            if situation.news and (everything or self._unannounced(situation)):
                self._announced.update(headline.id for headline in situation.news)
                parts.append(f"Unread: {summarize(situation.news)}. Call the squadbus tool read_mail.")
        return " ".join([MARK, *parts]) if parts else None
