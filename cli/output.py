"""Printing, for people or as JSON. Whatever is printed through here cannot drive the terminal."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import UNSAFE_CHARACTER, one_line, printable

T = TypeVar("T")

_COLOURS = {
    "green": ("working", "claimed", "done", "stopped", "ok"),
    "yellow": ("waiting", "stalled", "paused", "blocked", "mid_tool", "unenforceable", "unknown", "warning"),
    "red": ("orphaned", "unreachable", "problem"),
    "bright_black": ("offline", "cancelled"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


def print_json(value: object) -> None:
    line = UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", msgspec.json.encode(value).decode())
    sys.stdout.buffer.write(line.encode() + b"\n")
    sys.stdout.buffer.flush()


def clock(milliseconds: int) -> str:
    today = time.localtime(milliseconds / 1000)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M:%S", time.localtime(milliseconds / 1000))


def indented(text: str) -> str:
    """So that a line of a peer's text cannot pass for a line of ours."""
    return "  " + printable(text).replace("\n", "\n  ")


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a character that the terminal's encoding lacks

    def require_open(self) -> None:
        """For a command whose result counts as shown once it is printed."""
        if sys.stdout is None:
            raise Refused("output_closed", "Standard output is closed, so nothing could be shown. Run it with one.")

    def result(self, value: object, text: str) -> None:
        self.styled(value, printable(text))

    def styled(self, value: object, text: str) -> None:
        """For text with colours, whose parts the caller has made printable."""
        if self.as_json:
            print_json(value)
        else:
            click.echo(text)

    def remark(self, text: str) -> None:
        """For a person only, and apart from the result."""
        if not self.as_json:
            click.echo(printable(text), err=True)

    def table(
        self, values: Iterable[T], headings: Sequence[str], cells: Callable[[T], Sequence[object]], empty: str = ""
    ) -> None:
        """As JSON, each struct is printed with all its fields, so that every line has the same keys."""
        if self.as_json:
            for value in values:
                print_json(msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else value)
            return
        rows = [["" if cell is None else one_line(str(cell)) for cell in cells(value)] for value in values]
        if not rows:
            self.remark(empty)
            return
        columns = [column for column in zip([h.upper() for h in headings], *rows, strict=True) if any(column[1:])]
        widths = [max(map(len, column)) for column in columns[:-1]] + [0]
        for number, row in enumerate(zip(*columns, strict=True)):
            styled = (
                click.style(cell.ljust(width), fg=_COLOUR_OF.get(cell), bold=number == 0)
                for cell, width in zip(row, widths, strict=True)
            )
            click.echo("  ".join(styled))
