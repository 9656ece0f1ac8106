"""What a notification says. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from squadbus.base.text import one_line, shorten
from squadbus.views.needs import Need

_LISTED = 8
_WORDS_CHARACTERS = 300
# Services find mentions, commands and links even in plain text, and some take markup whatever they are told.
_LOOK_ALIKES = str.maketrans("<>[]`", "\u2039\u203a\uff3b\uff3d\u02cb")
_ACTIVE = re.compile(r"@|:(?=//)|\.(?=[^\W\d]{2})")


class Notification(NamedTuple):
    title: str
    body: str


def compose(squad: str, needs: Sequence[Need], page: str | None, *, with_text: bool) -> Notification:
    """Without `with_text`, it holds only names, ids and our own words."""
    items = []
    for need in needs[:_LISTED]:
        words = [f'"{as_plain_text(need.text)}"'] if with_text and need.text else []
        items.append("\n".join([need.headline, *words, *([page.rstrip("/") + need.path] if page else [])]))
    if len(needs) > _LISTED:
        items.append(f"And {len(needs) - _LISTED:,} more. {page or ''}".strip())
    if page is None:
        items.append("To answer, run: squadbus needs")
    title = needs[0].headline if len(needs) == 1 else f"{len(needs):,} things need you"
    return Notification(f"{squad}: {title}", "\n\n".join(items))


def as_plain_text(words: str) -> str:
    """One line in which no service finds markup, a mention or a link."""
    return _ACTIVE.sub("\\g<0>\u200b", shorten(one_line(words), _WORDS_CHARACTERS).translate(_LOOK_ALIKES))


def hub_is_silent(squad: str) -> Notification:
    body = "Its agents get no new work, and you are not told what needs you. To see why, run: squadbus doctor"
    return Notification(f"{squad}: the hub does not answer", body)
