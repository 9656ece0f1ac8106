"""The two themes, and what each tone looks like in them."""

from collections.abc import Iterable
from functools import cache

from rich.style import Style
from rich.text import Text
from textual.theme import Theme

from squadbus.base.text import printable
from squadbus.tui.styled_text import Span

DARK, LIGHT = "squadbus-dark", "squadbus-light"

# tone -> (on dark, on light)
_COLOURS = {
    "ground": ("#11151c", "#fbfbf9"),
    "bar": ("#1b222e", "#e9ecf1"),
    "cursor": ("#26344d", "#d9e6fb"),
    "faint": ("#364052", "#c5cbd6"),
    "dim": ("#8590a3", "#636c7c"),
    "plain": ("#d8dee9", "#1f2633"),
    "accent": ("#74b0ff", "#1559c7"),
    "good": ("#6fd69a", "#14773d"),
    "warn": ("#f2c463", "#935c00"),
    "bad": ("#ff7b86", "#c1212f"),
    "member0": ("#f5a97f", "#ad4a0c"),
    "member1": ("#8fd3f4", "#0b6a96"),
    "member2": ("#f5a3d0", "#ab2a78"),
    "member3": ("#5fd7d0", "#08746f"),
    "member4": ("#c9d87a", "#5d6e08"),
    "member5": ("#c4a7ff", "#6d3cc9"),
}


def colour(tone: str, dark: bool) -> str:
    return _COLOURS[tone][0 if dark else 1]


@cache
def style(tone: str, dark: bool) -> Style:
    """A tone is a colour's name; before it, `bold` makes it bold, and `on` makes it the background."""
    *manner, name = tone.split()
    if "on" in manner:
        return Style(color=colour("ground", dark), bgcolor=colour(name, dark), bold=True)
    return Style(color=colour(name, dark), bold="bold" in manner)


def as_text(line: Iterable[Span], dark: bool) -> Text:
    return Text.assemble(*((printable(span.text), style(span.tone, dark)) for span in line))


def _theme(name: str, dark: bool) -> Theme:
    tones = {tone: colour(tone, dark) for tone in _COLOURS}
    return Theme(
        name=name,
        dark=dark,
        primary=tones["accent"],
        accent=tones["accent"],
        success=tones["good"],
        warning=tones["warn"],
        error=tones["bad"],
        foreground=tones["plain"],
        background=tones["ground"],
        surface=tones["bar"],
        panel=tones["bar"],
        variables={"border-blurred": tones["faint"], "block-cursor-background": tones["cursor"]}
        | {"block-cursor-foreground": tones["plain"], "text-muted": tones["dim"], "scrollbar": tones["faint"]},
    )


THEMES = _theme(DARK, True), _theme(LIGHT, False)
