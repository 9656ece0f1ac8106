"""Building HTML. A plain string is always text: only what `h` returns is markup."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from squadbus.base.text import printable

_VOID = frozenset({"input", "img"})
_ICONS = {
    "needs": "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
    "board": "M4 4h4.5v16H4zM9.75 4h4.5v10h-4.5zM15.5 4H20v13h-4.5z",
    "agents": "M5 8h14v11H5zM12 8V4M9.5 13v1M14.5 13v1M2 12v3M22 12v3",
    "mail": "M3.5 5.5h17v13h-17zM4 6.5l8 6.5 8-6.5",
    "report": "M4 4v16h16M8.5 16v-4M13 16V8M17.5 16v-6",
    "search": "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5L20 20",
    "pause": "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM10 9v6M14 9v6",
    "done": "M5 12.5l4.5 4.5L19 7.5",
    "file": "M6 3h8l4 4v14H6zM14 3v4h4",
    "back": "M14.5 5.5L8 12l6.5 6.5",
}


class Html(str):
    __slots__ = ()


Child: TypeAlias = "str | bool | Iterable[Child] | None"


def h(element: str, *children: Child, **attributes: str | float | bool | None) -> Html:
    """`element` is a tag and its classes, as in `a.row.dim`. In an attribute's name, `_` stands for `-`."""
    tag, *classes = element.split(".")
    start = [tag]
    for name, value in {"class": " ".join(classes) or None, **attributes}.items():
        if value is not None and value is not False:
            name = name.strip("_").replace("_", "-")
            start.append(name if value is True else f'{name}="{escape(printable(str(value)))}"')
    return Html(f"<{' '.join(start)}>" + ("" if tag in _VOID else f"{joined(children)}</{tag}>"))


def joined(child: Child) -> Html:
    if isinstance(child, Html):
        return child
    if isinstance(child, str):
        return Html(escape(printable(child)))
    return Html("" if child is None or isinstance(child, bool) else "".join(map(joined, child)))


def icon(name: str) -> Html:
    return h("svg.icon", h("path", d=_ICONS[name]), viewBox="0 0 24 24", aria_hidden="true")
