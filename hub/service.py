"""One of the hub's own processes: `python -m squadbus.hub.service NAME FOLDER`.

A service is a module with `serve(folder, connection, trust, ready)`. Whatever ends it, a broken connection included,
it starts again from what is on disk, so there is one way to recover and it is the usual way to start.
"""

# ruff: noqa: E402
from squadbus.base.quick_start import import_nats_core, import_without

import_nats_core()

import asyncio
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import uvloop

from squadbus.base.errors import SquadbusError
from squadbus.base.programs import report_start
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Trust
from squadbus.hub import SERVICES
from squadbus.hub.folder import HubFolder
from squadbus.hub.run.election import Election

log = logging.getLogger("squadbus.hub")


async def run(name: str, folder: HubFolder) -> None:
    if name == "controller":  # redis-py loads these for features that we do not use, at a cost of megabytes
        import_without("redis.asyncio", "cryptography", "opentelemetry", "xxhash")
    serve = import_module(SERVICES[name]).serve
    trust = Trust(folder.settings.root)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)  # rows hold no cycles, and there may be very many
    failures, last_reason = 0, ""

    def ready() -> None:
        nonlocal failures, last_reason
        failures, last_reason = 0, ""
        log.info("Ready")
        report_start()

    while True:
        try:
            async with Connection(folder.endpoint(), name) as connection, asyncio.TaskGroup() as tasks:
                tasks.create_task(_fail_on_break(connection))
                if folder.settings.redis is not None and name != "controller":  # which follows the ledger meanwhile
                    election = Election(connection, name, folder.instance)
                    await election.stand_by(ready)
                    tasks.create_task(election.lead())
                await serve(folder, connection, trust, ready)
        except* SquadbusError as errors:
            if last_reason != (last_reason := _first_reason(errors)):
                log.warning("Not serving: %s", last_reason)
        failures += 1
        await asyncio.sleep(min(0.01 * failures, 0.5))


async def _fail_on_break(connection: Connection) -> None:
    broken = asyncio.Event()
    connection.on_break.add(broken.set)
    await broken.wait()
    raise connection.unreachable()


def _first_reason(error: BaseException) -> str:
    return _first_reason(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error)


async def _until_orphaned(name: str, folder: HubFolder) -> None:
    """The runner holds our standard input open, so its end means that the runner has gone."""
    if os.environ.get("SQUADBUS_RUNNER"):
        asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 0)
    serving = asyncio.create_task(run(name, folder))
    if name == "history":  # it records how far the streams reach, and seals its index
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


def main(name: str, path: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    os.umask(0o077)
    folder = HubFolder(Path(path).absolute())
    os.chdir(folder.path)
    uvloop.run(_until_orphaned(name, folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
