"""What the controller remembers. Each kind of row is a table, and every change to a row is an event in the ledger."""

from typing import Any, ClassVar, Literal

from squadbus.bus import directory
from squadbus.bus.frames import Attachment, Model
from squadbus.identity.invites import DeviceKeys
from squadbus.identity.names import member_of

TABLES: dict[str, type["Row"]] = {}

HandoffState = Literal["waiting", "offered", "claimed", "done", "blocked", "orphaned", "cancelled"]


class Row(Model, frozen=True):
    table: ClassVar[str]

    def __init_subclass__(cls) -> None:
        TABLES[cls.table] = cls

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        """Open rows stay in memory. The others never change again, and are looked up on disk."""
        return True


class Handoff(Row, frozen=True):
    table: ClassVar[str] = "handoff"

    id: str
    state: HandoffState
    title: str
    offerer: str
    lease: float  # seconds
    offered_at: int
    text: str = ""
    data: Any = None
    attachments: tuple[Attachment, ...] = ()
    to: str | None = None
    capability: str | None = None
    batch: str | None = None
    priority: int = 0
    attempts: int = 1
    trace: str | None = None
    owner: str | None = None
    fence: int = 0  # of the latest grant
    last_owner: str | None = None
    transfer_to: str | None = None
    owners_lost: int = 0
    result: str = ""  # or why it is blocked, orphaned or cancelled
    result_data: Any = None
    changed_at: int = 0

    @property
    def key(self) -> str:
        return self.id

    @property
    def number(self) -> int:
        return int(self.id.rpartition("-")[2])

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "cancelled")


class Member(Row, frozen=True):
    table: ClassVar[str] = "member"

    name: str
    id: str
    roles: tuple[str, ...] = ()
    revoked_at: int | None = None

    @property
    def key(self) -> str:
        return self.id

    @property
    def entry(self) -> directory.Member:
        return directory.Member(self.name, self.id, self.roles, self.revoked_at)


class Invitation(Row, frozen=True):
    """Once used, it is the record of the device that it admitted."""

    table: ClassVar[str] = "invitation"

    public: str
    member: str
    by: str
    expires: int
    member_id: str | None = None  # set if it adds a device to a member, and once it is used
    device: DeviceKeys | None = None

    @property
    def key(self) -> str:
        return self.public


class Agent(Row, frozen=True):
    table: ClassVar[str] = "agent"

    address: str
    capabilities: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return self.address


class Pause(Row, frozen=True):
    """Each member's pause of a scope is its own, so lifting one leaves another's in place."""

    table: ClassVar[str] = "pause"

    scope: str
    by: str
    at: int
    reason: str = ""

    @property
    def key(self) -> str:
        return f"{self.scope} {member_of(self.by)}"

    @property
    def entry(self) -> directory.Pause:
        return directory.Pause(self.scope, self.by, self.at, self.reason)
