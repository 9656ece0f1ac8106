"""Saves checkpoints in the archive, and hands them out."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from squadbus.control.checkpoints import Checkpoint, GetCheckpoint, SavedRow
from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.state import State
from squadbus.control.ledger import Position
from squadbus.control.service.archive import Archive

KIND = "checkpoint"
LEAST_BYTES_BETWEEN = 500_000
# The ledger grows by this many times a checkpoint's size before the next, so they cost a fixed share of time and space.
_SPACING = 10
_PART_BYTES = 500_000


def is_due(position: Position) -> bool:
    return position.bytes_read >= max(position.next_checkpoint, LEAST_BYTES_BETWEEN)


def save_checkpoint(archive: Archive, state: State, position: Position) -> None:
    """Call it when the archive has everything up to `position`."""
    parts: list[list[SavedRow]] = [[]]
    size, closed = 0, archive.all_counts()
    for row in state.all_open():
        fields = msgspec.json.encode(row)
        if (size := size + len(fields)) > _PART_BYTES * len(parts):
            parts.append([])
        parts[-1].append(SavedRow(row.table, row.readers, Raw(fields)))
    for part in reversed(range(len(parts))):  # the first part last, since it says that the others are there
        checkpoint = Checkpoint(position.time, position.last_event, len(parts), parts[part], {} if part else closed)
        archive.keep(f"{KIND} {part}", _key(position.time), checkpoint)
    position.next_checkpoint = position.bytes_read + max(LEAST_BYTES_BETWEEN, _SPACING * (size + 40 * len(closed)))


def find_checkpoint(archive: Archive, member_id: str, action: GetCheckpoint) -> Checkpoint | None:
    kind = f"{KIND} {action.part}"
    if (key := archive.latest_key(kind, _key(action.at))) is None or not (
        found := archive.value(kind, key, Checkpoint)
    ):
        return None
    batches = ANY_BATCH, (action.batch or "").strip().lower()
    return replace(
        found,
        rows=[row for row in found.rows if not row.readers or member_id in row.readers],
        closed={batch: found.closed[batch] for batch in batches if batch in found.closed},
    )


def _key(time: int) -> str:
    return f"{time:016}"
