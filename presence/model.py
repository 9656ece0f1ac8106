"""What an agent says of itself, and what the roster says of an agent."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Count, Frame, Item, Label, Model

BEAT_SECONDS = 5.0
OFFLINE_AFTER_MS = 16_000

Short = Annotated[str, Meta(max_length=300)]
Reported = Literal["working", "idle", "waiting", "offline"]
PresenceState = Literal["working", "idle", "waiting", "stalled", "paused", "offline", "unknown"]
Gate = Literal["stopped", "mid_tool", "unenforceable"]
Stop = Literal["stopped", "mid_tool", "unenforceable", "unreachable"]


class Details(Model, frozen=True):
    vendor: Short | None = None
    model: Short | None = None
    host: Short | None = None
    repository: Short | None = None
    branch: Short | None = None
    activity: Short | None = None
    wakeable: bool | None = None  # whether mail can start a turn while it is idle
    extra: Annotated[dict[Label, Short], Meta(max_length=16)] | None = None


class Beat(Model, frozen=True):
    state: Reported
    details: Details
    quiet_ms: Count  # since its last progress: an age, so that clocks need not agree
    stall_after_ms: Count
    gate: Gate | None = None  # how far a pause has stopped it
    pause_seen: Count = 0  # the time of the latest pause that `gate` answers


class Presence(Model, frozen=True):
    name: str
    state: PresenceState
    capabilities: tuple[str, ...] = ()
    stop: Stop | None = None  # set while a pause covers it, whether or not it is connected
    last_heartbeat: int | None = None
    last_progress: int | None = None
    vendor: str | None = None
    model: str | None = None
    host: str | None = None
    repository: str | None = None
    branch: str | None = None
    activity: str | None = None
    wakeable: bool | None = None
    extra: dict[str, str] | None = None
    refused: str | None = None  # set while the hub keeps refusing its commands: how often, and why


class Who(Action[list[Presence]], frozen=True, tag="who"):
    """List the squad's people and agents, by name."""

    name: Annotated[Label, Meta(description="Only this agent, or this member and its agents")] | None = None
    capability: Annotated[Label, Meta(description="Only agents that can do this")] | None = None
    after: Annotated[Label, Meta(description="Start after this name")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000, description="At most this many")] = 1000
    present: Annotated[bool, Meta(description="Leave out agents that are long gone, and own no work")] = False
    batch: Annotated[Label, Meta(description="Only those that own work in this batch")] | None = None


BEAT_FRAME = msgspec.json.Decoder(Frame[Beat])
BEAT_ITEM = msgspec.json.Decoder(Item[Beat])
