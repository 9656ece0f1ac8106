"""The lines around the panes: the heading, the banners, the hints and the help."""

from collections.abc import Iterable

from squadbus.tui import styled_text
from squadbus.tui.details import Entry, Section
from squadbus.tui.picture import Picture
from squadbus.tui.rows import describe_pause
from squadbus.tui.styled_text import Line, Span, spread, width_of

VIEWS = ("overview", "agents", "handoffs", "feed", "hub")

_STEERING = (
    ("p r", "Pause or resume the selected agent, member or batch"),
    ("P R", "Pause the whole squad, or resume it"),
    ("m", "Write to an agent, a person or a channel, or reply"),
    ("a d", "Approve or deny an action; accept or reject work"),
    ("o b", "Offer work, or a batch from a file"),
    ("t", "Retry a blocked or orphaned handoff"),
    ("x", "Cancel a handoff, or release a reservation"),
    ("s", "Send a batch's next handoff to a worker"),
    ("l", "Set a member's limits on claims, rate and spend"),
)
_LOOKING = (
    ("1 to 5", "Overview, agents, handoffs, feed, hub; tab for the next pane"),
    ("↑ ↓ j k", "Move; also page up and down, g for first and G for last"),
    ("enter", "Open the selected row. Opening mail to you marks it shown"),
    ("/", "Filter by words, or -words; enter searches all history"),
    ("esc", "Clear the filter, then back to the overview"),
    ("v L", "Agents by member or by vendor; light or dark"),
    (": q", "Command palette; quit"),
)
_REPLAYING = (("space", "Play or pause"), ("n", "Step to the next record"), ("+ -", "Faster or slower"))


def heading(picture: Picture, view: str, needs: int, status: Span, width: int) -> Line:
    line = [
        Span(" squadbus ", "on accent"),
        Span(f" {styled_text.cut(picture.squad, 12 if width < 100 else 24)} ", "bold plain"),
    ]
    for number, name in enumerate(VIEWS, 1):
        gap = " " * (width >= 100)
        chosen = name == view
        line += [Span(f" {number} ", "bold accent" if chosen else "dim")]
        line += [Span(name.title() + gap, "bold accent" if chosen else "plain")]
    me = [styled_text.name(picture.me), Span("  ")] if picture.me and width >= 90 else []
    waiting = [Span(f"◆ {needs:,}  ", "warn")] if needs and view != "overview" else []
    right = [*waiting, *me, status, Span(" ")]
    return spread(line if width_of(line + right) < width else line[1:], right, width)


def banners(picture: Picture, width: int) -> list[Line]:
    said = [(f"✗ {picture.trouble}", "on bad")] if picture.trouble else []
    if pauses := sorted(picture.pauses, key=lambda pause: pause.scope != "squad"):
        more = f" ({len(pauses) - 1} more under Hub)" if len(pauses) > 1 else ""
        said.append((f"■ {styled_text.cut(describe_pause(pauses[0]), width - 4 - len(more))}{more}", "on warn"))
    return [[styled_text.column(f" {text}", width - 1, tone)] for text, tone in said]


def hints(keys: Iterable[tuple[str, str]], width: int) -> Line:
    """As many as fit, and always the way to help and the way out."""

    def hint(key: str, word: str) -> Line:
        return [Span(f" {key}", "bold accent"), Span(f" {word} ", "dim")]

    line: Line = []
    last = [*hint("?", "help"), *hint("q", "quit")]
    for key, word in keys:
        if width_of(longer := line + hint(key, word)) + width_of(last) < width:
            line = longer
    return spread(line, last, width)


def help_page(can_act: bool) -> list[Section]:
    def entries(keys: Iterable[tuple[str, str]]) -> list[Entry]:
        return [Entry(None, [styled_text.column(key, 8, "bold plain"), Span(summary)]) for key, summary in keys]

    acting = ("Steer", entries(_STEERING)) if can_act else ("Replay", entries(_REPLAYING))
    return [acting, ("Look", entries(_LOOKING))]
