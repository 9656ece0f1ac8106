"""What can be done with handoffs. The SDK, the CLI and the published schemas all come from these models."""

from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Attachment, Count, Label, Line, Model
from squadbus.bus.wire.limits import check_nesting
from squadbus.control.rows import EvidenceKind, Handoff, HandoffState

DEFAULT_LEASE_SECONDS = 60.0

HandoffId = Annotated[Label, Meta(description="The handoff's id")]
Fence = Annotated[Count, Meta(description="The fence that came with your claim")]
Batch = Annotated[Label, Meta(description="A batch's name")]
Reason = Annotated[Line, Meta(description="Why")]
Data = Annotated[Any, Meta(description="Structured data, as JSON")]
Members = Annotated[tuple[Label, ...], Meta(max_length=2000)]
OnlyFrom = Annotated[Members, Meta(description="Take only work that these members wrote, such as bob or eve@beta")]
NotFrom = Annotated[Members, Meta(description="Leave work that any of these members wrote")]
Mine = Annotated[bool, Meta(description="Only work that was offered, dispatched or transferred to you by name")]
Addressed = Annotated[bool, Meta(description="Leave offers to anyone: only work for your name or capabilities")]
Citations = Annotated[
    tuple[Annotated[str, Meta(max_length=400)], ...],
    Meta(max_length=100, description="Evidence, each as KIND:REF, such as commit:HEAD or test_report:junit.xml"),
]


class Moved(Model, frozen=True):
    id: str
    state: HandoffState


class Predecessor(Model, frozen=True):
    """A handoff that had to be done first. Its words are left out where the claim's filters leave their author."""

    id: str
    title: str
    result: str  # cut short if it is long; `show` has it whole
    by: str
    branch: str | None = None
    commits: tuple[str, ...] = ()


class Grant(Model, frozen=True):
    id: str
    fence: int
    title: str
    offerer: str
    lease: float
    text: str = ""
    data: Any = None
    attachments: tuple[Attachment, ...] = ()
    batch: str | None = None
    trace: str | None = None
    deadline: int | None = None
    evidence: tuple[EvidenceKind, ...] = ()
    checker: str | None = None
    editors: tuple[str, ...] = ()
    rounds: int = 0  # how often its checker has requested changes, which are at the end of `text`
    predecessors: tuple[Predecessor, ...] = ()

    @property
    def authors(self) -> tuple[str, ...]:
        """Everyone whose words are in the instructions."""
        return self.offerer, *self.editors

    @classmethod
    def of(cls, handoff: Handoff, predecessors: tuple[Predecessor, ...] = ()) -> "Grant":
        return cls(*_granted(handoff), predecessors)  # type: ignore[call-arg]


_granted = attrgetter(*Grant.__struct_fields__[:-1])


class Renewed(Model, frozen=True):
    id: str
    lease: float


class Offer(Action[Moved], frozen=True, tag="offer"):
    """Offer work to one agent, to any agent with a capability, or to anyone."""

    title: Annotated[str, Meta(min_length=1, max_length=500, description="One line that names the work")]
    text: Annotated[str, Meta(description="Instructions")] = ""
    data: Data = None
    to: Annotated[Label, Meta(description="Only this agent may claim it")] | None = None
    capability: Annotated[Label, Meta(description="Only agents with this capability may claim it")] | None = None
    batch: Batch | None = None
    lease: Annotated[float, Meta(ge=0.2, le=86_400, description="Seconds that a claim lasts unless it is renewed")] = (
        DEFAULT_LEASE_SECONDS
    )
    attempts: Annotated[int, Meta(ge=1, le=100, description="How many owners it may lose before it needs a retry")] = 1
    priority: Annotated[int, Meta(ge=-1000, le=1000, description="Higher is claimed first")] = 0
    after: Annotated[tuple[Label, ...], Meta(max_length=200, description="A handoff that must be done first")] = ()
    deadline: Annotated[Label, Meta(description="Such as 2h or 2030-03-01 17:00+01:00")] | None = None
    approval: Annotated[bool, Meta(description="An operator must approve before it may be claimed")] = False
    evidence: Annotated[tuple[EvidenceKind, ...], Meta(max_length=5, description="Evidence it requires")] = ()
    checker: Annotated[Label, Meta(description="Who must accept the work before it counts as done")] | None = None
    closers: Annotated[Members, Meta(description="A member that may also cancel it, itself or through its agents")] = ()

    def __post_init__(self) -> None:
        if self.data is not None:
            check_nesting(self.data)


class Claim(Action[Grant], frozen=True, tag="claim"):
    """Take one handoff by its id, or the next that is open to you, within a batch if you name one."""

    id: HandoffId | None = None
    batch: Batch | None = None
    mine: Mine = False
    addressed: Addressed = False
    only_from: OnlyFrom | None = None
    not_from: NotFrom = ()


class CountClaimable(Action[int], frozen=True, tag="count_claimable"):
    """Count the handoffs that a claim with these filters could take. Nothing is recorded."""

    batch: Batch | None = None
    mine: Mine = False
    addressed: Addressed = False
    only_from: OnlyFrom | None = None
    not_from: NotFrom = ()
    id: Annotated[Label, Meta(description="Only this handoff, which counts as 1 or 0")] | None = None


class AskForWork(Action[None], frozen=True, tag="ask_for_work"):
    """Have a notice wake you when there is work for you and you own none. One agent is woken for each offer."""

    batch: Batch | None = None
    only_from: OnlyFrom | None = None
    not_from: NotFrom = ()
    stop: Annotated[bool, Meta(description="Stop asking")] = False


class StillOffered(Action[list[str]], frozen=True, tag="still_offered"):
    """Which of these handoffs you could claim now, or once a pause is lifted."""

    ids: Annotated[tuple[Label, ...], Meta(max_length=1000)]


class Adopt(Action[Grant], frozen=True, tag="adopt"):
    """Carry on with your own claim in another process. It gets a new fence, and the earlier one is stale."""

    id: HandoffId
    fence: Fence
    only_from: OnlyFrom | None = None  # these two withhold predecessors' words, as in a claim
    not_from: NotFrom = ()


class Progress(Action[Moved], frozen=True, tag="progress"):
    """Say how far you have come with a handoff that you own. It wakes nobody."""

    id: HandoffId
    fence: Fence
    text: Annotated[str, Meta(min_length=1, max_length=500, description="One line on where the work stands")]


class Renew(Action[Renewed], frozen=True, tag="renew"):
    """Start your claim's lease afresh."""

    id: HandoffId
    fence: Fence


class Complete(Action[Moved], frozen=True, tag="complete"):
    """Finish a handoff that you own."""

    id: HandoffId
    fence: Fence
    result: Annotated[str, Meta(description="What came of it")] = ""
    data: Data = None
    evidence: Citations = ()
    branch: Annotated[Label, Meta(description="The git branch that holds the work")] | None = None

    def __post_init__(self) -> None:
        if self.data is not None:
            check_nesting(self.data)


class Block(Action[Moved], frozen=True, tag="block"):
    """Give up a handoff that cannot be done, and say why."""

    id: HandoffId
    fence: Fence
    reason: Reason
    resume: Annotated[bool, Meta(description="A retry comes back to you alone, unless it names another")] = False


class Release(Action[Moved], frozen=True, tag="release"):
    """Give a handoff back, for another agent to claim."""

    id: HandoffId
    fence: Fence
    reason: Reason = ""


class Transfer(Action[Moved], frozen=True, tag="transfer"):
    """Ask another agent to take over. You own the handoff until it claims it."""

    id: HandoffId
    fence: Fence
    to: Annotated[Label, Meta(description="The agent that should take over")]


class Retry(Action[Moved], frozen=True, tag="retry"):
    """Offer a blocked or orphaned handoff again."""

    id: HandoffId
    to: Annotated[Label, Meta(description="Offer it to this agent instead")] | None = None
    text: Annotated[str, Meta(description="Added to its instructions, such as the answer to what blocked it")] = ""
    data: Annotated[Any, Meta(description="Replaces its structured data")] = None

    def __post_init__(self) -> None:
        check_nesting(self.data)


class Amend(Action[Moved], frozen=True, tag="amend"):
    """Change an offer. Once it is claimed, only its priority, deadline and checker can change."""

    id: HandoffId
    title: Annotated[str, Meta(min_length=1, max_length=500, description="Its new title")] | None = None
    text: Annotated[str, Meta(description="Its new instructions, in place of the old")] | None = None
    data: Annotated[Any, Meta(description="Replaces its structured data")] = None
    to: Annotated[Label, Meta(description="Offer it to this agent instead")] | None = None
    capability: Annotated[Label, Meta(description="Offer it to agents with this capability instead")] | None = None
    anyone: Annotated[bool, Meta(description="Offer it to anyone instead")] = False
    after: Annotated[tuple[Label, ...], Meta(max_length=200, description="Replaces what must be done first")] | None = (
        None
    )
    priority: Annotated[int, Meta(ge=-1000, le=1000, description="Higher is claimed first")] | None = None
    deadline: Annotated[Label, Meta(description="Such as 2h or 2030-03-01 17:00+01:00")] | None = None
    checker: Annotated[Label, Meta(description="Who must accept the work")] | None = None

    def __post_init__(self) -> None:
        check_nesting(self.data)


class Cancel(Action[Moved], frozen=True, tag="cancel"):
    """End a handoff unfinished. Its owner is told."""

    id: HandoffId
    reason: Reason = ""


class Show(Action[Handoff], frozen=True, tag="show"):
    """Show one handoff. With a wait, the answer comes once it is done, blocked, orphaned or cancelled."""

    id: HandoffId


class ListHandoffs(Action[list[Handoff]], frozen=True, tag="list"):
    """List handoffs in the order offered, without their instructions and data."""

    batch: Batch | None = None
    state: Annotated[HandoffState, Meta(description="Only those in this state")] | None = None
    open: Annotated[bool, Meta(description="Leave out those that are done or cancelled")] = False
    after: Annotated[Label, Meta(description="Start after this id")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000, description="At most this many")] = 1000
    untaken: Annotated[bool, Meta(description="Only open work that nobody is taking")] = False
    newest_first: Annotated[bool, Meta(description="Start with the latest offer")] = False
