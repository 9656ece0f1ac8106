"""What can be done with batches, approvals, evidence, reservations and policy."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Label, Model
from squadbus.bus.wire.limits import check_nesting
from squadbus.control.handoff_actions import Batch, Citations, Data, Fence, HandoffId, Moved, Offer, Reason
from squadbus.control.rows import Approval, ApprovalKind, HandoffState, Policy, Reservation

MAX_JOBS = 2000
DEFAULT_RESERVATION_SECONDS = 600.0

ApprovalId = Annotated[Label, Meta(description="The approval's id")]
ReservationId = Annotated[Label, Meta(description="The reservation's id")]
Deed = Annotated[str, Meta(min_length=1, max_length=2000, description="Exactly what is to be done")]
Repository = Annotated[tuple[Label, ...], Meta(max_length=8, description="Marks that the repository's clones share")]
BatchState = Literal["running", "stuck", "done", "cancelled"]


class Job(Offer, frozen=True, tag="job"):
    """An offer within a batch. Its `after` may name other jobs of the batch by their `key`."""

    key: Label | None = None
    files: tuple[str, ...] = ()  # paths in the SDK; on the wire, "SHA256/NAME" of the command's attachments


class BatchOffered(Model, frozen=True):
    batch: str
    ids: tuple[str, ...]  # in the jobs' order
    skipped: tuple[str, ...] = ()  # those of the ids that the batch had already


class OfferBatch(Action[BatchOffered], frozen=True, tag="offer_batch"):
    """Offer all of these jobs, or none."""

    batch: Batch
    jobs: Annotated[tuple[Job, ...], Meta(min_length=1, max_length=MAX_JOBS)]
    skip_existing: bool = False  # a job whose key the batch has already stands for that handoff, whatever its state


class Dispatched(Model, frozen=True):
    id: str
    to: str


class Dispatch(Action[Dispatched], frozen=True, tag="dispatch"):
    """Send one batch's next handoff to a worker. No other work is touched."""

    batch: Batch
    to: Annotated[Label, Meta(description="The worker")]
    id: Annotated[Label, Meta(description="Send this handoff of the batch, even if it was sent to another")] | None = (
        None
    )


class CancelBatch(Action[int], frozen=True, tag="cancel_batch"):
    """Cancel a batch's open handoffs, up to 2,000 at a time, and say how many that was."""

    batch: Batch
    reason: Reason = ""


class BatchRow(Model, frozen=True, omit_defaults=False):
    id: str
    job: str | None
    title: str
    state: HandoffState
    by: str | None  # its owner, or the last one
    fence: int
    record: int  # the ledger record with the receipt that ended its work
    result: str
    evidence: dict[str, int]  # by kind, from its latest claim
    waits_for: tuple[str, ...]
    holds_up: int
    progress: str = ""
    branch: str | None = None
    untaken: bool = False  # it is on offer, and nobody is taking it


class BatchReport(Model, frozen=True):
    batch: str
    state: BatchState  # stuck: nothing more will happen unless somebody retries or cancels
    counts: dict[str, int]
    rows: tuple[BatchRow, ...] = ()


class GetBatch(Action[BatchReport], frozen=True, tag="batch"):
    """How a batch stands, with a row for each handoff."""

    batch: Batch
    after: HandoffId | None = None
    limit: Annotated[int, Meta(ge=0, le=200)] = 200


class ListBatches(Action[list[BatchReport]], frozen=True, tag="batches"):
    """List batches by name, each with how it stands."""

    open: Annotated[bool, Meta(description="Leave out those that are done or cancelled")] = False
    after: Batch | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 200


class RequestApproval(Action[Approval], frozen=True, tag="request_approval"):
    """Ask for permission to do one exact thing."""

    deed: Deed
    details: Data = None
    seconds: Annotated[float, Meta(ge=0.2, le=604_800, description="How long it has to be decided and used")] = 3600
    kind: Annotated[ApprovalKind, Meta(description="An operator decides an action, and your own person the others")] = (
        "action"
    )

    def __post_init__(self) -> None:
        check_nesting(self.details)


class Approve(Action[Approval], frozen=True, tag="approve"):
    """Allow the one action that an approval names."""

    id: ApprovalId
    digest: Annotated[Label, Meta(description="Refuse unless the action has this digest")] | None = None
    lasting: Annotated[bool, Meta(description="Allow it for the rest of this run, and not just once")] = False


class Deny(Action[Approval], frozen=True, tag="deny"):
    """Refuse an action, or take back an approval that is not yet used."""

    id: ApprovalId
    reason: Reason = ""


class WithdrawApproval(Action[Approval], frozen=True, tag="withdraw_approval"):
    """Take back a request of yours that no longer needs an answer."""

    id: ApprovalId
    reason: Reason = ""


class UseApproval(Action[Approval], frozen=True, tag="use_approval"):
    """Spend your approval, just before you act. Name the action exactly as you asked for it."""

    id: ApprovalId
    deed: Deed
    details: Data = None

    def __post_init__(self) -> None:
        check_nesting(self.details)


class ShowApproval(Action[Approval], frozen=True, tag="show_approval"):
    """Show one approval. With a wait, the answer comes once it is no longer pending."""

    id: ApprovalId


class ListApprovals(Action[list[Approval]], frozen=True, tag="approvals"):
    """List the approvals that are pending or unused, a page at a time, by id."""

    after: ApprovalId | None = None
    limit: Annotated[int, Meta(ge=1, le=50)] = 50


class AddEvidence(Action[Moved], frozen=True, tag="add_evidence"):
    """Store evidence under your claim, ahead of completing or blocking it."""

    id: HandoffId
    fence: Fence
    evidence: Citations


class Check(Action[Moved], frozen=True, tag="check"):
    """As a handoff's checker, accept the work, return it to its owner for changes, or reject it."""

    id: HandoffId
    accept: bool
    reason: Reason = ""
    changes: bool = False  # with `accept` false: it goes back to its owner, and is not blocked


class AddStep(Action[None], frozen=True, tag="add_step"):
    """Record progress on a handoff that you own, for whoever owns it next."""

    id: HandoffId
    fence: Fence
    data: Data
    starts_work: Annotated[bool, Meta(description="Refuse while you are paused")] = False

    def __post_init__(self) -> None:
        check_nesting(self.data)


class GetSteps(Action[list[Any]], frozen=True, tag="steps"):
    """What a handoff's owners have recorded, in order."""

    id: HandoffId


class Reserve(Action[Reservation], frozen=True, tag="reserve"):
    """Lock named resources, and paths in a repository: all of them or none."""

    paths: Annotated[tuple[str, ...], Meta(max_length=50, description="Globs from the repository's root")] = ()
    resources: Annotated[tuple[Label, ...], Meta(max_length=50, description="Names such as staging-db")] = ()
    repository: Repository = ()
    lease: Annotated[float, Meta(ge=0.2, le=86_400, description="Seconds that it lasts unless it is renewed")] = (
        DEFAULT_RESERVATION_SECONDS
    )
    reason: Reason = ""
    handoff: Annotated[Label, Meta(description="End it when your claim on this handoff ends")] | None = None
    with_claims: bool = False  # without `handoff`: end it with the last of the claims that you hold now, if any


class RenewReservation(Action[Reservation], frozen=True, tag="renew_reservation"):
    """Start a reservation's lease afresh."""

    id: ReservationId
    fence: Annotated[Fence, Meta(description="The fence that came with the reservation")]
    adopt: Annotated[bool, Meta(description="Take a new fence, to carry on in another process")] = False


class Unreserve(Action[list[str]], frozen=True, tag="unreserve"):
    """End one reservation, or all of yours. A person may end their agents', and an operator anyone's."""

    id: ReservationId | None = None


class ListReservations(Action[list[Reservation]], frozen=True, tag="reservations"):
    """List reservations, a page at a time, by id."""

    after: ReservationId | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 100


class FindReservation(Action[Reservation | None], frozen=True, tag="find_reservation"):
    """Another agent's reservation that covers this file, if there is one."""

    repository: Repository
    path: Annotated[str, Meta(max_length=4096)]


class SetPolicy(Action[Policy], frozen=True, tag="set_policy"):
    """Limit a member and all its agents together. Limits that you leave out stay as they are."""

    member: Annotated[Label, Meta(description="A member's name")]
    claims: Annotated[int, Meta(ge=0, le=1_000_000, description="Most claims open at once")] | None = None
    rate: Annotated[int, Meta(ge=1, le=60_000, description="Most offers and claims a minute")] | None = None
    spend: Annotated[float, Meta(ge=0, le=1e9, description="Reported dollars at which claims stop")] | None = None
    clear: Annotated[bool, Meta(description="First remove its limits")] = False
    reset_spent: Annotated[bool, Meta(description="Count its spending from zero again")] = False


class ReportSpend(Action[Policy], frozen=True, tag="report_spend"):
    """Add to what your member has spent."""

    dollars: Annotated[float, Meta(ge=0, le=1e6, description="Spent since your last report")]


class ListPolicies(Action[list[Policy]], frozen=True, tag="policies"):
    """Each member's limits and reported spending."""
