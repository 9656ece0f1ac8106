"""How much the index may take in. It can be rebuilt, so it never uses up the room that pausing and deleting need."""

from squadbus.base.errors import Refused
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import disk

_LEAST_FREE = 8 * 1024 * 1024
_TRICKLE_BYTES = 1024 * 1024  # enough for the pauses and alerts of a disk that is full
_GROWTH = 4  # an index can grow by several times what it takes in


class Allowance:
    def __init__(self, folder: HubFolder) -> None:
        self._folder = folder
        self._trickle_ends: int | None = None

    def left(self, bytes_taken: int) -> int:
        """How many more bytes of frames may be indexed now."""
        space = disk.measure(self._folder)
        if space.spare > _GROWTH * _TRICKLE_BYTES:
            self._trickle_ends = None
            return space.spare // _GROWTH
        if self._trickle_ends is None:
            self._trickle_ends = bytes_taken + _TRICKLE_BYTES
        return max(0, self._trickle_ends - bytes_taken) if space.free > _LEAST_FREE else 0


def index_unwritable() -> Refused:
    return Refused(
        "index_unwritable",
        "The hub's disk is too full for history's index. An operator can free space with `squadbus storage`.",
    )
