"""Finds the nodes of a cluster that are missing, or lack frames that the others hold. The squad works on meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple

from squadbus.base.errors import best_effort
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.stream_info import Copy, copies_on
from squadbus.bus.wire import subjects
from squadbus.hub.alerts import CLEARED
from squadbus.hub.folder import HubFolder

ABOUT = "nodes"
_LOOK_SECONDS = 30
_SECOND_LOOK_SECONDS = 2
_ASKINGS = 30  # each goes to any of three replicas, and one must reach the damaged one


class Fault(NamedTuple):
    """It counts only if two looks find the very same, since nodes restart and do not all delete at one moment."""

    text: str
    counts: tuple[int, ...] = ()


def compare(nodes: Mapping[str, Mapping[str, Copy] | None]) -> Iterator[Fault]:
    """`nodes` has each node's copies, or None if it did not answer."""
    for node, copies in nodes.items():
        if copies is None:
            yield Fault(f"{node} does not answer. Run `squadbus hub node` in its folder, and see what that says.")
        for stream, copy in (copies or {}).items():
            others = (theirs[stream] for theirs in nodes.values() if theirs and stream in theirs)
            fewest = min(other.gone for other in others if other.last >= copy.last)
            if copy.gone > fewest and stream != subjects.COMMANDS:  # there, each node expires frames by itself
                yield Fault(
                    f"{node} lacks frames of {stream} that another node holds. Stop it, delete its folder "
                    "`jetstream`, and start it again: it copies everything from the others.",
                    (copy.gone, fewest),
                )


async def node_faults(folder: HubFolder, connection: Connection) -> list[str]:
    if first := await _look(folder, connection):
        await asyncio.sleep(_SECOND_LOOK_SECONDS)
        first &= await _look(folder, connection)
    return sorted(fault.text for fault in first)


async def watch_nodes(folder: HubFolder, connection: Connection, alert: Callable[[str, str], Awaitable[None]]) -> None:
    """Calls `alert` with a kind and a text whenever the lasting faults change."""
    before: set[Fault] = set()
    told: set[str] = set()
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with best_effort():
            now = await _look(folder, connection)
            if (lasting := {fault.text for fault in now & before}) - told:
                await alert("node_fault", " ".join(sorted(lasting)))
                told = lasting
            elif told and not (now or before):
                await alert(CLEARED, "The cluster's nodes are sound again.")
                told = set()
            before = now


async def _look(folder: HubFolder, connection: Connection) -> set[Fault]:
    names = folder.settings.node_names
    async with Connection(folder.endpoint("system")) as system:
        copies = await asyncio.gather(*(copies_on(system, name) for name in names))
    faults = set(compare(dict(zip(names, copies, strict=True))))
    # None is forgotten: while the damaged node restarts, all that answer are sound.
    for stream, sequence in list(connection.passed_over.items()):
        answers = await streams.fetch_from_replicas(connection, stream, {"seq": sequence}, _ASKINGS)
        if any(answers) and not all(answers):
            advice = "Restart the nodes one at a time with `squadbus hub node --check`, which finds it."
            faults.add(Fault(f"One node's copy of {stream} is damaged, and readers use the others. {advice}"))
    return faults
