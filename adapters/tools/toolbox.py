"""One agent's tools, for any transport. Keep it for as long as the agent lives: it holds and renews its claims."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from squadbus.adapters.tools import definitions as tools
from squadbus.adapters.tools.definitions import Tool, ToolResult
from squadbus.adapters.tools.governed_tools import GovernedTools
from squadbus.adapters.tools.mail_tools import MailTools
from squadbus.adapters.tools.pages import Pages
from squadbus.adapters.tools.repeats import Repeats
from squadbus.adapters.tools.sender_filter import SenderFilter
from squadbus.adapters.tools.subagents import SUBAGENT
from squadbus.adapters.tools.unread_mail import UnreadMail
from squadbus.adapters.tools.work_tools import WorkTools
from squadbus.adapters.tools.workspace import Workspace
from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.sdk.agent import Agent

_ADDED_BY_CLIENTS = ("wait_for_previous",)  # by Gemini CLI
_MEANINGS = {
    "`squadbus who`": "The who tool",
    "`squadbus handoff list`": "The status tool",
    "`squadbus batch list`": "The status tool",
    "`squadbus approval list`": "The status tool",
}


class Toolbox:
    """No tool touches the disk outside `folder`, nor any of it without one.

    An owner that sees turns begin and results arrive sets `hooked`. It then sets the agent's cause, and confirms mail.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        folder: Path | None = None,
        leave_out: Collection[str] = (),
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.hooked = False
        self.tools = {name: tool for name, tool in tools.TOOLS.items() if name not in leave_out}
        self.may_wait: Callable[[], bool] = lambda: True  # asked when mail ends a wait
        self.sender_filter = SenderFilter(agent)
        self.workspace = Workspace(folder, agent.home.path)
        self.unread_mail = UnreadMail(agent, self.sender_filter, on_change)
        self.work = WorkTools(agent, self.unread_mail, self.sender_filter, self.workspace)
        self._governed = GovernedTools(agent, self.sender_filter, self.workspace)
        self.repeats = Repeats()
        self._agent = agent
        self._mail = MailTools(agent, self.unread_mail, self.sender_filter, self.workspace)
        self._pages = Pages()

    async def __aenter__(self) -> Self:
        if tools.ClaimWork.name in self.tools:
            await self.work.adopt()
        await self._governed.adopt()
        await self.unread_mail.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.unread_mail.close()

    async def call(self, name: str, arguments: dict[str, Any], subagent: str | None = None) -> ToolResult:
        """A refusal is a result too. A subagent shares its parent's name, but has its own mail, claims and repeats."""
        self._agent.heartbeat.progress()
        token = SUBAGENT.set(subagent)
        try:
            call = self._parse(name, arguments)
            if losses := await self.take_losses(subagent):
                raise Refused("claim_lost", f"This call was not run. {losses}")
            if isinstance(call, tools.More):
                return ToolResult(self._pages.get(call.page))
            return ToolResult(self._pages.first(await self._run(call)))
        except SquadbusError as error:
            if error.code == "paused" and self.sender_filter.withholds(*(one.by for one in self._agent.squad.pauses)):
                return ToolResult("That work is paused. Wait until a person resumes it. [paused]", is_error=True)
            return ToolResult(_explain(error), is_error=True)
        finally:
            SUBAGENT.reset(token)

    async def take_mail(self) -> str | None:
        """What `read_mail` would give, if any of it is worth a turn: for an owner that writes the model's prompts."""
        return await self._read_mail(tools.ReadMail()) if self.unread_mail.has_news() else None

    async def take_losses(self, subagent: str | None = None) -> str | None:
        reservations = None if subagent else self._governed.take_losses(self.work.owned)
        losses = " ".join(filter(None, [await self.work.take_losses(subagent), reservations]))
        if losses:
            self.repeats.forget()
        return losses or None

    def _parse(self, name: str, arguments: dict[str, Any]) -> Tool:
        if name not in self.tools:
            raise Refused("unknown_tool", f"There is no such tool. Use one of: {', '.join(self.tools)}.")
        given = {key: value for key, value in arguments.items() if value is not None and key not in _ADDED_BY_CLIENTS}
        try:
            return msgspec.convert(given, tools.TOOLS[name], strict=False)
        except msgspec.ValidationError as error:
            fields = ", ".join(tools.TOOLS[name].__struct_fields__)
            raise Refused("invalid", f"{str(error)[:300]}. Call {name} again; it takes: {fields}.") from None

    async def _run(self, call: Tool) -> str:
        if isinstance(call, tools.ReadMail):
            return await self._read_mail(call)
        groups = self._mail, self.work, self._governed
        handler = next(getattr(group, call.name) for group in groups if hasattr(group, call.name))
        before = set(self.work.claims)
        text: str = await (self.repeats.run(call, partial(handler, call)) if call.acts else handler(call))
        if not self.hooked:
            self._agent.cause = next(iter(self.work.claims.keys() - before), self._agent.cause)
        return text

    async def _read_mail(self, call: tools.ReadMail) -> str:
        subagent = SUBAGENT.get()
        had_mail, interruptions = self.unread_mail.has_news(subagent), self.unread_mail.interruptions[subagent]
        await self.unread_mail.wait(min(call.wait, tools.MAX_WAIT_SECONDS), subagent)
        if self.unread_mail.interruptions[subagent] != interruptions:  # Gemini CLI does not cancel an abandoned call.
            raise Refused("interrupted", "The wait was interrupted. Call read_mail again.")
        if call.wait and not had_mail and self.unread_mail.has_news(subagent) and not self.may_wait():
            raise Refused("budget_spent", "You have talked with other agents long enough. End your turn; mail is kept.")
        text, letters = await self._mail.read_page()
        if letters:
            self.repeats.forget()
        if letters and not self.hooked:
            self.unread_mail.confirm(subagent)
            notice = letters[-1].item.body.notice
            self._agent.cause = notice.about if notice and ":" not in notice.about else letters[-1].id
        return text


def _explain(error: SquadbusError) -> str:
    if isinstance(error, Unreachable):
        return (
            "The squad's hub did not answer, so it is unknown whether this took effect. Go on with other work, and try "
            f"the same call later. [{error.code}]"
        )
    text = str(error)
    for command, tool in _MEANINGS.items():
        text = text.replace(command, tool)
    return text
