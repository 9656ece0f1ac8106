"""What a person can do from the view. Each key opens a form that names its target, and nothing happens before Enter."""

from collections import Counter

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.sdk.agent import Agent
from squadbus.tui import governing
from squadbus.tui.forms import REASON, Field, Form, Move, batch_of
from squadbus.tui.listings import tally
from squadbus.tui.picture import Picture, Report
from squadbus.tui.row_models import Group, Thing
from squadbus.tui.rows import describe_pause


def _pause(thing: Thing | None, picture: Picture) -> Form | None:
    scope = _scope_of(thing)
    return _pause_form(scope) if scope and not picture.pause_of(scope) else None


def _pause_squad(thing: Thing | None, picture: Picture) -> Form | None:
    return None if picture.pause_of("squad") else _pause_form("squad")


def _resume(thing: Thing | None, picture: Picture) -> Form | None:
    scope = _scope_of(thing)
    return _resume_form(scope) if scope and picture.pause_of(scope) else None


def _resume_squad(thing: Thing | None, picture: Picture) -> Form | None:
    return _resume_form("squad") if picture.pause_of("squad") else None


def _pause_form(scope: str) -> Form:
    async def submit(agent: Agent, reason: str) -> str:
        target, batch = _target_and_batch(scope)
        paused = await agent.pause(target, batch=batch, reason=reason)
        stops = "unknown" if paused.agents is None else tally(Counter(paused.agents.values()))
        return f"Paused {_named(scope)}. Agents: {stops}."

    return Form(f"Pause {_named(scope)}", [REASON], submit)


def _resume_form(scope: str) -> Form:
    async def submit(agent: Agent) -> str:
        target, batch = _target_and_batch(scope)
        resumed = await agent.resume(target, batch=batch)
        return " ".join([f"Resumed {_named(scope)}.", *(f"{describe_pause(p)}." for p in resumed.still_paused[:3])])

    return Form(f"Resume {_named(scope)}", [], submit)


def _message(thing: Thing | None, picture: Picture) -> Form:
    mail = thing if isinstance(thing, Record) and thing.kind == "mail" else None
    to = _address_of(thing, picture)
    channels = {record.to for record in picture.feed if record.to and record.to.startswith("#")}

    async def submit(agent: Agent, recipient: str, text: str) -> str:
        if mail is None or recipient != to:
            return f"Sent to {(await agent.send(recipient, text)).to}."
        sent = await agent.send(recipient, text, thread=mail.thread or mail.id, reply_to=mail.id, cause=mail.id)
        return f"Replied to {sent.to}."

    fields = [
        Field("To", to, "an agent, a person or a #channel", True, (*picture.roster, *channels)),
        Field("Text", required=True),
    ]
    return Form("Reply" if mail else "Message", fields, submit, mail)


def _offer(thing: Thing | None, picture: Picture) -> Form:
    async def submit(agent: Agent, title: str, text: str, to: str, batch: str) -> str:
        return f"Offered {(await agent.offer(title, text, to=to or None, batch=batch or None)).id}."

    batches = tuple(picture.health.batches) if picture.health else ()
    fields = [
        Field("Title", required=True),
        Field("Task", hint="instructions, optional"),
        Field("To", thing.name if isinstance(thing, Presence) else "", "anyone", suggestions=tuple(picture.roster)),
        Field("Batch", batch_of(thing), "none", suggestions=batches),
    ]
    return Form("Offer work", fields, submit)


def _retry(thing: Thing | None, picture: Picture) -> Form | None:
    if not isinstance(thing, Handoff) or thing.state not in ("blocked", "orphaned"):
        return None

    async def submit(agent: Agent, text: str, to: str) -> str:
        moved = await agent.retry(thing.id, to=to or None, text=text)
        return f"{moved.id} is {moved.state} again."

    fields = [
        Field("Add", hint="an answer or more instructions, optional"),
        Field("To", hint="as before", suggestions=tuple(picture.roster)),
    ]
    return Form(f"Retry {thing.id}", fields, submit, thing)


def _cancel(thing: Thing | None, picture: Picture) -> Form | None:
    if not isinstance(thing, Handoff) or not thing.is_open:
        return None

    async def submit(agent: Agent, reason: str) -> str:
        return f"Cancelled {(await agent.cancel(thing.id, reason)).id}."

    return Form(f"Cancel {thing.id}", [REASON], submit, thing)


MOVES = (
    *governing.DECISIONS,
    Move("t", "retry", "Retry a blocked or orphaned handoff", _retry),
    Move("x", "cancel", "Cancel a handoff", _cancel),
    Move("R", "resume all", "Resume the whole squad", _resume_squad),
    Move("m", "message", "Write to an agent or a channel, or reply", _message),
    Move("p", "pause", "Pause the selected agent, member or batch", _pause),
    Move("r", "resume", "Resume the selected agent, member or batch", _resume),
    Move("o", "offer", "Offer work", _offer),
    Move("P", "pause all", "Pause the whole squad", _pause_squad),
    *governing.SETTINGS,
)


def possible(thing: Thing | None, picture: Picture) -> list[tuple[Move, Form]]:
    return [(move, form) for move in MOVES if (form := move.form(thing, picture))]


def _scope_of(thing: Thing | None) -> str | None:
    match thing:
        case Presence():
            return f"{'agent' if '/' in thing.name else 'member'}:{thing.name}"
        case Report():
            return f"agent:{thing.agent}"
        case Group(kind="member" | "batch") if thing.name:
            return thing.scope
        case Handoff(batch=str(batch)):
            return f"batch:{batch}"
        case Pause():
            return thing.scope
    return None


def _target_and_batch(scope: str) -> tuple[str | None, str | None]:
    kind, _, name = scope.partition(":")
    return (None, name) if kind == "batch" else (name or None, None)


def _named(scope: str) -> str:
    return "the whole squad" if scope == "squad" else scope.replace(":", " ")


def _address_of(thing: Thing | None, picture: Picture) -> str:
    match thing:
        case Presence() | Group(kind="member"):
            return thing.name
        case Report():
            return thing.agent
        case Handoff():
            return thing.owner or thing.last_owner or thing.offerer
        case Approval():
            return thing.asker
        case Reservation():
            return thing.holder
        case Record(to=str(to)) if to.startswith("#") or thing.sender == picture.me:
            return to
        case Record() if thing.sender != HUB:
            return thing.sender
    return ""
