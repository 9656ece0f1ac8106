"""A status in words, for the present and for a past moment."""

from collections.abc import Iterable

import msgspec

from squadbus.base.text import one_line
from squadbus.bus.directory import Member, Pause
from squadbus.cli.pauses import describe_pause
from squadbus.control.squad_actions import Brief, Status


def state_cell(state: str, untaken: bool = False) -> str:
    return "untaken" if untaken else "in review" if state == "unproven" else state


def with_all_pauses(mine: Status, pauses: Iterable[Pause]) -> Status:
    more = {name: count for name, count in mine.more.items() if name != "paused"}
    return msgspec.structs.replace(mine, paused=tuple(pauses), more=more)


def describe_member(member: Member) -> str:
    return " ".join(["member", member.name, *member.roles])


def describe_status(mine: Status) -> list[str]:
    lines = [f"You are {mine.me}", *map(describe_pause, mine.paused)]
    for heading in ("paused", "owns", "next", "stuck", "waits", "decide", "holds"):
        if heading != "paused":
            lines += [f"{heading:<7}{_brief(brief)}" for brief in getattr(mine, heading)]
        if heading in mine.more:
            lines.append(f"{heading:<7}and {mine.more[heading]} more")
    return [*lines, f"Handoffs: {describe_counts(mine.counts) or 'none'}"]


def _brief(brief: Brief) -> str:
    facts = f"fence {brief.fence}" if brief.fence else None, brief.state and state_cell(brief.state), brief.note
    detail = ", ".join(filter(None, facts))
    return f"{brief.id}  {one_line(brief.title)}" + (f" ({detail})" if detail else "")


def describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {state_cell(name)}" for name, count in counts.items())
