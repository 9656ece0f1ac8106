"""A run in the background. Its progress goes to a file, as lines of JSON."""

import asyncio
import os
import sys
from pathlib import Path

import msgspec

from squadbus.base.errors import SquadbusError
from squadbus.base.programs import on_stop_signal, python_command, report_start, start_program
from squadbus.work.context import RunEvent
from squadbus.work.run import Run
from squadbus.work.settings import Settings
from squadbus.work.store import RunRecord, Store


class _Start(msgspec.Struct):
    home: str
    batch: str
    settings: str
    record: RunRecord
    until_done: bool


def start_detached(settings: Settings, store: Store, record: RunRecord, lock: int, *, until_done: bool) -> None:
    """Returns once the workers are on the roster. The runner inherits the store's lock."""
    start = _Start(str(store.home), store.batch, settings.model_dump_json(), record, until_done)
    store.output.unlink(missing_ok=True)
    start_program(python_command(__name__), store.output, start, pass_fds=[lock])


def _emit(event: RunEvent) -> None:
    os.write(sys.stderr.fileno(), msgspec.json.encode(event) + b"\n")


async def _serve(start: _Start) -> None:
    settings, store = Settings.model_validate_json(start.settings), Store(Path(start.home), start.batch)
    try:
        async with Run(settings, store, start.record, _emit) as run:
            on_stop_signal(run.stop)
            report_start()
            await run.work(until_done=start.until_done)
    except SquadbusError as error:
        report_start(error)
        raise


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.stdin.buffer.read(), type=_Start)))
