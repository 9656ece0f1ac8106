"""Whether the scenario went as planned, judged from the hub's own history."""

from typing import NamedTuple

from squadbus.bus.wire.history import Record
from squadbus.cli.demo_squad.agents import CODERS, FIX


class Check(NamedTuple):
    claim: str
    holds: bool


def check_outcome(records: list[Record], fences: list[int]) -> list[Check]:
    """`fences` are those of the fix's first owner and its second."""
    work = [record for record in records if record.kind == "handoff"]
    fix = [record for record in work if FIX in record.text]
    events = [record.event for record in fix]
    owners = [record.sender for record in fix if record.event == "claimed"]
    mail = [record for record in records if record.kind == "mail"]
    losers = [record.sender for record in mail if record.data == {"code": "already_claimed"}]
    pause = [record.position for record in records if record.kind == "pause"]
    paused = [record for record in records if len(pause) == 2 and pause[0] < record.position < pause[1]]
    return [
        Check("Agents asked and answered each other", any("/" in (one.to or "") and one.reply_to for one in mail)),
        Check("Two coders raced: one won, and one was refused", sorted(owners[:1] + losers) == sorted(CODERS)),
        Check(
            "The killed owner's handoff was orphaned, and retried only on command",
            events[:5] == ["offered", "claimed", "orphaned", "retried", "claimed"],
        ),
        Check(
            "The other coder finished it, under a higher fence",
            events[-1:] == ["done"] and [fix[-1].sender] == losers and fences[0] < fences[1],
        ),
        Check(
            "During the pause mail flowed and work was offered, but none was claimed",
            any(record.kind == "mail" for record in paused)
            and {"offered", "claimed"} & {record.event for record in paused} == {"offered"},
        ),
    ]
