"""What a person can do from either view. Each action gives a form that names its target, and acts when that is sent."""

from collections import Counter
from collections.abc import Container
from functools import partial

from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.identity.names import HUB
from squadbus.presence.model import Presence
from squadbus.views import governance
from squadbus.views.forms import REASON, Field, Form, ViewAction, batch_of
from squadbus.views.items import Group, Item, is_on_the_hub, key_of
from squadbus.views.live import Live
from squadbus.views.state import ViewState
from squadbus.views.wording import describe_pause, tally


def _pause(item: Item | None, state: ViewState, scope: str | None = None) -> Form | None:
    scope = scope or _scope_of(item)
    return _pause_form(scope, REASON) if scope and not state.pause_of(scope) else None


def _pause_now(item: Item | None, state: ViewState) -> Form | None:
    """For a pause that still waits for tool calls to end: the item's own, or else the squad's."""
    pause = state.pause_of(_scope_of(item) or "squad") or state.pause_of("squad")
    if pause is None or pause.now or all(agent.stop != "mid_tool" for agent in state.roster.values()):
        return None
    return _pause_form(pause.scope, REASON._replace(value=pause.reason), now=True)


def _pause_form(scope: str, reason_field: Field, now: bool = False) -> Form:
    async def submit(live: Live, request_id: str, reason: str) -> str:
        target, batch = _target_and_batch(scope)
        paused = await live.agent.pause(target, batch=batch, reason=reason, now=now, request_id=request_id)
        stops = "unknown" if paused.agents is None else tally(Counter(paused.agents.values()))
        return f"Paused {_named(scope)}. Agents: {stops}."

    return Form(f"Pause {_named(scope)}" + " now, and suspend its tool calls" * now, [reason_field], submit)


def _resume(item: Item | None, state: ViewState, scope: str | None = None) -> Form | None:
    if not ((scope := scope or _scope_of(item)) and state.pause_of(scope)):
        return None

    async def submit(live: Live, request_id: str) -> str:
        target, batch = _target_and_batch(scope)
        resumed = await live.agent.resume(target, batch=batch, request_id=request_id)
        return " ".join([f"Resumed {_named(scope)}.", *(f"{describe_pause(p)}." for p in resumed.still_paused[:3])])

    return Form(f"Resume {_named(scope)}", [], submit)


def _message(item: Item | None, state: ViewState) -> Form:
    mail = item if isinstance(item, Record) and item.kind == "mail" and is_on_the_hub(item) else None
    to = _address_of(item, state)
    channels = {record.to for record in state.feed if record.to and record.to.startswith("#")}

    async def submit(live: Live, request_id: str, recipient: str, text: str) -> str:
        if mail is None or recipient != to:
            return f"Sent to {(await live.agent.send(recipient, text, request_id=request_id)).to}."
        thread = mail.thread or mail.id
        sent = await live.agent.send(to, text, thread=thread, reply_to=mail.id, cause=mail.id, request_id=request_id)
        return f"Replied to {sent.to}."

    fields = [
        Field("To", to, "an agent, a person or a #channel", True, (*state.roster, *channels)),
        Field("Text", required=True, is_prose=True),
    ]
    return Form("Reply" if mail else "Message", fields, submit, mail)


def _offer(item: Item | None, state: ViewState) -> Form:
    async def submit(live: Live, request_id: str, title: str, text: str, to: str, batch: str) -> str:
        title, _, rest = title.strip().partition("\n")  # a task that was pasted whole into the first field
        text = "\n\n".join(filter(None, (rest.strip("\n"), text)))
        offered = await live.agent.offer(title, text, to=to or None, batch=batch or None, request_id=request_id)
        return f"Offered {offered.id}."

    batches = tuple(state.health.batches) if state.health else ()
    fields = [
        Field("Title", required=True, is_prose=True),
        Field("Task", hint="instructions, optional", is_prose=True),
        Field("To", item.name if isinstance(item, Presence) else "", "anyone", suggestions=tuple(state.roster)),
        Field("Batch", batch_of(item), "none", suggestions=batches),
    ]
    return Form("Offer work", fields, submit)


def _retry(item: Item | None, state: ViewState) -> Form | None:
    if not isinstance(item, Handoff) or item.state not in ("blocked", "orphaned"):
        return None

    async def submit(live: Live, request_id: str, text: str, to: str) -> str:
        moved = await live.agent.retry(item.id, to=to or None, text=text, request_id=request_id)
        return f"{moved.id} is {moved.state} again."

    fields = [
        Field("Answer", hint="or more instructions, optional", is_prose=True),
        Field("To", hint="as before", suggestions=tuple(state.roster)),
    ]
    return Form(f"Retry {item.id}", fields, submit, item)


def _cancel(item: Item | None, state: ViewState) -> Form | None:
    if not isinstance(item, Handoff) or not item.is_open:
        return None

    async def submit(live: Live, request_id: str, reason: str) -> str:
        return f"Cancelled {(await live.agent.cancel(item.id, reason, request_id=request_id)).id}."

    return Form(f"Cancel {item.id}", [REASON], submit, item)


def _dismiss(item: Item | None, state: ViewState) -> Form | None:
    key = None if item is None else key_of(item)
    need = next((need for need in state.needs if need.can_dismiss and key_of(need.subject) == key), None)
    if need is None:
        return None

    async def submit(live: Live, request_id: str) -> str:
        await live.needs.dismiss([need])
        return "Dismissed."

    return Form("Dismiss it from your list", [], submit, item)


ACTIONS = (
    *governance.DECISIONS,
    ViewAction("t", "retry", "Retry a blocked or orphaned handoff", _retry),
    ViewAction("x", "cancel", "Cancel a handoff", _cancel),
    ViewAction("R", "resume all", "Resume the whole squad", partial(_resume, scope="squad")),
    ViewAction("N", "pause now", "Suspend the tool calls that a pause waits for", _pause_now),
    ViewAction("m", "message", "Write to an agent or a channel, or reply", _message),
    ViewAction("z", "dismiss", "Take it off your list, on all your devices", _dismiss),
    ViewAction("p", "pause", "Pause the selected agent, member or batch", _pause),
    ViewAction("r", "resume", "Resume the selected agent, member or batch", _resume),
    ViewAction("o", "offer", "Offer work", _offer),
    ViewAction("P", "pause all", "Pause the whole squad", partial(_pause, scope="squad")),
    *governance.SETTINGS,
)


def possible(item: Item | None, state: ViewState, words: Container[str] | None = None) -> list[tuple[ViewAction, Form]]:
    """With `words`, only the actions of those names."""
    named = (action for action in ACTIONS if words is None or action.word in words)
    return [(action, form) for action in named if (form := action.form(item, state))]


def _scope_of(item: Item | None) -> str | None:
    match item:
        case Presence():
            return f"{'agent' if '/' in item.name else 'member'}:{item.name}"
        case Group(kind="member" | "batch") if item.name:
            return item.scope
        case Handoff(batch=str(batch)):
            return f"batch:{batch}"
        case Pause():
            return item.scope
    return None


def _target_and_batch(scope: str) -> tuple[str | None, str | None]:
    kind, _, name = scope.partition(":")
    return (None, name) if kind == "batch" else (name or None, None)


def _named(scope: str) -> str:
    return "the whole squad" if scope == "squad" else scope.replace(":", " ")


def _address_of(item: Item | None, state: ViewState) -> str:
    match item:
        case Presence() | Group(kind="member"):
            return item.name
        case Handoff():
            return item.owner or item.last_owner or item.offerer
        case Approval():
            return item.asker
        case Reservation():
            return item.holder
        case Record(to=str(to)) if to.startswith("#") or item.sender == state.me:
            return to
        case Record() if item.sender != HUB and is_on_the_hub(item):
            return item.sender
    return ""
