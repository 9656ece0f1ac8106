"""A run in the background. Its progress goes to a file, as lines of JSON."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.files import private_folder
from squadbus.work.context import Event
from squadbus.work.run import Run
from squadbus.work.settings import Settings
from squadbus.work.store import RunRecord, Store

_READY = b"ready\n"


class _Order(msgspec.Struct):
    home: str
    batch: str
    settings: str
    record: RunRecord
    until_done: bool


def start_detached(settings: Settings, store: Store, record: RunRecord, lock: int, *, until_done: bool) -> None:
    """Returns once the workers are on the roster. The runner inherits the store's lock."""
    order = _Order(str(store.home), store.batch, settings.model_dump_json(), record, until_done)
    with (private_folder(store.path) / store.output.name).open("wb") as output:
        runner = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            pass_fds=[lock],
            start_new_session=True,
        )
    assert runner.stdin is not None and runner.stdout is not None
    with runner.stdin:
        runner.stdin.write(msgspec.json.encode(order))
    with runner.stdout:
        line = runner.stdout.readline()
    if not line:
        raise Refused("start_failed", f"The run did not start. {store.output} says why.")
    if line != _READY:
        raise Refused(*msgspec.json.decode(line))


def stop_on_signals(run: Run) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, run.stop)


def _emit(event: Event) -> None:
    os.write(sys.stderr.fileno(), msgspec.json.encode(event) + b"\n")


async def _serve(order: _Order) -> None:
    run = Run(Settings.model_validate_json(order.settings), Store(Path(order.home), order.batch), order.record, _emit)
    try:
        await run.__aenter__()
    except SquadbusError as error:
        os.write(sys.stdout.fileno(), msgspec.json.encode(error.args) + b"\n")
        return
    try:
        stop_on_signals(run)
        os.write(sys.stdout.fileno(), _READY)
        await run.work(until_done=order.until_done)
    finally:
        await run.__aexit__()


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.stdin.buffer.read(), type=_Order)))
