"""The open rows as they were at points along the ledger, so that a past moment needs only the events since one."""

from typing import Any

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Count, Model


class SavedRow(Model, frozen=True, array_like=True):
    table: str
    readers: tuple[str, ...]
    fields: Any


class Checkpoint(Model, frozen=True):
    """One part of it."""

    time: int
    last_event: str  # its id in history
    parts: int
    rows: list[SavedRow]
    closed: dict[str, dict[str, int]] = {}  # batch -> state -> count


class GetCheckpoint(Action[Checkpoint | None], frozen=True, tag="checkpoint"):
    """The latest checkpoint at or before a time, without the rows that you may not read."""

    at: Count
    batch: str | None = None
    part: Count = 0
