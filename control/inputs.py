"""What the hub itself tells the rules. The ledger records each of these, so that a replay needs nothing else."""

from squadbus.bus.rpc.calls import Action
from squadbus.control.rows import Member
from squadbus.identity.invites import DeviceKeys, JoinRequest


class Start(Action[None], frozen=True, tag="start"):
    """A controller begins to serve. Writing this deposes any other."""

    controller: str


class Found(Action[Member], frozen=True, tag="found"):
    """The squad's first member, who is its first operator."""

    name: str
    keys: DeviceKeys


class Admit(Action[Member], frozen=True, tag="admit"):
    request: JoinRequest


class Lapse(Action[None], frozen=True, tag="lapse"):
    """Redis reports that a lease ran out."""

    id: str
    fence: int


class Wake(Action[None], frozen=True, tag="wake"):
    """Agents that asked for work, each with the handoff that it is woken for."""

    standbys: dict[str, str]


class ClockJump(Action[str | None], frozen=True, tag="clock_jump"):
    """The hub's clock was set forward or back. The result says where to go on, if one record could not hold it all."""

    by: int  # milliseconds
    after: str | None = None


class Expire(Action[None], frozen=True, tag="expire"):
    """The time has come for a deadline, or for an approval or a reservation to end."""
