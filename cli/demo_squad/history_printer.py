"""The demo without the live view: the hub's history is printed as it grows, between the explanations."""

import asyncio

import click

from squadbus.base.text import one_line
from squadbus.bus.wire.history import Record
from squadbus.cli.output import Output
from squadbus.sdk.agent import Agent
from squadbus.tui import rows, styled_text
from squadbus.views.state import ViewState

_LOOK_SECONDS = 0.1
_COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "accent": "blue", "dim": "bright_black"}


class HistoryPrinter:
    def __init__(self, reader: Agent, out: Output) -> None:
        self.records: list[Record] = []
        self._reader, self._out = reader, out
        self._state = ViewState(reader.squad.name)
        self._printing = asyncio.Lock()

    async def keep_printing(self) -> None:
        while True:
            await self._catch_up()
            await asyncio.sleep(_LOOK_SECONDS)

    async def explain(self, text: str) -> None:
        await self._catch_up()
        self._out.styled({"narration": text}, "\n" + click.style(text, bold=True))

    async def _catch_up(self) -> None:
        async with self._printing:
            after = self.records[-1].position if self.records else 0
            for record in await self._reader.history(after=after, limit=1000):
                self.records.append(record)
                self._state.apply(record)
                if record.kind in ("mail", "handoff", "pause", "agent", "member"):
                    self._out.styled(record, "  " + _styled(rows.record_row(record, self._state, 1000)))


def _styled(line: styled_text.Line) -> str:
    while line and not line[-1].text.strip():
        line = line[:-1]
    colours = (_COLOURS.get(span.tone, "cyan" if span.tone.startswith("member") else None) for span in line)
    return "".join(click.style(one_line(span.text), fg=colour) for span, colour in zip(line, colours, strict=True))
