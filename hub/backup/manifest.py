"""What a backup holds: a ZIP file of the home's keys and settings, a snapshot of each stream, and this manifest."""

from collections.abc import Callable
from typing import Literal

from squadbus.bus.wire.frames import Model
from squadbus.hub.backup.snapshots import Snapshot

MANIFEST = "manifest.json"
HOME_ENTRIES = ("hub", "keys", "profile.json")

Progress = Callable[[int, int], None]  # bytes done, and about how many there are


class Manifest(Model, frozen=True):
    version: Literal[1, 2]
    squad: str
    time: int  # whatever was acknowledged before this is in the backup
    told: int  # every notice up to this ledger record is in the inboxes' snapshots
    streams: list[Snapshot]
    server: tuple[int, ...] = (2, 10)  # the version of nats-server that wrote the snapshots


def stream_entry(name: str) -> str:
    return f"streams/{name}"
