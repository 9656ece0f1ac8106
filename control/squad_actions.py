"""What can be done with members, agents and pauses, and what can be asked of the squad as a whole."""

from typing import Annotated, Literal

from msgspec import Meta

from squadbus.bus import directory
from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Label, Model
from squadbus.control.handoff_actions import Batch, NotFrom, OnlyFrom, Reason
from squadbus.identity.invites import PublicKey

MemberName = Annotated[Label, Meta(description="A member's name")]
Target = Annotated[Label, Meta(description="An agent or a member; the whole squad if there is none")]
Role = Literal["operator", "auditor", "reviewer", "security", "ci"]


class Invited(Model, frozen=True):
    member: str
    expires: int
    adds_device: bool


class Invite(Action[Invited], frozen=True, tag="invite"):
    """Let the holder of a key join once, as a new member or as another device of an existing one."""

    name: MemberName
    public: PublicKey
    hours: Annotated[float, Meta(gt=0, le=720)] = 24


class Revoke(Action[directory.Member], frozen=True, tag="revoke"):
    """Remove a member: its connections drop and its claims are orphaned. What it has sent still verifies."""

    name: MemberName


class GrantRole(Action[directory.Member], frozen=True, tag="grant"):
    """Give a member a role, or take it away."""

    name: MemberName
    role: Role
    remove: Annotated[bool, Meta(description="Take the role away")] = False


class Register(Action[None], frozen=True, tag="register"):
    """Put the calling agent in the roster. Its capabilities are kept unless new ones are given."""

    capabilities: Annotated[tuple[Label, ...], Meta(max_length=100)] | None = None


class Retire(Action[None], frozen=True, tag="retire"):
    """Take an agent off the roster. Its mail is kept, and it comes back when it next connects."""

    agent: Annotated[Label, Meta(description="One of your own agents")]


class Pause(Action[directory.Pause], frozen=True, tag="pause"):
    """Stop an agent, a member's agents, a batch or the whole squad until a person resumes it. Mail still flows."""

    target: Target | None = None
    batch: Batch | None = None
    reason: Reason = ""
    now: Annotated[bool, Meta(description="Also suspend a tool call that is in progress")] = False


class Resumed(Model, frozen=True, omit_defaults=False):
    scope: str
    lifted: int
    still_paused: tuple[directory.Pause, ...]


class Resume(Action[Resumed], frozen=True, tag="resume"):
    """Lift a pause."""

    target: Target | None = None
    batch: Batch | None = None


class Brief(Model, frozen=True):
    id: str
    title: str
    fence: int | None = None
    state: str | None = None
    note: str | None = None  # what it waits for, or holds up


class Status(Model, frozen=True):
    """Enough for an agent with no memory to carry on. Lists are cut short; `more` says by how much."""

    me: str
    paused: tuple[directory.Pause, ...]
    owns: tuple[Brief, ...]
    next: tuple[Brief, ...]  # what it could claim, best first
    stuck: tuple[Brief, ...] = ()  # its own offers that are blocked or orphaned
    waits: tuple[Brief, ...] = ()  # its offers and requests that wait on other work or on an operator
    decide: tuple[Brief, ...] = ()  # work to check and, for an operator, actions to approve
    holds: tuple[Brief, ...] = ()  # its reservations
    counts: dict[str, int] = {}
    more: dict[str, int] = {}


class GetStatus(Action[Status], frozen=True, tag="status"):
    """What you own, what is next and what is paused."""

    batch: Batch | None = None
    only_from: OnlyFrom | None = None
    not_from: NotFrom = ()


class RefusedCaller(Model, frozen=True, omit_defaults=False):
    """A run of refused commands, with no gap of ten minutes."""

    name: str
    count: int
    code: str  # of the latest
    since: int
    last: int


class Health(Model, frozen=True, omit_defaults=False):
    squad: str
    serving_since: int
    ledger_records: int
    locks: Literal["up", "down"]
    refused_frames: dict[str, int]
    batches: dict[str, dict[str, int]]  # those with open handoffs -> state -> count
    refused_callers: tuple[RefusedCaller, ...] = ()  # the most refused first
    clock_jumped_at: int = 0  # the latest time that the hub's clock was set, and by how many milliseconds
    clock_jumped_by: int = 0


class GetHealth(Action[Health], frozen=True, tag="health"):
    """How the hub is doing."""


class GetOwned(Action[list[Brief]], frozen=True, tag="owned"):
    """Every handoff that you own, with its fence."""
