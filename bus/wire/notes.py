"""Notes: signed, stored facts that the whole squad may read, such as what started a turn or who reviewed a commit."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from squadbus.bus.wire.frames import Frame, Item, Label, Model
from squadbus.bus.wire.limits import check_nesting


class Note(Model, frozen=True):
    """Its kind is in the frame's subject."""

    text: str = ""
    about: Annotated[tuple[Label, ...], Meta(max_length=32)] = ()  # keys that history can find it by
    data: Any = None

    def __post_init__(self) -> None:
        if self.data is not None:
            check_nesting(self.data)


NOTE_FRAME = msgspec.json.Decoder(Frame[Note])
NOTE_ITEM = msgspec.json.Decoder(Item[Note])
