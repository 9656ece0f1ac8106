"""What the ledger knows of the hub's own storage: its last restore, its retention and whether its disk is full."""

from typing import Annotated, ClassVar

from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Model
from squadbus.control.rows import Row

MOST_DAYS = 36_500
Days = Annotated[float, Meta(gt=0, le=MOST_DAYS)]


class Retention(Model, frozen=True, omit_defaults=False):
    """None keeps for ever."""

    mail_days: Days | None = None
    file_days: Days | None = None


class StorageState(Row, frozen=True):
    """A squad has one."""

    table: ClassVar[str] = "upkeep"

    restored: int = 0  # when the squad was last restored from a backup
    numbers_used: int = 0  # handoffs up to this number may have been offered after that backup
    retention: Retention = Retention()
    disk_full: bool = False

    @property
    def key(self) -> str:
        return "squad"


class Restored(Model, frozen=True, omit_defaults=False):
    orphaned: int
    invitations_withdrawn: int


class Restore(Action[Restored], frozen=True, tag="restore"):
    """The ledger before this came from a backup, and whatever followed that backup is lost."""

    backed_up: int


class Repair(Action[Restored], frozen=True, tag="repair"):
    """The hub carries on without what a damaged disk has lost."""

    lost: str
    ledger_since: int | None = None  # if ledger records are among that: the time of the last before them
    changes_lost: bool = False  # what some of those records did is not known


class DiskSpace(Action[None], frozen=True, tag="disk_space"):
    """The hub's disk has filled up, or has room again."""

    full: bool


class SetRetention(Action[Retention], frozen=True, tag="set_retention"):
    """Let mail or attached files expire. The ledger never does."""

    retention: Retention


class GetRetention(Action[Retention], frozen=True, tag="retention"):
    """How long mail and attached files are kept."""
