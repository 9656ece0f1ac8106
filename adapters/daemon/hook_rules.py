"""The rules for one vendor agent: what each hook answers, and when the agent is woken. No I/O, and no clock.

What is written here reaches the model with a system's or a user's authority. So it names senders and ids, and never
holds anything else that a peer wrote.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import msgspec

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
KEPT_SESSIONS = 100
LAST_WORDS_CHARACTERS = 4000
_RUN_TOOLS = ("read_mail", "send_mail")


class Situation(NamedTuple):
    """What the bus says about the agent at this moment."""

    address: str | None = None  # until it is on the bus, nothing is known
    news: Sequence[Headline] = ()
    owned: Sequence[str] = ()
    losses: str | None = None  # word of claims that it has lost
    serving: str | None = None  # the mail of a task run that it has yet to answer
    reserved: str | None = None  # why it may not make the edit at hand


@dataclass(eq=False)
class Call:
    """A tool call that has passed the gate, and has not been reported to end. Some vendors give no ids."""

    id: str
    tool: str
    own_tool: str | None = None
    arguments: Any = None
    subagent: str | None = None
    started: float = 0.0  # when its hook began, on the clock of `ProcessId.since_boot`
    is_served: bool = False  # it is one of ours, and has come to the MCP server


def is_from_person(event: HookEvent) -> bool:
    """Wakes, a subagent's task and a vendor's own notices also arrive as prompts."""
    is_notice = MARK in event.prompt[:400] or event.prompt.lstrip().startswith("<task-notification>")
    return event.kind == "prompt" and not (event.subagent or is_notice)


class HookRules:
    def __init__(self, record: AgentRecord, vendor: Hooks) -> None:
        self.record = record
        self.in_turn = record.state != "idle"
        self.calls: list[Call] = []
        if record.tool:
            is_ours = record.tool.startswith(vendor.tool_prefix)
            self.calls.append(Call("", record.tool, record.tool.removeprefix(vendor.tool_prefix) if is_ours else None))
        self.needs_briefing = True
        self._vendor = vendor
        self._prompts = [HookEvent("permission")] if record.state == "waiting" else []  # those that are open
        self._announced: set[str] = set()
        self._urged: Counter[str] = Counter()
        self._numbers = count(1)
        self._remember(record.session)

    @property
    def asks_to(self) -> str:
        return self._prompts[-1].asks_to if self._prompts else ""

    def attribute(self, event: HookEvent) -> HookEvent:
        """Where events name no subagent, a call that is made while the agent waits for one is taken to be its."""
        if self._vendor.names_subagents or event.tool in self._vendor.delegation_tools:
            return event
        subagent = None
        delegations = [call for call in self.calls if call.tool in self._vendor.delegation_tools]
        if event.kind == "after_tool":
            subagent = call.subagent if (call := self._call_of(event)) else None
        elif event.kind == "before_tool" and delegations:
            # Of several at once it could be any, so the call shares its mail and its repeats with none.
            subagent = f"subagent-{delegations[0].started if len(delegations) == 1 else next(self._numbers)}"
        return msgspec.structs.replace(event, subagent=subagent)

    def answer(self, event: HookEvent, situation: Situation, now: float, started: float = 0.0) -> Reply:
        unread = {headline.id for headline in situation.news}
        self._announced &= unread
        self._urged = Counter({id: times for id, times in self._urged.items() if id in unread})
        self._remember(event.session, event.subagent if self._vendor.names_subagents else None)
        reply = self._decide(event, situation, now, started)
        self.record.since, self.record.hooked = now, True
        self._describe()
        return reply

    def prompt_answered(self, event: HookEvent, allowed: bool) -> None:
        self._close_prompts(event)
        if not allowed:  # No hook reports the end of a call that never ran.
            calls = [call for call in self.calls if call.subagent == event.subagent]
            denied = next((call for call in calls if call.tool.lower() == event.tool.lower()), None)
            self.calls = [call for call in self.calls if call is not denied]
        self._describe()

    def expected(self, tool: str, call_id: str | None, arguments: Any) -> list[Call]:
        """The calls that passed the gate and that this call to the MCP server may be."""
        calls = [call for call in self.calls if call.own_tool == tool and (not call_id or call.id in (call_id, ""))]
        calls = [call for call in calls if not call.is_served] or calls
        return [call for call in calls if call.arguments == arguments] or calls

    def caller_of(self, tool: str, call_id: str | None, arguments: Any) -> str | None:
        """The subagent that makes this call to the MCP server, or None for the agent itself."""
        if not (calls := self.expected(tool, call_id, arguments)):
            return None
        if any(call.subagent for call in calls):  # In doubt, nothing of the parent's may go to a subagent.
            for call in calls:
                call.subagent = call.subagent or f"subagent-{next(self._numbers)}"
        calls[0].is_served = True
        # A subagent that has no name could never show that it is the one which claimed the work.
        is_for_claimed_work = tool != "claim_work" and "id" in arguments
        return None if is_for_claimed_work and not self._vendor.names_subagents else calls[0].subagent

    def set_paused(self, paused: bool, *, now: bool = False) -> None:
        self.record.paused, self.record.paused_now = paused, now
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

    def _describe(self) -> None:
        self.record.tool = self.calls[-1].tool if self.calls else None
        self.record.state = "waiting" if self._prompts else "working" if self.in_turn or self.calls else "idle"

    def _remember(self, *ids: str | None) -> None:
        sessions = self.record.sessions
        sessions += [id for id in dict.fromkeys(ids) if id and id not in sessions]
        if len(sessions) > KEPT_SESSIONS:
            sessions.remove(next(id for id in sessions if id != self.record.session))

    def _decide(self, event: HookEvent, situation: Situation, now: float, started: float) -> Reply:
        match event.kind:
            case "before_tool":
                return self._gate(event, situation, started)
            case "permission":
                self._prompts.append(event)
            case "approved":
                self._close_prompts(event)
            case "after_tool":
                ended = self._call_of(event)
                self.calls = [call for call in self.calls if call is not ended]
                self._close_prompts(event)
                return Reply() if event.subagent else Reply(context=self._context(situation))
            case "stop" | "halt" | "end" if event.subagent:
                self._forget_calls_of(event.subagent)
            case _ if event.subagent:
                pass
            case "start":
                self.needs_briefing = True
                return Reply(context=self._context(situation._replace(news=())))
            case "compact":
                self.needs_briefing = True
            case "prompt":
                return self._begin_turn(event, situation)
            case "stop" | "halt" | "end":
                self.record.last_words = event.last_words[-LAST_WORDS_CHARACTERS:] or self.record.last_words
                if event.kind == "stop" and self._may_urge(situation, now):
                    self._forget_calls_of(None)
                    return Reply(keep_going=self._context(situation, everything=True))
                self._end_turn(subagents_too=event.kind != "stop")
        return Reply()

    def _call_of(self, event: HookEvent) -> Call | None:
        calls = (call for call in self.calls if call.tool == event.tool and call.id in (event.call_id, ""))
        return max(
            calls,
            key=lambda call: (call.id != "", call.arguments == event.arguments, call.subagent == event.subagent),
            default=None,
        )

    def _close_prompts(self, event: HookEvent) -> None:
        """Few vendors report an answer, but whoever was asked has one when it goes on."""
        is_over = event.kind != "after_tool" or all(call.subagent != event.subagent for call in self.calls)
        self._prompts = [
            prompt
            for prompt in self._prompts
            if prompt.tool and not (prompt.subagent == event.subagent and (is_over or prompt.tool == event.tool))
        ]

    def _begin_turn(self, event: HookEvent, situation: Situation) -> Reply:
        if not self.in_turn or not self._vendor.reports_interruptions:
            self._end_turn(subagents_too=is_from_person(event))
        self.in_turn = True
        if not is_from_person(event):
            return Reply(context=self._context(situation))
        self.record.budget.refill()
        self.record.last_words = ""
        self.needs_briefing |= bool(situation.owned) and not self._vendor.reports_compaction
        return Reply(context=self._context(situation, everything=True))

    def _end_turn(self, *, subagents_too: bool) -> None:
        """A subagent may go on after the turn. If its end went unreported, a person's prompt makes up for that."""
        self.in_turn = False
        self._forget_calls_of(None)
        if subagents_too or not self._vendor.names_subagents:
            self.calls, self._prompts = [], []

    def _forget_calls_of(self, subagent: str | None) -> None:
        self.calls = [call for call in self.calls if call.subagent != subagent]
        self._prompts = [prompt for prompt in self._prompts if prompt.subagent != subagent]

    def _gate(self, event: HookEvent, situation: Situation, started: float) -> Reply:
        self._close_prompts(event)
        if self.record.paused:
            self.record.cut_short = True
            if self._vendor.denial_ends_turn and not event.subagent:
                self._end_turn(subagents_too=False)
            return Reply(deny=PAUSED, end_turn=True)
        self.in_turn |= not event.subagent
        if situation.losses:
            return Reply(deny=f"{MARK} This tool call was not run. {situation.losses}")
        if situation.serving and event.own_tool not in _RUN_TOOLS:
            return Reply(
                deny=f"{MARK} You are serving a task run, so your own tools are off. Answer with JSON only: call "
                f"send_mail with reply_to={situation.serving}."
            )
        if situation.reserved:
            return Reply(deny=f"{MARK} {situation.reserved}")
        self.calls.append(Call(event.call_id, event.tool, event.own_tool, event.arguments, event.subagent, started))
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
