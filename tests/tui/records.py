"""History records made up for tests that need no hub."""

import itertools

from squadbus.bus.wire.history import Record

START = 1_800_000_000_000
_positions = itertools.count(1)


def record(kind, sender="bob/coder", time=START, **fields):
    position = next(_positions)
    return Record(position, f"r-{position}", time, kind, sender, **fields)


def offered(id, title="A job", time=START, **fields):
    row = {"id": id, "state": "offered", "title": title, "offerer": "alice", "lease": 60, "offered_at": time}
    return record("handoff", "alice", time, event="offered", text=f"{id}: offered", about=(id,), data=row | fields)


def moved(id, state, time=START, **fields):
    return record("handoff", time=time, event=state, text=f"{id}: {state}", about=(id,), data={"state": state} | fields)
