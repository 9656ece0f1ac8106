"""One pass over every agent on this machine. It needs no hub: what it has to say waits in the outbox."""

import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce

import msgspec
import psutil

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.base.process import is_alive
from squadbus.base.process_tree import is_suspended
from squadbus.supervisor.conclusions import conclude
from squadbus.supervisor.discovery import discover
from squadbus.supervisor.launch import Budget, WatchedProcess
from squadbus.supervisor.probe import HookReport, Probe
from squadbus.supervisor.process_table import ProcessTable
from squadbus.supervisor.processes import continue_tree, suspend_tree
from squadbus.supervisor.sessions import START_TIME_ERROR_SECONDS
from squadbus.supervisor.states import Diagnosis, diagnose, diagnose_end
from squadbus.supervisor.store import AgentStatus, Store, read_number
from squadbus.supervisor.usage import Span, Usage, dollars, overspent
from squadbus.vendors.records import AgentRecord, load_records
from squadbus.vendors.transcripts import TRANSCRIPTS, Source

TICK_SECONDS = 0.5
SAMPLE_SECONDS = 2
ACTIVE_SECONDS = 30  # For this long after its last progress, an agent under a budget is metered at every tick.
SLEEP_SECONDS = 60
SWEEP_SECONDS = 24 * 3600
KEEP_SECONDS = 30 * 24 * 3600

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.probes: dict[str, Probe] = {}
        # Filled in from the bus, by agent name: the handoffs that each owns, and what SDK agents say of themselves.
        self.owned: Mapping[str, list[Span]] = {}
        self.presence: Mapping[str, HookReport] = {}
        self._process_table = ProcessTable()
        self._discovers = store.settings().discover
        self._ended: set[str] = set()
        self._taken: set[Source] = set()
        self._nested: dict[str, dict[str, Usage]] = defaultdict(dict)
        self._sampled_at = self._swept_at = 0.0

    def tick(self) -> None:
        now = time.time()
        if now - self._swept_at > SWEEP_SECONDS:  # Adopting them again removes those that ended long ago.
            self._ended, self._swept_at = set(), now
        for record_id in self.store.ids() - self.probes.keys() - self._ended:
            self._adopt(record_id, now)
        sampling = not 0 <= now - self._sampled_at < SAMPLE_SECONDS
        exists = is_alive if sampling else _number_in_use  # The full proof is too dear for every tick.
        for probe in list(self.probes.values()):
            if not (probe.process and exists(probe.process)):
                probe.process = None
                if not probe.awaits_exit_status(now):
                    self._finish(probe, now)
        if sampling or self._meter_active(now):
            if self._sampled_at and (slept := now - self._sampled_at) > SLEEP_SECONDS:
                for probe in self.probes.values():  # The machine slept, and its agents with it.
                    probe.status.progress_at += slept
            self._sampled_at = now
            self._sample(now)

    def _meter_active(self, now: float) -> bool:
        """The little that cannot wait for a sample. Returns whether one is needed at once."""
        capped = {key for key, probe in self.probes.items() if probe.process and probe.budget != Budget()}
        active = [
            probe
            for probe in self.probes.values()
            if {probe.record.id, probe.record.parent} & capped and now - probe.status.progress_at < ACTIVE_SECONDS
        ]
        if not active:
            return False
        self._process_table.refresh(now)
        self._discover(now)
        for probe in self.probes.values():  # A CLI that runs for only a moment must be caught while it does.
            is_young = now - probe.record.process.started < 2 * SAMPLE_SECONDS
            if probe.record.parent in capped and is_young and not probe.status.sources:
                return True
        for probe in active:
            with suppress(Exception):  # The next sample meets the same trouble, and logs it.
                probe.sessions.search(())
                probe.sessions.read()
                self._account(probe)
        return any(self.probes[key].status.state != "over_budget" and self._excess(self.probes[key]) for key in capped)

    def _sample(self, now: float) -> None:
        self._process_table.refresh(now)
        self._discover(now)
        connected = sorted(load_records(self.store.home), key=lambda hooked: hooked.since)
        hooks = {hooked.hosting.owner.pid: hooked for hooked in connected}
        running = [probe for probe in self.probes.values() if probe.process]
        for probe in sorted(running, key=lambda probe: probe.record.process.started):
            try:
                self._examine(probe, hooks, now)
            except Exception:  # One agent's odd files must not leave the others unwatched.
                log.exception("Could not examine %s", probe.record.name)
                probe.status.state, probe.status.detail = "unknown", f"see {self.store.daemon.log}"
        draft = self.store.snapshot.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode({key: probe.status for key, probe in self.probes.items()}))
        draft.replace(self.store.snapshot)

    def _adopt(self, record_id: str, now: float) -> None:
        folder = self.store.folder(record_id)
        if not folder.record.exists():
            return  # Still being launched.
        try:
            record, status = read_json(folder.record, WatchedProcess), folder.read_status()
            folder.read_budget(record)
        except Refused as refusal:
            log.error("%s", refusal)
            self._ended.add(record_id)
            return
        status.name = status.name or record.name
        self._pass_up(record, status)
        if not status.has_ended:
            self.probes[record_id] = Probe(record, folder, status)
        elif now - status.since > KEEP_SECONDS:
            shutil.rmtree(folder.path)
            (self.store.private_alerts / f"{record_id}.json").unlink(missing_ok=True)
        else:
            self._ended.add(record_id)

    def _discover(self, now: float) -> None:
        watched = {key: probe.record for key, probe in self.probes.items()}
        for record in discover(self._process_table, watched, self._ended, now, everything=self._discovers):
            write_json(self.store.folder(record.id).record, record)
            self._adopt(record.id, now)

    def _share_out(self, record: WatchedProcess, candidates: list[Source]) -> list[Source]:
        """With several agents of one vendor in one folder, each takes one session, in the order they started."""
        rivals = [
            probe
            for probe in self.probes.values()
            if (probe.record.vendor, probe.record.cwd) == (record.vendor, record.cwd)
        ]
        held = self._taken.union(*(probe.status.sources for probe in rivals))
        named, transcripts = [id for probe in rivals for id in probe.sessions.ids], TRANSCRIPTS[record.vendor or ""]
        free = [
            each for each in candidates if each not in held and not any(transcripts.is_named(each, id) for id in named)
        ]
        if len(rivals) == 1:
            return free
        return [] if self.probes[record.id].status.sources else free[:1]

    def _examine(self, probe: Probe, hooks: Mapping[int, AgentRecord], now: float) -> None:
        record, status = probe.record, probe.status
        family = self._process_table.family(record.process.pid)
        pids = [entry.process.pid for entry in self._process_table.own(family, record.vendor)]
        hooked = next((hooks[pid] for pid in pids if pid in hooks), None)
        if hooked and hooked.hosting.owner.started >= record.process.started - START_TIME_ERROR_SECONDS:
            status.name, status.connected = hooked.name, True
            state = hooked.state if hooked.hooked else None
            hook = HookReport(state, hooked.since, hooked.tool, hooked.paused, hooked.session, hooked.transcript)
        else:
            hook = HookReport() if record.vendor else self.presence.get(status.name, HookReport())
        known = len(status.sources), len(status.handoffs)
        elsewhere = self._process_table.under_daemon(record.vendor) if record.vendor and not record.spec else []
        signs = probe.observe(now, family, elsewhere, hook, self._share_out)
        self._account(probe)

        if record.parent in self.probes and self.probes[record.parent].status.state == "over_budget":
            status.state, status.detail = "over_budget", "suspended with the launch that started it"
            return
        probe.budget = probe.folder.read_budget(record)
        excess = self._excess(probe)
        if excess and any(is_alive(entry.process) and not is_suspended(entry.process) for entry in family):
            suspend_tree(record.process, record.id)
        elif status.state == "over_budget" and not excess:
            continue_tree(record.process, record.id, hooked.suspended if hooked and hooked.paused else ())
            status.progress_at, signs = now, msgspec.structs.replace(signs, frozen=False, quiet=0)
        diagnosis = diagnose(msgspec.structs.replace(signs, overspent=excess))
        conclude(self.store, probe, diagnosis, now, save=(len(status.sources), len(status.handoffs)) != known)

    def _excess(self, probe: Probe) -> str | None:
        """Why the agent may not go on under its budget, if it may not."""
        record, status = probe.record, probe.status
        status.nested = reduce(Usage.plus, self._nested.get(record.id, {}).values(), Usage())
        if excess := overspent(status.usage.plus(status.nested), probe.budget):
            return excess
        if probe.budget != Budget() and status.uncountable and not record.vendor_cap_usd:
            return "left no record of its usage, so its budget cannot be kept"
        if probe.budget != Budget() and status.nested_uncountable:
            return "started a CLI that keeps no record of its usage, so its budget cannot be kept"
        return None

    def _account(self, probe: Probe) -> None:
        status, spans, usage = probe.status, tuple(self.owned.get(probe.status.name, ())), probe.sessions.usage
        if spans and (spans != probe.spans or status.usage != usage):
            status.handoffs, probe.spans = probe.sessions.meter.by_handoff(spans), spans
        status.usage = usage
        self._pass_up(probe.record, status)

    def _pass_up(self, record: WatchedProcess, status: AgentStatus) -> None:
        if record.parent:
            self._nested[record.parent][record.id] = status.usage
        if record.parent in self.probes:
            self.probes[record.parent].status.nested_uncountable |= status.uncountable

    def _finish(self, probe: Probe, now: float) -> None:
        folder, record, sessions = probe.folder, probe.record, probe.sessions
        try:
            sessions.search((), self._share_out)
            sessions.read()
            probe.status.uncountable = sessions.is_uncountable
            self._account(probe)
            probe.status.nested = reduce(Usage.plus, self._nested.get(record.id, {}).values(), Usage())
        except Exception:  # Its end is reported all the same.
            log.exception("Could not read the last records of %s", record.name)
        launched = record.spec is not None
        stopped = any(self.store.folder(each).stopped.exists() for each in (record.id, record.parent) if each)
        end = diagnose_end(read_number(folder.exit), probe.sessions.latest.phase, launched=launched, stopped=stopped)
        if end.state == "dead" and probe.sessions.latest.error:
            end = Diagnosis("dead", f"{end.detail}, after a failed model call", probe.sessions.latest.error[:300])
        if sessions.output and sessions.output.reached_cap and record.vendor_cap_usd:
            spent = f"spent {probe.status.usage.cost} of a budget of {dollars(record.vendor_cap_usd)}, and has exited"
            end, probe.status.ended_at_cap = Diagnosis("over_budget", spent), True
        probe.status.cpu_percent = probe.status.memory_mb = 0
        conclude(self.store, probe, end, now, save=True)
        self._taken.update(probe.status.sources)
        self._ended.add(record.id)
        del self.probes[record.id]


def _number_in_use(process: psutil.Process) -> bool:
    try:
        os.kill(process.pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
