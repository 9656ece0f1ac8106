"""What the controller remembers. Each kind of row is a table, and every change to a row is an event in the ledger."""

from typing import Any, ClassVar, Literal

from squadbus.bus import directory
from squadbus.bus.wire.frames import Attachment, Model
from squadbus.identity.invites import DeviceKeys
from squadbus.identity.names import member_of

TABLES: dict[str, type["Row"]] = {}

HandoffState = Literal["waiting", "offered", "claimed", "unproven", "done", "blocked", "orphaned", "cancelled"]
ApprovalState = Literal["pending", "approved", "used", "denied", "expired", "withdrawn"]
ApprovalKind = Literal["action", "permission", "sender"]
EvidenceKind = Literal["commit", "file", "test_report", "screenshot", "log"]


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

    @property
    def readers(self) -> tuple[str, ...]:
        """The ids of the members that may read it. With none, the whole squad may."""
        return ()


class Evidence(Model, frozen=True):
    kind: EvidenceKind
    digest: str  # a commit's id, or a file's SHA-256
    fence: int  # of the claim that gave it
    by: str
    attachment: Attachment | None = None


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
    result_attachments: tuple[Attachment, ...] = ()
    record: int = 0  # the ledger record with the receipt that last ended work on it
    job: str | None = None  # its key in the batch that it was offered with
    dispatched_to: str | None = None
    deadline: int | None = None
    overdue: bool = False
    after: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()  # those of `after` that are not done
    holds_up: tuple[str, ...] = ()  # filled in by `show`, and never stored
    approval: bool = False
    approval_id: str | None = None  # while it waits for one
    evidence: tuple[EvidenceKind, ...] = ()  # what completing it requires
    proof: tuple[Evidence, ...] = ()
    checker: str | None = None
    steps: int = 0
    editors: tuple[str, ...] = ()  # others who have added to its instructions or changed them
    closers: tuple[str, ...] = ()  # members that may also cancel it
    claimed_at: int = 0  # when its latest owner first took it
    progress: str = ""  # that owner's latest report
    progress_at: int = 0
    branch: str | None = None  # where the result's commits are
    review: str = ""  # the checker's latest comment
    rounds: int = 0  # how often the checker has requested changes
    returns_to: str | None = None  # the agent that alone gets it when it is next offered
    deadline_is_duration: bool = False  # it was given as `2h`, so it follows the clock when that is corrected
    untaken_since: int | None = None  # filled in by `show` and `list`, and never stored

    @property
    def key(self) -> str:
        return self.id

    @property
    def authors(self) -> tuple[str, ...]:
        """Everyone whose words are in its instructions."""
        return self.offerer, *self.editors

    @property
    def current_proof(self) -> tuple[Evidence, ...]:
        """The evidence of the claim that holds it or ended its work. The rest of `proof` is from earlier claims."""
        is_open_again = self.state in ("waiting", "offered")
        return () if is_open_again else tuple(one for one in self.proof if one.fence == self.fence)

    @property
    def files(self) -> tuple[Attachment, ...]:
        """Everything attached: to the offer, as evidence, and to the result."""
        evidence = (one.attachment for one in self.proof if one.attachment)
        return tuple(dict.fromkeys((*self.attachments, *evidence, *self.result_attachments)))

    @property
    def number(self) -> int:
        return int(self.id.rpartition("-")[2])

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "cancelled")


class Step(Row, frozen=True):
    """Progress that an owner recorded."""

    table: ClassVar[str] = "step"

    handoff: str
    number: int
    fence: int
    data: Any = None

    @property
    def key(self) -> str:
        return f"{self.handoff} {self.number}"

    @property
    def is_open(self) -> bool:
        return False


class Approval(Row, frozen=True):
    table: ClassVar[str] = "approval"

    id: str
    state: ApprovalState
    asker: str
    deed: str
    digest: str  # of the deed and its details
    asked_at: int
    expires: int
    details: Any = None
    handoff: str | None = None  # set if this is what keeps a handoff from being claimed
    decided_by: str | None = None
    reason: str = ""
    kind: ApprovalKind = "action"
    lasting: bool = False  # the answer was "for this run", which it is up to the asker to remember
    person_id: str | None = None  # set if only the asker's own person decides it

    @property
    def key(self) -> str:
        return self.id

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "approved")

    @property
    def readers(self) -> tuple[str, ...]:
        return (self.person_id,) if self.person_id else ()

    @property
    def granted(self) -> bool:
        return self.state in ("approved", "used")

    def is_decided_by(self, address: str, is_operator: bool) -> bool:
        return is_operator if self.kind == "action" else address == member_of(self.asker)


class Reservation(Row, frozen=True):
    table: ClassVar[str] = "reservation"

    id: str
    holder: str
    fence: int
    lease: float  # seconds
    expires: int
    resources: tuple[str, ...] = ()
    repository: tuple[str, ...] = ()  # two checkouts are of one repository if they share any of these marks
    paths: tuple[str, ...] = ()
    reason: str = ""
    handoffs: tuple[str, ...] = ()  # it ends once its holder owns none of these

    @property
    def key(self) -> str:
        return self.id

    @property
    def subject(self) -> str:
        return ", ".join((*self.resources, *self.paths))


class Policy(Row, frozen=True):
    """One member's limits, and what it has used. None is no limit."""

    table: ClassVar[str] = "policy"

    member: str
    claims: int | None = None
    rate: int | None = None  # offers and claims a minute
    spend: float | None = None  # dollars
    spent: float = 0.0
    rested_at: int = 0  # when its allowance of offers and claims is whole again

    @property
    def key(self) -> str:
        return self.member


class Member(Row, frozen=True):
    table: ClassVar[str] = "member"

    name: str
    id: str
    roles: tuple[str, ...] = ()
    revoked_at: int | None = None
    disowned: bool = False  # it was revoked, and its name has been taken out of the open rows

    @property
    def key(self) -> str:
        return self.id

    @property
    def entry(self) -> directory.Member:
        return directory.Member(self.name, self.id, self.roles, self.revoked_at)


class Departure(Row, frozen=True):
    """A member that has left, while there are open rows that still carry its name."""

    table: ClassVar[str] = "departure"

    name: str
    id: str
    at: int

    @property
    def key(self) -> str:
        return f"{self.name} {self.id}"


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


class Standby(Row, frozen=True):
    """An agent that has asked to be woken when there is work for it."""

    table: ClassVar[str] = "standby"

    agent: str
    batch: str | None
    since: int
    expires: int
    only_from: tuple[str, ...] | None = None
    not_from: tuple[str, ...] = ()
    woken_for: str | None = None  # no other agent is woken for that handoff until this row expires

    @property
    def key(self) -> str:
        return f"{self.agent} {self.batch or '*'}"


class LastJump(Row, frozen=True):
    """The latest time that the hub's clock was set."""

    table: ClassVar[str] = "clock"

    at: int = 0
    by: int = 0  # milliseconds

    @property
    def key(self) -> str:
        return "hub"


class PauseRow(Row, frozen=True):
    """Each member's pause of a scope is its own, so lifting one leaves another's in place."""

    table: ClassVar[str] = "pause"

    scope: str
    by: str
    at: int
    reason: str = ""
    now: bool = False

    @property
    def key(self) -> str:
        return f"{self.scope} {member_of(self.by)}"

    @property
    def entry(self) -> directory.Pause:
        return directory.Pause(self.scope, self.by, self.at, self.reason, self.now)
