"""The lines around the panes: the heading, the banners, the hints and the help."""

from collections.abc import Iterable

from squadbus.tui import styled_text
from squadbus.tui.page import Entry, Page
from squadbus.tui.styled_text import Line, Span, spread, width_of
from squadbus.views import listings
from squadbus.views.state import ViewState
from squadbus.views.wording import FIRST_STEPS, Toned, describe_pause

VIEWS = ("overview", "agents", "handoffs", "feed", "hub")

_ACTING = (
    ("p r", "Pause or resume the selected agent, member or batch"),
    ("P R", "Pause the whole squad, or resume it"),
    ("N", "Suspend the tool calls that a pause still waits for"),
    ("m", "Write to an agent, a person or a channel, or reply"),
    ("a A d", "Approve, approve for this run, or deny"),
    ("a c d", "Accept work, request changes, or reject it"),
    ("z", "Dismiss it from your list"),
    ("o b", "Offer work, or a batch from a file"),
    ("t", "Retry a blocked or orphaned handoff"),
    ("x", "Cancel a handoff, or release a reservation"),
    ("s", "Send a batch's next handoff to a worker"),
    ("l", "Set a member's limits on claims, rate and spend"),
)
_LOOKING = (
    ("1 to 5", "Overview, agents, handoffs, feed, hub; tab for the next pane"),
    ("↑ ↓ j k", "Move; also page up and down, g for first and G for last"),
    ("enter", "Open the selected row; or click it twice"),
    ("f", "Its evidence, files, diff and log"),
    ("/", 'Search for words, "a phrase" or -words, in all history'),
    ("esc", "Clear the filter, then back to the overview"),
    ("v L", "Agents by member or by vendor; light or dark"),
    (": q", "Command palette; quit"),
)
_WAYS_OUT = (("?", "help"), ("q", "quit"))
_KEY_NAMES = {"esc": "escape", "pgdn": "pagedown"}
_REPLAYING = (("space", "Play or pause"), ("n", "Step to the next record"), ("+ -", "Faster or slower"))


def heading(state: ViewState, view: str, status: Toned, width: int) -> Line:
    line = [
        Span(" squadbus ", "on accent"),
        Span(f" {styled_text.cut(state.squad, 12 if width < 100 else 24)} ", "bold plain"),
    ]
    for number, name in enumerate(VIEWS, 1):
        gap = " " * (width >= 100)
        chosen = name == view
        line += [Span(f" {number} ", "bold accent" if chosen else "dim", str(number))]
        line += [Span(name.title() + gap, "bold accent" if chosen else "plain", str(number))]
    me = [styled_text.name(state.me), Span("  ")] if state.me and width >= 90 else []
    waiting = [Span(f"◆ {len(state.needs):,}  ", "warn", "1")] if state.needs and view != "overview" else []
    right = [*waiting, *me, Span(*status), Span(" ")]
    return spread(line if width_of(line + right) < width else line[1:], right, width)


def banners(state: ViewState, width: int) -> list[Line]:
    said = [(f"✗ {state.trouble}", "on bad")] if state.trouble else []
    if pauses := listings.pauses(state):
        more = f" ({len(pauses) - 1} more under Hub)" if len(pauses) > 1 else ""
        said.append((f"■ {styled_text.cut(describe_pause(pauses[0]), width - 4 - len(more))}{more}", "on warn"))
    return [[styled_text.column(f" {text}", width - 1, tone)] for text, tone in said]


def hints(keys: Iterable[tuple[str, str]], width: int, last: Iterable[tuple[str, str]] = _WAYS_OUT) -> Line:
    """As many as fit, and always the last ones. A click on one presses its key."""

    def hint(key: str, word: str) -> Line:
        pressed = _KEY_NAMES.get(key, key)
        return [Span(f" {key}", "bold accent", pressed), Span(f" {word} ", "dim", pressed)]

    line: Line = []
    end = [span for key, word in last for span in hint(key, word)]
    for key, word in keys:
        if width_of(longer := line + hint(key, word)) + width_of(end) < width:
            line = longer
    return spread(line, end, width)


def first_steps() -> list[Line]:
    steps = ([Span(f"  {command}", "accent"), Span(f"  {does}", "dim")] for command, does in FIRST_STEPS)
    return [[Span("This squad has no agents or work yet. In another terminal:")], *steps]


def help_page(can_act: bool) -> Page:
    def section(title: str, keys: Iterable[tuple[str, str]]) -> list[Entry]:
        listed = (Entry(None, [styled_text.column(key, 8, "bold plain"), Span(summary)]) for key, summary in keys)
        return [Entry(None, [Span(title, "bold accent")]), *listed]

    acting = section("Steer", _ACTING) if can_act else section("Replay", _REPLAYING)
    return Page([*acting, *section("Look", _LOOKING)])
