"""Staying usable on a full disk.

The hub stops taking mail, files and offers a little before the disk is full, and at the last deletes a file
that it kept in reserve. That leaves room for reading mail, finishing work, pausing, revoking and deleting.
"""

import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from squadbus.base.files import write_private
from squadbus.hub.folder import HubFolder

RESERVE = "reserve"

_MEGABYTE = 1024 * 1024
_RESERVE_BYTES = 16 * _MEGABYTE
_MARGINS = 32 * _MEGABYTE, 256 * _MEGABYTE  # the least and most; between them, a hundredth of the disk


class Space(NamedTuple):
    free: int
    margin: int  # with less than this free, the disk counts as full

    @property
    def spare(self) -> int:
        return self.free - self.margin

    @property
    def is_roomy(self) -> bool:
        return self.spare > 2 * _RESERVE_BYTES


def measure(folder: HubFolder) -> Space:
    usage = shutil.disk_usage(folder.path)
    return Space(usage.free, min(max(usage.total // 100, _MARGINS[0]), _MARGINS[1]))


def free_reserve_if_full(folder: HubFolder) -> bool:
    """It is kept until the last, or whatever is filling the disk would take it too."""
    if (space := measure(folder)).free < _RESERVE_BYTES:
        (folder.path / RESERVE).unlink(missing_ok=True)
    return space.spare < 0


def make_room(folder: HubFolder) -> None:
    """Before a start. If the reserve is not enough, history's index goes too: it is rebuilt once there is room."""
    if free_reserve_if_full(folder) and measure(folder).free < _RESERVE_BYTES // 2:
        for part in folder.indexes.glob("history.sqlite*"):
            part.unlink()


def has_reserve(folder: HubFolder) -> bool:
    return (folder.path / RESERVE).exists()


def make_reserve(folder: HubFolder) -> None:
    with suppress(OSError):  # the disk filled up meanwhile
        # Random, or a compressing file system would set nothing aside.
        write_private(folder.path / RESERVE, os.urandom(_MEGABYTE) * (_RESERVE_BYTES // _MEGABYTE))
