"""All there is to say of one item. Nothing is left out or cut short: a person may be about to approve it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from squadbus.base.text import shorten
from squadbus.bus.directory import Pause
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.presence.model import Presence
from squadbus.views import addresses, needs, wording
from squadbus.views.items import Gauge, Group, Item, Rate
from squadbus.views.source import Lookup
from squadbus.views.state import ViewState, is_news
from squadbus.views.wording import Ago, Block, Link, Moment, Name, Part, State, Toned

_OWNED = 20
_ASKS = {"action": "approval", "permission": "permission", "sender": "your answer on a new sender"}


class Fact(NamedTuple):
    label: str
    parts: list[Part]


class Details(NamedTuple):
    heading: list[Part]
    facts: list[Fact]
    records_title: str = ""
    records: tuple[Record, ...] = ()


_Facts = Iterator[tuple[str, list[Part] | Part | None]]


def describe(lookup: Lookup, state: ViewState) -> Details:
    item, records = lookup.item, lookup.records
    match item:
        case Handoff():
            facts = _facts(_handoff(item, lookup.cost))
            return Details([Toned(f"{item.id}  "), item.title], facts, "Timeline", tuple(filter(is_news, records)))
        case Presence():
            facts = _facts(_agent(item, lookup, state))
            return Details([Name(item.name)], facts, "Lately", tuple(filter(is_news, records)))
        case Record():
            heading: list[Part] = [Name(item.sender), Toned(" → "), Name(item.to)] if item.to else [Name(item.sender)]
            others = records if any(other.id != item.id for other in records) else ()
            facts = _facts(_record(item, state))
            return Details(heading, facts, "Thread" if item.kind == "mail" else "Related", others)
        case Approval():
            heading = [Name(item.asker), f" asks for {_ASKS[item.kind]}"]
            return Details(heading, _facts(_approval(item, lookup.task)))
        case Reservation():
            return Details(["Reserved by ", Name(item.holder)], _facts(_reservation(item)))
        case Group():
            return Details([Toned(f"{item.kind} "), item.name or "none"], _facts(_group(item, state)))
        case Pause():
            return Details([Toned(wording.describe_pause(item), "warn")], [Fact("since", [Moment(item.at)])])
        case Gauge():
            return Details([Toned(f"{item.label}: "), Toned(item.value, item.tone)], [])
        case Rate():
            counts = state.rate(item.kind, 60)
            return Details([f"{item.label}: {sum(counts):,} in the last minute, at most {max(counts):,} a second"], [])


def step(record: Record, of: Item, state: ViewState) -> list[Part]:
    """One record among an item's own. Mail is given whole."""
    if isinstance(of, Handoff) and record.kind == "handoff" and record.event is not None:
        return [State(record.event), Toned(" by "), Name(record.sender), Toned(f"  {wording.detail_of(record)}")]
    if record.kind == "mail":
        return [Name(record.sender), Toned(" → "), Name(record.to or ""), Block(record.text)]
    return [Name(record.sender), " ", *wording.happening(record, state)]


def _facts(facts: Iterable[tuple[str, list[Part] | Part | None]]) -> list[Fact]:
    return [Fact(label, value if isinstance(value, list) else [value]) for label, value in facts if value]


def _block(text: str, is_code: bool = False) -> Block | None:
    return Block(text.strip("\n"), is_code) if text else None


def _data(data: Any) -> list[Part]:
    """As JSON; but a field of many lines, such as a script or a patch, follows on lines of its own."""
    if data is None:
        return []
    blocks: list[str] = []

    def without_long(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {name: without_long(field, (*path, name)) for name, field in value.items()}
        if isinstance(value, str) and "\n" in value and path:
            blocks.append(f"{'.'.join(msgspec.json.encode(name).decode() for name in path)}:\n{value}")
            return "(below)"
        return value

    blocks.insert(0, msgspec.json.format(msgspec.json.encode(without_long(data, ()))).decode())
    return [Block(text, is_code=True) for text in blocks]


def _handoffs(ids: Iterable[str]) -> list[Part]:
    parts: list[Part] = [part for id in ids for part in (", ", Link(id, addresses.handoff(id)))]
    return parts[1:]


def _handoff(handoff: Handoff, cost: str | None) -> _Facts:
    yield "state", [State(handoff.state), "  ", Ago(handoff.changed_at)]
    yield "result" if handoff.state in ("done", "unproven") else "why", _block(handoff.result)
    if handoff.owner and handoff.progress:
        yield "progress", [handoff.progress, "  ", Ago(handoff.progress_at)]
    yield "review", _block(handoff.review)
    yield from _task(handoff)
    if handoff.owner:
        held = f", lease {wording.duration(handoff.lease)}, fence {handoff.fence}"
        yield "owner", [Name(handoff.owner), Toned(held)]
    elif handoff.last_owner:
        yield "worker", Name(handoff.last_owner)
    yield "cost", cost
    yield "branch", handoff.branch
    yield "moving to", handoff.transfer_to and Name(handoff.transfer_to)
    yield "sent to", handoff.dispatched_to and Name(handoff.dispatched_to)
    yield "waits for", _handoffs(handoff.waits_for)
    if handoff.approval_id and handoff.state == "waiting":
        yield "waits for", Link(handoff.approval_id, addresses.approval(handoff.approval_id))
    yield "holds up", _handoffs(handoff.holds_up)
    for proof in handoff.proof:
        earlier = Toned("  from an earlier claim" * (proof not in handoff.current_proof), "warn")
        what = proof.attachment.name if proof.attachment else proof.digest[:12]
        yield "evidence", [f"{proof.kind.replace('_', ' ')} {what}", Toned(" by "), Name(proof.by), earlier]
    yield "outcome", _data(handoff.result_data)


def _task(handoff: Handoff) -> _Facts:
    """What was offered, and on what terms."""
    yield "task", _block(handoff.text)
    yield "data", _data(handoff.data)
    yield "files", ", ".join(file.name for file in handoff.attachments)
    wanted = handoff.to or (f"capability {handoff.capability}" if handoff.capability else "anyone")
    yield "offer", [Name(handoff.offerer), Toned(", for "), wanted]
    yield "batch", handoff.batch and Link(handoff.batch, addresses.batch(handoff.batch))
    yield "attempts", str(handoff.attempts) if handoff.attempts > 1 else None
    if handoff.deadline:
        yield "deadline", [Moment(handoff.deadline), Toned(" overdue" * handoff.overdue, "warn")]
    yield "checker", handoff.checker and Name(handoff.checker)
    yield "must show", ", ".join(handoff.evidence)


def _approval(approval: Approval, task: Handoff | None) -> _Facts:
    yield "action", _block(approval.deed, is_code=approval.kind == "permission")
    if task is not None:
        yield "handoff", [Link(task.id, addresses.handoff(task.id)), f"  {task.title}"]
        yield from _task(task)
    elif approval.handoff is None:  # for a handoff they are only the hash of its terms
        yield "details", _data(approval.details)
    decided: list[Part] = [Toned(" by "), Name(approval.decided_by)] if approval.decided_by else []
    yield "state", [State(approval.state), *decided, Toned(" for this run" * approval.lasting)]
    yield "reason", _block(approval.reason)
    yield "expires", Moment(approval.expires) if approval.is_open else None
    yield "digest", Toned(shorten(approval.digest, 17))


def _group(group: Group, state: ViewState) -> _Facts:
    yield "handoffs" if group.kind == "batch" else "agents", wording.tally(group.counts) if group.counts else None
    if group.kind == "member":
        policy = next((policy for policy in state.policies if policy.member == group.name), None)
        yield "limits", wording.describe_limits(policy) if policy else "none"
    yield "pause", wording.describe_pause(pause) if (pause := state.pause_of(group.scope)) else None


def _reservation(reservation: Reservation) -> _Facts:
    yield "resources", ", ".join(reservation.resources)
    yield "paths", _block("\n".join(reservation.paths), is_code=True)
    yield "reason", reservation.reason
    yield "fence", str(reservation.fence)


def _agent(agent: Presence, lookup: Lookup, state: ViewState) -> _Facts:
    yield "state", [State(agent.state), f", {wording.describe_stop(agent)}" if agent.stop else ""]
    yield "doing", agent.activity
    yield "refused", agent.refused
    yield "runs on", " · ".join(filter(None, (agent.vendor, agent.model, agent.host)))
    yield "works in", " @ ".join(filter(None, (agent.repository, agent.branch)))
    yield "can do", ", ".join(agent.capabilities)
    yield "progress", Ago(agent.last_progress) if agent.last_progress else None
    for handoff in [handoff for handoff in state.handoffs.values() if handoff.owner == agent.name][:_OWNED]:
        yield "owns", [Link(handoff.id, addresses.handoff(handoff.id)), f" {handoff.title}"]
    if lookup.report:
        yield "process", [lookup.report.text, "  ", Ago(lookup.report.time)]


def _record(record: Record, state: ViewState) -> _Facts:
    alert = needs.alert_in(record)
    yield "text", _block(record.text)
    yield "for", record.on_behalf_of
    yield "data", _data(record.data) if record.event is None and alert is None else None
    yield "files", ", ".join(file.name for file in record.attachments)
    for key in (alert.about,) if alert and alert.about else record.about:
        path = addresses.handoff(key) if key in state.handoffs else None
        yield "about", Name(key) if key in state.roster else Link(key, path) if path else key
    yield "stored", Moment(record.time)
    if delivery := state.deliveries.get(record.id):
        yield "shown", Moment(delivery.shown) if delivery.shown else None
        yield "answered", Moment(delivery.answered) if delivery.answered else None
    yield "id", Toned(record.id)
