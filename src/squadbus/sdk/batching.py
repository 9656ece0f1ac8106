"""Offering and following many handoffs together."""

import asyncio
import math
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.control import governance_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import MAX_JOBS, BatchReport, Job
from squadbus.sdk.attachments import attach_all
from squadbus.sdk.client import Client

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1.0


class Batching(Client):
    async def offer_batch(
        self,
        batch: str,
        jobs: Iterable[Job] | str | os.PathLike[str],
        *,
        skip_existing: bool = False,
        request_id: str | None = None,
    ) -> actions.BatchOffered:
        """Offers all of the jobs or none. They may come from a JSON, JSON lines, YAML or CSV file.

        With `skip_existing`, a job whose key the batch has already is not offered again, and others may come after it.
        """
        if isinstance(jobs, str | os.PathLike):
            from squadbus.sdk.batch_files import read_jobs  # YAML is slow to import

            jobs = read_jobs(Path(jobs))
        jobs = [replace(job, deadline=job.deadline and in_local_zone(job.deadline)) for job in jobs]
        if len(jobs) > MAX_JOBS:
            raise Refused("too_large", f"At most {MAX_JOBS:,} jobs can be offered at once. Add the rest afterwards.")
        paths = list(dict.fromkeys(path for job in jobs for path in job.files))
        files = await attach_all(self.session, paths)
        names = {path: f"{file.sha256}/{file.name}" for path, file in zip(paths, files, strict=True)}
        sent = tuple(replace(job, files=tuple(names[path] for path in job.files)) for job in jobs)
        return await self.do(actions.OfferBatch(batch, sent, skip_existing), attachments=files, request_id=request_id)

    async def batch(self, batch: str, *, wait: float | None = 0) -> BatchReport:
        """How a batch stands, with a row for each handoff. It waits up to `wait` seconds while the batch is running."""
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE_SECONDS
        ends = math.inf if wait is None else clock() + wait
        while (left := ends - clock()) > 0:
            # A call that may wait also outlasts an outage.
            if (await self.do(actions.GetBatch(batch, limit=0), wait=left)).state != "running":
                break
            await asyncio.sleep(min(pause := min(pause * 1.3, _LONGEST_PAUSE_SECONDS), left))
        action = actions.GetBatch(batch)
        report = await self.do(action)
        rows = list(page := report.rows)
        while len(page) == action.limit:
            page = (await self.do(replace(action, after=page[-1].id))).rows
            rows += page
        return replace(report, rows=tuple(rows))

    async def batches(self, *, open: bool = False) -> list[BatchReport]:
        """How each batch stands, without its rows."""
        return [one async for one in self._every(actions.ListBatches(open), lambda one: one.batch)]

    async def dispatch(
        self, batch: str, to: str, *, id: str | None = None, request_id: str | None = None
    ) -> actions.Dispatched:
        """Sends the batch's next handoff to this worker, who alone may then claim it."""
        return await self.do(actions.Dispatch(batch, to, id), request_id=request_id)

    async def cancel_batch(self, batch: str, reason: str = "") -> int:
        total = count = await self.do(actions.CancelBatch(batch, reason))
        while count == MAX_JOBS:
            total += (count := await self.do(actions.CancelBatch(batch, reason)))
        return total
