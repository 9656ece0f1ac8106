"""Runs one NATS node from its folder, and starts it again when a failed write has frozen a stream."""

import asyncio
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.hub.run.binaries import NATS, find_or_fetch
from squadbus.hub.run.damaged_copy import CopyCheck, is_in_a_cluster, require_unmarked
from squadbus.hub.run.output import WriteErrorWatch, lines_of
from squadbus.hub.run.stored_sequences import mend_sequences


async def run_node(folder: Path, *, check: bool = False) -> int:
    """Until nats-server ends, with its exit status. Signals that would end or reload it are passed on."""
    if not (folder / "nats.conf").exists():
        raise Refused("no_node", f"{folder} is not one of the nats-N folders that `squadbus hub configure` writes.")
    if check and not is_in_a_cluster(folder):
        raise Refused("no_cluster", "--check is for a node that has run in a cluster. Use `squadbus doctor`.")
    require_unmarked(folder)
    program = find_or_fetch(NATS)
    told_to_end = False

    def pass_on(number: signal.Signals) -> None:
        nonlocal told_to_end
        told_to_end |= number != signal.SIGHUP
        with suppress(ProcessLookupError):
            server.send_signal(number)

    while True:
        mend_sequences(folder)
        copies, check = CopyCheck(folder, thorough=check), False
        server = await asyncio.create_subprocess_exec(
            program, "-c", "nats.conf", cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
        with WriteErrorWatch(server, folder) as watch:
            async for line in lines_of(server.stderr):
                watch.check(line)
                if line.endswith("Server is ready") and copies.mark_if_cut():
                    server.kill()
                with suppress(OSError):  # the disk may be full
                    print(line, file=sys.stderr, flush=True)
        status = await server.wait()
        copies.mark_if_cut()  # if it ended before it was ready
        require_unmarked(folder)
        if told_to_end or not watch.has_ended_it:
            return status
