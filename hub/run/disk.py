"""Staying usable on a full disk.

The hub stops taking mail, files and offers a little before the disk is full, and deletes a file that it kept in
reserve. That leaves room for what must still work: reading mail, finishing work, pausing and setting retention.
"""

import asyncio
import os
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING

from squadbus.base.files import write_private
from squadbus.control.storage_state import DiskSpace, upkeep_of
from squadbus.hub.folder import HubFolder

if TYPE_CHECKING:
    from squadbus.control.service.controller import Controller

RESERVE = "reserve"

_MEGABYTE = 1024 * 1024
_RESERVE_BYTES = 16 * _MEGABYTE
_FULL_BELOW = 32 * _MEGABYTE
_ROOMY_ABOVE = 64 * _MEGABYTE
_LOOK_SECONDS = 0.25


def free_reserve_if_full(folder: HubFolder) -> bool:
    if full := shutil.disk_usage(folder.path).free < _FULL_BELOW:
        (folder.path / RESERVE).unlink(missing_ok=True)
    return full


def make_room(folder: HubFolder) -> None:
    """Before a start. If the reserve is not enough, history's index goes too: it is rebuilt once there is room."""
    if free_reserve_if_full(folder) and shutil.disk_usage(folder.path).free < _RESERVE_BYTES // 2:
        for part in folder.indexes.glob("history.sqlite*"):
            part.unlink()


async def watch_disk(folder: HubFolder, controller: "Controller") -> None:
    """External servers have disks of their own, which this cannot see."""
    while folder.settings.redis is None:
        await asyncio.sleep(_LOOK_SECONDS)
        was_full, roomy = upkeep_of(controller.state).disk_full, shutil.disk_usage(folder.path).free > _ROOMY_ABOVE
        full = free_reserve_if_full(folder) or (was_full and not roomy)
        if full != was_full:
            await controller.give(DiskSpace(full))
        if roomy and not (folder.path / RESERVE).exists():
            await asyncio.to_thread(_make_reserve, folder)


def _make_reserve(folder: HubFolder) -> None:
    with suppress(OSError):  # the disk filled up meanwhile
        # Random, or a compressing file system would set nothing aside.
        write_private(folder.path / RESERVE, os.urandom(_MEGABYTE) * (_RESERVE_BYTES // _MEGABYTE))
