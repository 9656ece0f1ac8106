"""Offering and following many handoffs together."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.control import governance_actions as actions
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import MAX_JOBS, BatchReport, Job
from squadbus.sdk.approving import look_until
from squadbus.sdk.client import Client


class Batching(Client):
    async def offer_batch(
        self, batch: str, jobs: Iterable[Job] | str | os.PathLike[str], **options: Any
    ) -> actions.BatchOffered:
        """Offers all of the jobs or none. They may come from a JSON, JSON lines, YAML or CSV file."""
        if isinstance(jobs, str | os.PathLike):
            from squadbus.sdk.batch_files import read_jobs  # YAML is slow to import

            jobs = read_jobs(Path(jobs))
        jobs = [replace(job, deadline=job.deadline and in_local_zone(job.deadline)) for job in jobs]
        if len(jobs) > MAX_JOBS:
            raise Refused("too_large", f"At most {MAX_JOBS:,} jobs can be offered at once. Add the rest afterwards.")
        paths = list(dict.fromkeys(path for job in jobs for path in job.files))
        options = await self._uploaded(options | {"attachments": paths})
        names = {path: f"{file.sha256}/{file.name}" for path, file in zip(paths, options["attachments"], strict=True)}
        sent = tuple(replace(job, files=tuple(names[path] for path in job.files)) for job in jobs)
        return await self.do(actions.OfferBatch(batch, sent), **options)

    async def batch(self, batch: str, *, wait: float | None = 0) -> BatchReport:
        """How a batch stands, with a row for each handoff. It waits up to `wait` seconds while the batch is running."""
        if wait != 0:
            glance = actions.GetBatch(batch, limit=0)
            await look_until(lambda: self.do(glance), lambda seen: seen.state != "running", wait)
        action = actions.GetBatch(batch)
        report = await self.do(action)
        rows = list(page := report.rows)
        while len(page) == action.limit:
            page = (await self.do(replace(action, after=page[-1].id))).rows
            rows += page
        return replace(report, rows=tuple(rows))

    async def dispatch(self, batch: str, to: str, *, id: str | None = None, **options: Any) -> actions.Dispatched:
        """Sends the batch's next handoff to this worker, who alone may then claim it."""
        return await self.do(actions.Dispatch(batch, to, id), **options)

    async def cancel_batch(self, batch: str, reason: str = "") -> int:
        total = count = await self.do(actions.CancelBatch(batch, reason))
        while count == MAX_JOBS:
            total += (count := await self.do(actions.CancelBatch(batch, reason)))
        return total
