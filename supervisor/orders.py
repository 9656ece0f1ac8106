"""A person's commands, carried out the same way whether they were typed here or came from another machine.

From another machine, an order is the data of the SDK's `ask`, and its answer that of the reply.
"""

import time
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.sdk.agent import Agent
from squadbus.sdk.mail import Message
from squadbus.supervisor import lifecycle
from squadbus.supervisor.launch import Budget, Spec, WatchedProcess
from squadbus.supervisor.states import State
from squadbus.supervisor.store import AgentStatus, Store
from squadbus.supervisor.usage import Usage

NAME_PREFIX = "supervisor-"
ORDER_SECONDS = 60
RECENT_SECONDS = 3600


class Order(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    action: Literal["spawn", "stop", "recycle", "budget", "list", "show"]
    name: str = ""
    spec: Spec | None = None
    budget: Budget | None = None
    everything: bool = False
    version: Literal[1] = 1


class Row(msgspec.Struct, frozen=True):
    """One agent, as people are shown it."""

    id: str
    name: str
    state: State
    detail: str
    quote: str
    complaint: str
    since: float
    vendor: str | None
    model: str | None
    launched: bool
    pid: int
    started: float
    cwd: str
    cpu_percent: float
    memory_mb: float
    usage: Usage
    handoffs: dict[str, Usage]
    budget: Budget
    folder: str
    lacks: tuple[str, ...] = ()


class Answer(msgspec.Struct, frozen=True):
    rows: list[Row] = []
    refusal: tuple[str, str] | None = None


def carry_out(store: Store, order: Order, person: str, *, from_afar: bool = False) -> list[Row]:
    """An order from another machine reaches only the squad's own agents."""
    if order.action == "list":
        recent = 0 if order.everything else time.time() - RECENT_SECONDS
        listed = store.statuses(shared_only=from_afar)
        return [
            _row(store, record, status) for record, status in listed if not status.has_ended or status.since > recent
        ]
    record = lifecycle.spawn(store, order.spec, person) if order.spec else store.find(order.name, shared_only=from_afar)
    if order.action == "stop":
        lifecycle.stop(store, record)
    elif order.action == "recycle":
        record = lifecycle.recycle(store, record, person)
    status = next(status for found, status in store.statuses() if found.id == record.id)
    if order.action == "budget":
        if status.has_ended:
            raise Refused("not_running", f"{status.name} has ended. `squadbus supervise recycle` launches it again.")
        lifecycle.set_budget(store, record, order.budget or Budget(), status)
    if order.action == "stop" and not status.has_ended:
        status.state, status.detail, status.quote = "stopped", "", ""
    return [_row(store, record, status)]


def _row(store: Store, record: WatchedProcess, status: AgentStatus) -> Row:
    folder = store.folder(record.id)
    known = {name: getattr(status, name) for name in Row.__struct_fields__ if name in AgentStatus.__struct_fields__}
    known["usage"] = status.usage.plus(status.nested)
    return Row(
        id=record.id,
        vendor=record.vendor,
        model=record.spec.model if record.spec else None,
        launched=record.spec is not None,
        pid=record.process.pid,
        started=record.process.started,
        cwd=record.cwd,
        budget=folder.read_budget(record),
        folder=str(folder.path),
        lacks=record.lacks,
        **known,
    )


def accept(store: Store, message: Message, squad: str) -> Order:
    """The order in a message, if it is a fresh one from a person whom this machine allows."""
    signer = message.letter.signer
    if signer.role != "person" or message.letter.on_behalf_of:
        raise Refused("not_a_person", "Only a person gives a supervisor orders.")
    if signer.squad != squad or signer.member_id not in store.settings().allowed:
        advice = f"Its member can run `squadbus supervise allow {signer.member}` there."
        raise Refused("not_allowed", f"That machine takes no orders from {message.sender}. {advice}")
    if message.possible_repeat or abs(time.time() - message.letter.time / 1000) > ORDER_SECONDS:
        raise Refused("expired", "The order waited too long, or the two clocks differ. Check, then give it again.")
    try:
        order = msgspec.convert(message.data, Order)
    except msgspec.ValidationError as error:
        raise Refused("invalid", f"This is not an order: {error}") from None
    if (order.action == "spawn") != (order.spec is not None):
        raise Refused("invalid", "An order to spawn has a spec, and no other does.")
    return order


async def send(agent: Agent, machine: str, order: Order) -> list[Row]:
    """Give an order to another machine, named by its member or by its supervisor's address."""
    roster = await agent.who(machine)
    live = [each.name for each in roster if f"/{NAME_PREFIX}" in each.name and each.state != "offline"]
    if not live:
        raise Refused("no_supervisor", f"{machine} has no supervisor online. Run `squadbus supervise up` there.")
    if len(live) > 1:
        raise Refused("ambiguous_recipient", f"{machine} has several machines. Name one: {', '.join(live)}.")
    reply = await agent.ask(live[0], f"Order: {order.action}", data=order, timeout=ORDER_SECONDS + 30)
    try:
        answer = msgspec.convert(reply.data, Answer)
    except msgspec.ValidationError as error:
        raise Refused("invalid", f"{live[0]} did not answer as a supervisor does: {error}") from None
    if answer.refusal:
        raise Refused(*answer.refusal)
    return answer.rows
