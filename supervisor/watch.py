"""One pass over every agent on this machine. It needs no hub: what it has to say waits in the outbox."""

import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec
import psutil

from squadbus.base.errors import Refused
from squadbus.base.files import read_json, write_json
from squadbus.base.process import ProcessId, is_alive
from squadbus.base.process_tree import environment
from squadbus.identity.home import LAUNCH_VARIABLE
from squadbus.supervisor.launch import WatchedProcess
from squadbus.supervisor.probe import START_TIME_ERROR_SECONDS, Probe
from squadbus.supervisor.process_table import ProcessTable
from squadbus.supervisor.processes import continue_tree, suspend_tree
from squadbus.supervisor.sessions import Source, data_folder, read_object
from squadbus.supervisor.states import ENDED, PATIENCE_SECONDS, Diagnosis, diagnose, diagnose_end
from squadbus.supervisor.store import Announcement, Store, read_number
from squadbus.supervisor.usage import Span, Usage, overspent

TICK_SECONDS = 0.5
SAMPLE_SECONDS = 2
SLEEP_SECONDS = 60
USAGE_NOTE_SECONDS = 60
SWEEP_SECONDS = 24 * 3600
KEEP_SECONDS = 30 * 24 * 3600
HOOK_FILES = "adapter/agents/*.json"  # What the vendor adapter knows of each connected agent.
REPORTED = ("state", "detail", "since", "progress_at", "cpu_percent", "memory_mb", "usage", "handoffs")

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.probes: dict[str, Probe] = {}
        # Filled in from the bus, by agent name: the handoffs that each owns, and what SDK agents say of themselves.
        self.owned: Mapping[str, tuple[Span, ...]] = {}
        self.presence: Mapping[str, Mapping[str, Any]] = {}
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
        if sampling:
            if self._sampled_at and (slept := now - self._sampled_at) > SLEEP_SECONDS:
                for probe in self.probes.values():  # The machine slept, and its agents with it.
                    probe.status.progress_at += slept
            self._sampled_at = now
            self._sample(now)

    def _sample(self, now: float) -> None:
        self._process_table.refresh(now)
        if self._discovers:
            self._discover(now)
        hooked = sorted(map(read_object, self.store.home.glob(HOOK_FILES)), key=lambda hook: hook.get("since", 0))
        hooks = {hook["housing"]["owner"]["pid"]: hook for hook in hooked if "housing" in hook}
        running = [probe for probe in self.probes.values() if probe.process]
        for probe in sorted(running, key=lambda probe: probe.record.process.started):
            try:
                self._examine(probe, hooks, now)
            except Exception:  # One agent's odd files must not leave the others unwatched.
                log.exception("Could not examine %s", probe.record.name)
                probe.status.state, probe.status.detail = "unknown", f"see {self.store.log}"
        draft = self.store.snapshot.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode({key: probe.status for key, probe in self.probes.items()}))
        draft.replace(self.store.snapshot)

    def _adopt(self, record_id: str, now: float) -> None:
        folder = self.store.folder(record_id)
        if not folder.record.exists():
            return  # Still being launched.
        try:
            record, status = read_json(folder.record, WatchedProcess), folder.read_status()
        except Refused as refusal:
            log.error("%s", refusal)
            self._ended.add(record_id)
            return
        status.name = status.name or record.name
        if record.parent:
            self._nested[record.parent][record.id] = status.usage
        if status.state not in ENDED:
            self.probes[record_id] = Probe(record, folder, status)
        elif now - status.since > KEEP_SECONDS:
            shutil.rmtree(folder.path)
        else:
            self._ended.add(record_id)

    def _discover(self, now: float) -> None:
        watched = {probe.record.process.pid for probe in self.probes.values()}
        for probe in self.probes.values():  # A vendor's command may be a wrapper script, with the agent below it.
            if probe.record.spec and (inner := probe.own(self._process_table.family(probe.record.process.pid))):
                watched.add(inner[0].process.pid)
        for entry in self._process_table.agents():
            if entry.process.pid in watched or now - entry.started < SAMPLE_SECONDS or not is_alive(entry.process):
                continue
            with suppress(psutil.Error):
                variables, process = environment(entry.process), ProcessId.of(entry.process)
                launch = variables.get(LAUNCH_VARIABLE)
                if launch in self.store.ids() - self.probes.keys() - self._ended:
                    continue  # Launched a moment ago.
                name = f"{entry.vendor}-{process.pid}"
                where = entry.process.cwd(), process, data_folder(entry.vendor, variables)
                record = WatchedProcess(1, f"{name}-{process.started:.0f}", name, entry.vendor, *where, parent=launch)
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
        chosen = [f"-{probe.record.session[:8]}.jsonl" for probe in rivals if probe.record.session]
        free = [source for source in candidates if source not in held and not source.path.endswith(tuple(chosen))]
        if len(rivals) == 1:
            return free
        return [] if self.probes[record.id].status.sources else free[:1]

    def _examine(self, probe: Probe, hooks: Mapping[Any, Mapping[str, Any]], now: float) -> None:
        record, status = probe.record, probe.status
        family = self._process_table.family(record.process.pid)
        hook = next((hooks[entry.process.pid] for entry in probe.own(family) if entry.process.pid in hooks), None)
        if hook and hook["housing"]["owner"]["started"] >= record.process.started - START_TIME_ERROR_SECONDS:
            status.name = hook.get("name", status.name)
        else:
            hook = {} if record.vendor else self.presence.get(status.name, {})
        known = len(status.sources), len(status.handoffs)
        elsewhere = self._process_table.under_daemon(record.vendor) if record.vendor and not record.spec else []
        signs = probe.observe(now, family, elsewhere, hook, self._share_out)
        self._account(probe)

        if record.parent in self.probes and self.probes[record.parent].status.state == "over_budget":
            status.state, status.detail = "over_budget", "suspended with the launch that started it"
            return
        status.nested = reduce(Usage.plus, self._nested.get(record.id, {}).values(), Usage())
        excess = overspent(status.usage.plus(status.nested), probe.folder.read_budget(record))
        if excess and not signs.frozen:
            suspend_tree(record.process, record.id)
        elif status.state == "over_budget" and not excess:
            continue_tree(record.process, record.id)
            status.progress_at, signs = now, msgspec.structs.replace(signs, frozen=False, quiet=0)
        diagnosis = diagnose(msgspec.structs.replace(signs, overspent=excess))
        self._conclude(probe, diagnosis, now, save=(len(status.sources), len(status.handoffs)) != known)

    def _account(self, probe: Probe) -> None:
        status, spans = probe.status, self.owned.get(probe.status.name)
        if spans and (spans != probe.spans or status.usage != probe.meter.total):
            status.handoffs, probe.spans = probe.meter.by_handoff(spans), spans
        status.usage = probe.meter.total
        if probe.record.parent:
            self._nested[probe.record.parent][probe.record.id] = status.usage

    def _finish(self, probe: Probe, now: float) -> None:
        folder, record = probe.folder, probe.record
        try:
            probe.search([], self._share_out)
            probe.read()
            self._account(probe)
        except Exception:  # Its end is reported all the same.
            log.exception("Could not read the last records of %s", record.name)
        launched = record.spec is not None
        stopped = any(self.store.folder(each).stopped.exists() for each in (record.id, record.parent) if each)
        end = diagnose_end(read_number(folder.exit), probe.reading.phase, launched=launched, stopped=stopped)
        if end.state == "dead" and probe.reading.error:
            end = Diagnosis("dead", f"{end.detail}, after a failed model call", probe.reading.error[:300])
        probe.status.cpu_percent = probe.status.memory_mb = 0
        self._conclude(probe, end, now, save=True)
        self._taken.update(probe.status.sources)
        self._ended.add(record.id)
        del self.probes[record.id]

    def _conclude(self, probe: Probe, diagnosis: Diagnosis, now: float, *, save: bool) -> None:
        status = probe.status
        # Trouble is the same trouble until it clears, or the agent has got something done in between.
        episode = f"{diagnosis.state} {probe.reading.progress_at if diagnosis.state == 'at_prompt' else ''}"
        if diagnosis.state != status.state or probe.episode not in (None, episode):
            status.since = now
        probe.episode = episode
        status.state, status.detail, status.quote = diagnosis.state, diagnosis.detail, diagnosis.quote
        if status.state in ("dead", "stalled") and not status.quote:
            status.quote = "".join(probe.last_output()[-1:])
        patience = PATIENCE_SECONDS.get(status.state)
        event = None
        if patience is not None and episode != status.reported and now - status.since >= patience:
            evidence = [diagnosis.quote] if diagnosis.quote else probe.last_output()
            status.reported, event = episode, Announcement("alert", status.name, _report(probe), evidence)
        elif patience is None and (status.reported or status.state in ENDED):
            status.reported, event = None, Announcement("supervision", status.name, _report(probe))
        elif patience is None and status.usage != status.noted and now - status.noted_at >= USAGE_NOTE_SECONDS:
            event = Announcement("supervision", status.name, _report(probe))
        if event:
            self.store.post(event)
            status.noted_at, status.noted = now, status.usage
            status.charged_usd = max(status.charged_usd, status.usage.usd)
        if event or save:
            write_json(probe.folder.status, status)


def _number_in_use(process: psutil.Process) -> bool:
    try:
        os.kill(process.pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _report(probe: Probe) -> dict[str, Any]:
    record, status = probe.record, probe.status
    report = {name: getattr(status, name) for name in REPORTED}
    report |= {"version": 1, "id": record.id, "vendor": record.vendor, "cwd": record.cwd, "process": record.process}
    report |= {"launched": record.spec is not None, "budget": probe.folder.read_budget(record)}
    return dict(msgspec.to_builtins(report), new_usd=max(0, status.usage.usd - status.charged_usd))
