"""Where a picture comes from: the hub as it is now, or history played back."""

from typing import TYPE_CHECKING, NamedTuple

from squadbus.bus.wire.history import Record
from squadbus.tui.picture import Picture
from squadbus.tui.row_models import Thing
from squadbus.tui.styled_text import Span

if TYPE_CHECKING:
    from squadbus.sdk.agent import Agent


class Dossier(NamedTuple):
    thing: Thing  # whole, where the picture keeps only its beginning
    records: list[Record]  # a handoff's timeline, a message's thread, or what an agent did lately


class Source:
    picture: Picture
    agent: "Agent | None" = None  # without one, the view cannot act

    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self.on_screen: list[Thing] = []

    @property
    def status(self) -> Span:
        raise NotImplementedError

    @property
    def keys(self) -> list[tuple[str, str]]:
        """Its own keys, and a word for each."""
        return []

    async def run(self) -> None:
        """Keeps the picture up to date until it is cancelled."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called before each drawing."""

    async def look_into(self, thing: Thing) -> Dossier:
        raise NotImplementedError

    async def search(self, words: str) -> list[Record]:
        """Records that match, also from before the feed begins."""
        return []

    async def mark_shown(self, id: str) -> None:
        """The viewer has read this message, which was addressed to them."""
