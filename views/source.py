"""Where a view's state comes from: the hub as it is now, or history played back."""

from typing import NamedTuple

from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.views.items import Item
from squadbus.views.state import ViewState
from squadbus.views.wording import Toned

RELATED = 50  # records at first; the reader can ask for earlier ones


class Lookup(NamedTuple):
    item: Item  # whole, where the state keeps only its beginning
    records: tuple[Record, ...] = ()  # a handoff's timeline, a message's thread, or what an agent did lately
    has_earlier: bool = False  # records
    task: Handoff | None = None  # that an approval would let go ahead
    report: Record | None = None  # the latest word of an agent's supervisor
    cost: str | None = None
    is_whole: bool = False  # until it is, nothing may be decided on the strength of it
    trouble: str | None = None  # why some of it is missing


class Found(NamedTuple):
    records: list[Record]  # whole, and oldest first
    earlier: int | None = None  # pass it as `before` to search on

    @property
    def handoffs(self) -> frozenset[str]:
        return frozenset(one.about[0] for one in self.records if one.kind == "handoff" and one.about)


class Source:
    def __init__(self, state: ViewState) -> None:
        self.state = state
        self.on_screen: list[Item] = []

    @property
    def status(self) -> Toned:
        raise NotImplementedError

    @property
    def keys(self) -> list[tuple[str, str]]:
        """Its own keys, and a word for each."""
        return []

    async def run(self) -> None:
        """Keeps the state up to date until it is cancelled."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called before each drawing."""

    async def look_up(self, item: Item, related: int = RELATED) -> Lookup:
        raise NotImplementedError

    async def search(self, typed: str, limit: int, before: int | None = None) -> Found:
        """The latest records that match, however old they are."""
        raise NotImplementedError
