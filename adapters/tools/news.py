"""What may be said of unread mail outside a tool result: who sent it and how much, never its text."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

_NAMED = 5


class Headline(NamedTuple):
    id: str
    kind: Literal["message", "offer", "update"]
    sender: str  # verified, and of a small alphabet
    handoff: str | None = None


def summarize(headlines: Sequence[Headline]) -> str:
    counts = Counter((headline.kind, headline.sender) for headline in headlines)
    parts = [f"{count} {kind}{'s' * (count > 1)} from {sender}" for (kind, sender), count in counts.items()]
    return ", ".join(parts[:_NAMED]) + (", and more" if len(parts) > _NAMED else "")
