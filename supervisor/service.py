"""The supervisor's own process. Watching never waits for the hub, and the hub's work never waits for watching."""

import asyncio
import logging
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

from squadbus.base.daemons import start_notifier
from squadbus.base.errors import Refused, SquadbusError
from squadbus.identity.home import Home
from squadbus.identity.names import name_from
from squadbus.sdk.agent import Agent, connect
from squadbus.supervisor import orders, reports
from squadbus.supervisor.ownership import Ownership
from squadbus.supervisor.probe import HookReport
from squadbus.supervisor.store import Store
from squadbus.supervisor.watch import TICK_SECONDS, Watch
from squadbus.vendors.records import State

RETRY_SECONDS = 3
REPORT_SECONDS = 0.25
ROSTER_SECONDS = 5
START_SECONDS = 60
_ACTIVITY: dict[str, State] = {"idle": "idle", "paused": "idle", "working": "working", "stalled": "working"}

log = logging.getLogger(__name__)


def supervisor_name(home: Home) -> str:
    host = name_from(socket.gethostname().partition(".")[0], "host")[:24]
    return f"{orders.NAME_PREFIX}{host}-{home.device.key_ids[-1][:4]}"


async def _repeat(work: Callable[[], Awaitable[object]], pause: float) -> None:
    last_complaint = None
    while True:
        try:
            await work()
            last_complaint = None
        except Exception as error:  # Whatever went wrong, a watchdog that has quit is worse.
            if repr(error) != last_complaint:
                log.warning("%s", error, exc_info=not isinstance(error, SquadbusError))
            last_complaint = repr(error)
            await asyncio.sleep(RETRY_SECONDS)
        await asyncio.sleep(pause)


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._store = Store(home.path)
        self._member, self._host = home.device.member, socket.gethostname()
        self._watch = Watch(self._store)
        self._ownership = Ownership(self._member)

    async def run(self) -> None:
        if not self._store.daemon.take_over():
            raise Refused("already_running", "This home's supervisor is already running.")
        start_notifier(self._store.home)
        self._watch.tick()
        await asyncio.gather(
            _repeat(partial(asyncio.to_thread, self._watch.tick), TICK_SECONDS),
            _repeat(partial(asyncio.to_thread, reports.call_webhook, self._store, self._member, self._host), 1),
            _repeat(self._serve_squad, RETRY_SECONDS),
        )

    async def _serve_squad(self) -> None:
        """Returns when this device's keys have been replaced, to be called again and connect with the new ones."""
        home = Home(self._store.home)
        async with connect(supervisor_name(home), home=home.path, patience=20, host=self._host) as agent:
            reporter = reports.Reporter(agent, self._store, self._host)
            duties = asyncio.gather(
                _repeat(reporter.tell_people, REPORT_SECONDS),
                _repeat(reporter.settle_work, REPORT_SECONDS),
                _repeat(partial(self._take_orders, agent), 0),
                _repeat(partial(self._follow_work, agent), 0),
                _repeat(partial(self._read_roster, agent), ROSTER_SECONDS),
            )
            try:
                await agent.home.until_keys_change()
            finally:
                duties.cancel()
                await asyncio.gather(duties, return_exceptions=True)

    async def _take_orders(self, agent: Agent) -> None:
        async for message in agent.inbox():
            if not message.letter.item.body.asking:
                continue
            try:
                order = orders.accept(self._store, message, agent.session.me.squad)
                name = order.spec.name if order.spec else order.name
                log.info("%s orders: %s %r", message.sender, order.action, name)
                rows = await asyncio.to_thread(orders.carry_out, self._store, order, message.sender, from_afar=True)
                answer = orders.Answer(rows)
            except Refused as refusal:
                answer = orders.Answer(refusal=(refusal.code, refusal.message))
            except OSError as error:
                answer = orders.Answer(refusal=("system_error", str(error)))
            message.acknowledge()  # Even if the reply is lost, the order must not run again.
            await message.reply(answer.refusal[1] if answer.refusal else "Done", data=answer)

    async def _follow_work(self, agent: Agent) -> None:
        starts = [probe.record.process.started for probe in list(self._watch.probes.values())]
        self._ownership = Ownership(self._member)
        self._watch.owned = self._ownership.spans
        await self._ownership.follow(agent, since=min([time.time() - START_SECONDS, *starts]))

    async def _read_roster(self, agent: Agent) -> None:
        """A program on the SDK has no transcript, but its heartbeat says whether it has anything to do."""
        probes = list(self._watch.probes.values())
        self._ownership.keep_only({probe.status.name for probe in probes}, before=time.time() - START_SECONDS)
        if any(probe.record.vendor is None for probe in probes):
            self._watch.presence = {
                each.name.partition("/")[2]: HookReport(_ACTIVITY[each.state], (each.last_progress or 0) / 1000)
                for each in await agent.who(self._member)
                if each.state in _ACTIVITY
            }


def start(home: Home) -> bool:
    """Make sure that a supervisor is watching. Returns whether this call started one."""
    store = Store(home.path)
    supervisor_name(home)  # Refuses here, where a person sees it, if this home has no squad.
    store.settings()
    if store.daemon.find():
        return False
    store.snapshot.unlink(missing_ok=True)
    store.daemon.start()
    deadline = time.monotonic() + START_SECONDS
    while not (store.daemon.find() and store.snapshot.exists()):
        if time.monotonic() > deadline:
            raise Refused("start_failed", f"The supervisor did not start. See {store.daemon.log}.")
        time.sleep(0.05)
    return True


def shut_down(home: Home) -> bool:
    """Its agents go on running. Everything that it writes is written whole, so it needs no time to tidy up."""
    daemon = Store(home.path).daemon
    was_running = daemon.find() is not None
    daemon.stop()
    return was_running


def serve(home: Home) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(Supervisor(home).run())


if __name__ == "__main__":
    try:
        serve(Home(sys.argv[1]))
    except Refused as refusal:
        sys.exit(0 if refusal.code == "already_running" else str(refusal))
