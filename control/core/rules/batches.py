"""Many handoffs as one: offering them, dispatching them, and how they stand."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import get_args

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.bus.directory import scopes_of
from squadbus.control import governance_actions as actions
from squadbus.control.core.queues import ANY_BATCH, audience_of
from squadbus.control.core.rules import offers
from squadbus.control.core.rules.gates import held_up_by
from squadbus.control.core.rules.moves import find, move, require_offerer
from squadbus.control.core.rules.policy import require_room_to_grow
from squadbus.control.core.rules.seeking import on_offer, seeker_for
from squadbus.control.core.rules.status import untaken_since
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, question
from squadbus.control.lifecycle import OPEN_STATES
from squadbus.control.rows import Handoff, HandoffState
from squadbus.identity.names import clean_name

_ALL_STATES = get_args(HandoffState)
_MOVING = ("offered", "claimed", "unproven")
_MOST_LINKS = 20_000  # dependencies and attachments in one batch, each of which is written to the ledger


@command
def offer_batch(txn: Transaction, action: actions.OfferBatch) -> actions.BatchOffered:
    offers.charge_offer(txn)
    if sum(len(job.after) + 10 * len(job.files) for job in action.jobs) > _MOST_LINKS:
        raise Refused("too_large", "This batch has too many dependencies and files to offer at once. Split it.")
    batch, number = clean_name(action.batch, "batch name"), txn.state.last_number
    known = _known_keys(txn.state, batch) if action.skip_existing else {}
    ids = [
        known.get((job.key or "").casefold()) or f"{txn.state.squad}-{(number := number + 1)}" for job in action.jobs
    ]
    id_by_key, skipped = known | _ids_by_key(action.jobs, ids), set(known.values()).intersection(ids)
    files = {f"{file.sha256}/{file.name}": file for file in txn.attachments}
    own_ids = set(ids) - skipped
    drafts: list[Handoff] = []
    for index, job in enumerate(action.jobs):
        if ids[index] in skipped:
            continue
        try:
            if job.batch not in (None, batch) or not set(job.files) <= files.keys():
                raise Refused("invalid", "It names another batch, or a file that is not attached.")
            handoff = offers.draft(txn, job, txn.state.last_number + 1 + len(drafts))
            handoff = replace(handoff, batch=batch, job=job.key, attachments=tuple(files[name] for name in job.files))
            after = [id_by_key.get(name.casefold()) or _existing(txn, name) for name in job.after]
            drafts.append(offers.with_dependencies(txn, handoff, after, own_ids))
        except Refused as refusal:
            which = job.key or shorten(job.title, 60)
            raise Refused(refusal.code, f"Nothing was offered. Job {index + 1} ({which}): {refusal.message}") from None
    for handoff in drafts:
        offers.publish(txn, handoff)
    return actions.BatchOffered(batch, tuple(ids), tuple(id for id in ids if id in skipped))


def _known_keys(state: State, batch: str) -> dict[str, str]:
    """A key that was used twice means the later handoff."""
    saved = state.closed.handoffs(batch, _ALL_STATES, 0, state.last_number)
    unsaved = (row for row in state.unsaved.values() if isinstance(row, Handoff) and row.batch == batch)
    handoffs = sorted((*saved, *unsaved), key=lambda handoff: handoff.number)
    return {handoff.job.casefold(): handoff.id for handoff in handoffs if handoff.job is not None}


def _ids_by_key(jobs: tuple[actions.Job, ...], ids: list[str]) -> dict[str, str]:
    """Only jobs of one command can form a cycle: a handoff that exists already cannot wait for a new one."""
    keyed = [(job.key.casefold(), job, id) for job, id in zip(jobs, ids, strict=True) if job.key is not None]
    for key, count in Counter(key for key, _, _ in keyed).most_common(1):
        if count > 1:
            raise Refused("duplicate_key", f"Nothing was offered: {count} jobs have the key {key}. Give each its own.")
    try:
        TopologicalSorter({key: [name.casefold() for name in job.after] for key, job, _ in keyed}).prepare()
    except CycleError as error:
        cycle = shorten(" after ".join(reversed(error.args[1])), 500)
        raise Refused("dependency_cycle", f"Nothing was offered: these jobs wait for each other: {cycle}.") from None
    return {key: id for key, _, id in keyed}


def _existing(txn: Transaction, name: str) -> str:
    if txn.state.get(Handoff, name.strip().lower()) is None:
        raise Refused("unknown_dependency", f"It comes after {name}, which is no job's key and no handoff's id.")
    return name.strip().lower()


@command
def dispatch(txn: Transaction, action: actions.Dispatch) -> actions.Dispatched:
    batch, worker = clean_name(action.batch, "batch name"), txn.resolve(action.to)
    for pause in txn.state.pauses_in((*scopes_of(worker, batch), *scopes_of(txn.actor))):
        raise Refused("paused", f"{pause.by} paused {pause.scope}. Wait until a person resumes it.")
    seeker = seeker_for(txn.state, worker, batch)
    if action.id is None:
        handoff = next((one for one in on_offer(txn.state, seeker) if one.dispatched_to is None), None)
        if handoff is None:
            message = f"Nothing in batch {batch} is ready for {worker}. `squadbus batch show {batch}` says why."
            raise Refused("nothing_to_dispatch", message)
    else:
        handoff = find(txn, action.id)
        if handoff.batch != batch:
            raise Refused("wrong_batch", f"{handoff.id} is not in batch {batch}.")
        offered_to = audience_of(replace(handoff, dispatched_to=None))
        if offered_to not in seeker.audiences or worker == handoff.checker:
            raise Refused("not_offered_to_you", f"{worker} may not claim {handoff.id}. Name another worker.")
    require_room_to_grow(txn)
    move(txn, require_offerer(txn, handoff, "dispatch"), "dispatched", dispatched_to=worker)
    return actions.Dispatched(handoff.id, worker)


@command
def cancel_batch(txn: Transaction, action: actions.CancelBatch) -> int:
    batch = clean_name(action.batch, "batch name")
    _counts(txn.state, batch)
    # Latest first, so that dependents go before what they wait for, and are not blocked on the way.
    handoffs = [handoff for handoff in txn.state.open(Handoff).values() if handoff.batch == batch]
    handoffs = sorted(handoffs, key=lambda handoff: -handoff.number)[: actions.MAX_JOBS]
    offers.cancel_all(txn, handoffs, shorten(action.reason, 200))
    return len(handoffs)


@question
def batch(txn: Transaction, action: actions.GetBatch) -> actions.BatchReport:
    state, name = txn.state, clean_name(action.batch, "batch name")
    counts = _counts(state, name)
    after = 0 if action.after is None else find(txn, action.after).number
    rows = tuple(_row(state, handoff) for handoff in state.closed.handoffs(name, _ALL_STATES, after, action.limit))
    return actions.BatchReport(name, _batch_state(state, name, counts), dict(sorted(counts.items())), rows)


@question
def batches(txn: Transaction, action: actions.ListBatches) -> list[actions.BatchReport]:
    state, after = txn.state, action.after or ""
    names = {name for name in state.open_counts if name != ANY_BATCH and name > after}
    if not action.open:
        names.update(state.closed.batches(after, action.limit))
    return [batch(txn, actions.GetBatch(name, limit=0)) for name in sorted(names)[: action.limit]]


def _counts(state: State, batch: str) -> Counter[str]:
    if not (counts := state.open_counts.get(batch, Counter()) + state.closed.counts(batch)):
        raise Refused("unknown_batch", f"There is no batch {batch}. `squadbus batch list` shows them.")
    return counts


def _batch_state(state: State, batch: str, counts: Counter[str]) -> actions.BatchState:
    if not any(counts[name] for name in OPEN_STATES):
        return "done" if counts["done"] else "cancelled"
    if any(counts[name] for name in _MOVING):
        return "running"
    # What waits may still be set going by an approval, or by work outside the batch.
    reached = state.closed.handoffs(batch, ["waiting"], 0, counts["waiting"])
    seen = {handoff.id for handoff in reached}
    for handoff in reached:
        if handoff.state in _MOVING or handoff.approval_id is not None:
            return "running"
        fresh = [id for id in handoff.waits_for if id not in seen] if handoff.state == "waiting" else []
        seen.update(fresh)
        reached += (state.open(Handoff)[id] for id in fresh)
    return "stuck"


def _row(state: State, handoff: Handoff) -> actions.BatchRow:
    return actions.BatchRow(
        handoff.id,
        handoff.job,
        shorten(handoff.title, 100),
        handoff.state,
        handoff.owner or handoff.dispatched_to or handoff.last_owner,
        handoff.fence,
        handoff.record,
        shorten(handoff.result, 200),
        dict(Counter(one.kind for one in handoff.current_proof)),
        (handoff.approval_id,) if handoff.approval_id else handoff.waits_for[:20],
        len(held_up_by(state, handoff.id)) if handoff.state in ("blocked", "orphaned") else 0,
        handoff.progress if handoff.state == "claimed" else "",
        handoff.branch,
        untaken_since(state, handoff) is not None,
    )
