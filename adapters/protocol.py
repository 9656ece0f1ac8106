"""What is said over the hook daemon's socket: one line of JSON in, one line out."""

from typing import Any

import msgspec

from squadbus.vendors.records import ConnectedRepository

MAX_REQUEST_BYTES = 64 * 1024 * 1024  # an event carries its tool's whole input, such as a file to write


class Caller(msgspec.Struct, frozen=True):
    """A hook or an MCP server, which a vendor CLI started. Which process it is comes from the socket."""

    vendor: str
    folder: str
    place: ConnectedRepository
    wiring: tuple[str, str]  # the file that lists the connected places, and this one's key there
    name: str | None = None  # the name that its environment asks for


class Hook(msgspec.Struct, tag_field="kind", tag="hook"):
    """Answered with the text to print."""

    caller: Caller
    event: dict[str, Any]


class AwaitWake(Hook, tag="wake"):
    """Answered when there is reason to start a turn, or with an empty line when this waiter is not needed."""


class AskPerson(Hook, tag="ask"):
    """A permission prompt. Answered with the decision, or with an empty line to leave it to the vendor's dialog."""


class ToolCall(msgspec.Struct, tag_field="kind", tag="call"):
    """Answered with a `ToolResult`. Hanging up cancels it."""

    caller: Caller
    tool: str
    arguments: dict[str, Any]
    session: str | None = None
    call_id: str | None = None


class Hold(msgspec.Struct, tag_field="kind", tag="hold"):
    """Never answered. It keeps the daemon running, and lets its sender see it end."""

    caller: Caller | None = None


Request = Hook | AwaitWake | AskPerson | ToolCall | Hold
