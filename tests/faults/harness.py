"""One run: load, faults, recovery, and then the checker."""

import asyncio
import os
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from unittest import mock

from tests.faults import nemesis
from tests.faults.checker import Violation, check
from tests.faults.clients import note_received
from tests.faults.journal import Journal, Reader
from tests.faults.stages import PLANNER, ROOT

_RECOVERY_SECONDS = 90
_STRAGGLER_SECONDS = 60  # for mail that is still crossing a link, or a replica that lags

# A run proves little unless each of these has happened: they are the situations that the checker judges.
_EXERCISE = {"sent": 100, "completed": 20, "refused:stale_fence": 1, "refused:paused": 1, "resuming": 1}


@dataclass
class Report:
    faults: Counter
    facts: Counter
    violations: list[Violation]
    seconds: float


async def run(stage, count, plant=None, progress=lambda done: None):
    planted = {"PYTHONPATH": f"{ROOT / 'tests/faults/planted'}{os.pathsep}{ROOT}", "SQUADBUS_PLANTED_BUG": plant}
    started, injected = time.monotonic(), Counter()
    with mock.patch.dict(os.environ, planted if plant else {}):
        async with stage:
            reader = Reader(stage.journals)
            faults = nemesis.schedule(stage.seed, count, stage.choices)
            for first in range(0, count, stage.faults_at_once):
                await _until(stage, reader, _working_again(stage))
                await _inject_all(stage, faults[first : first + stage.faults_at_once], injected)
                progress(injected.total())
            await _until(stage, reader, _working_again(stage))
            await _until(stage, reader, _shows(plant) if plant not in (None, "lost_write") else _exercised)
            stage.stop_clients()
            await _list_handoffs(stage)
            deadline = time.monotonic() + (0 if plant else _STRAGGLER_SECONDS)
            await _read_remaining_mail(stage)
            while time.monotonic() < deadline and any(one.kind == "lost_write" for one in check(reader.read())):
                await _read_remaining_mail(stage)
    facts = reader.read()
    return Report(injected, Counter(fact.kind for fact in facts), check(facts), time.monotonic() - started)


async def _inject_all(stage, faults, injected):
    async def inject(fault):
        journal.note("fault", key=fault.target, detail=fault.kind)
        await nemesis.inject(stage, fault)
        injected[f"{fault.kind} {fault.target}"] += 1

    with closing(Journal(stage.journals, "nemesis")) as journal:
        async with asyncio.timeout(_RECOVERY_SECONDS * len(faults)), asyncio.TaskGroup() as tasks:
            for fault in faults:
                tasks.create_task(inject(fault))
                await asyncio.sleep(fault.gap)


async def _until(stage, reader, condition):
    deadline = time.monotonic() + _RECOVERY_SECONDS
    while not condition(reader.read()):
        if crashed := stage.crashed_clients():
            raise AssertionError(f"{crashed} crashed:\n{(stage.path / 'clients.log').read_text()[-4000:]}")
        assert time.monotonic() < deadline, f"the squad has stalled: see {stage.path}"
        await asyncio.sleep(0.1)


def _working_again(stage):
    """From now on: every client gets mail, the planner has an offer accepted, and every owner completes something."""
    since = time.monotonic()
    wanted = {("offered", PLANNER), *(("received", by) for by in stage.members)}
    wanted |= {("completed", by) for by in stage.owners}
    return lambda facts: wanted <= {(fact.kind, fact.by) for fact in facts if fact.began > since}


def _exercised(facts):
    return Counter(_EXERCISE) <= Counter(fact.kind for fact in facts)


def _shows(plant):
    return lambda facts: any(violation.kind == plant for violation in check(facts, complete=False))


async def _read_remaining_mail(stage):
    for address in stage.members:
        with closing(Journal(stage.journals, address)) as journal:
            async with stage.connect(address) as agent:
                async for message in agent.inbox(wait=0):
                    note_received(journal, message)


async def _list_handoffs(stage):
    with closing(Journal(stage.journals, PLANNER)) as journal:
        async with stage.connect(PLANNER) as planner:
            async for handoff in planner.handoffs():
                journal.note("listed", key=handoff.id, detail=handoff.title)
                if handoff.state == "done":
                    journal.note("finished", key=handoff.id, detail=handoff.result)
