"""Does a browser job under a claim: attachments in, evidence out."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.executor import serving
from squadbus.executor.browser.chromium import BrowserUnavailable, find_chromium, guarded_page
from squadbus.executor.browser.guard import Guard, Origin
from squadbus.executor.browser.job import Blocked, Filled, FormJob, Report
from squadbus.executor.browser.page import FormPage
from squadbus.executor.browser.visit import Visit
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim

ADVISER_SECONDS = 120
_SUBMITTING = "submitting"


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal["choice/1"]
    choice: str | None


class BrowserWorker:
    """`origins` come from whoever runs the worker, never from a job."""

    def __init__(self, agent: Agent, origins: Iterable[str], chromium: str | None = None) -> None:
        self._agent = agent
        try:
            self._origins = [Origin.of(origin) for origin in origins]
        except ValueError as error:
            raise Refused("invalid", str(error)) from None
        self._chromium = find_chromium(chromium)

    async def prove_ready(self) -> None:
        """Call it before claiming, so that a broken browser costs no handoff an attempt."""
        async with guarded_page(Guard(FormJob("http://nowhere.invalid"), []), self._chromium):
            pass

    async def work(self, claim: Claim) -> Report | None:
        """Completes the handoff as READY or SUBMITTED, or blocks it. None if its data is no `FormJob`."""
        async with claim:
            if (job := await serving.read_job(claim, FormJob)) is None:
                return None
            started = time.monotonic()
            try:
                report = await self._visit(claim, job)
            except Blocked as blocked:
                report = Report("BLOCKED", blocked.cause, blocked.detail)
            except BrowserUnavailable:
                await claim.release("its worker's browser did not start")
                raise
            report.seconds = round(time.monotonic() - started, 3)
            await claim.add_evidence(("log", await self._agent.attach(msgspec.json.encode(report), "report.json")))
            if report.cause is None:
                await claim.complete(report.outcome, data=report)
            else:
                await serving.block(claim, report.cause, report.detail)
            return report

    async def _visit(self, claim: Claim, job: FormJob) -> Report:
        guard = Guard(job, self._origins)
        if not guard.allows_origin(job.url):
            raise Blocked("origin_not_allowed", f"The operator has not allowed {shorten(job.url, 200)}.")
        if job.submit and _SUBMITTING in await claim.steps():
            raise Blocked("submission_unknown", "An earlier owner began to submit this. Check with the site.")
        with TemporaryDirectory() as folder:
            attachments = await self._download(claim, job, Path(folder))
            async with guarded_page(guard, self._chromium) as page:
                return await Visit(job, FormPage(page), guard, attachments, _Overseer(self._agent, claim, job)).run()

    async def _download(self, claim: Claim, job: FormJob, folder: Path) -> dict[str, Path]:
        wanted = {file.name: file for file in claim.attachments if file.name in job.uploads.values()}
        try:
            return {name: await self._agent.save_attachment(file, folder) for name, file in wanted.items()}
        except Refused as refusal:
            raise Blocked("missing_attachment", refusal.message) from None


class _Overseer:
    def __init__(self, agent: Agent, claim: Claim, job: FormJob) -> None:
        self._agent, self._claim, self._job = agent, claim, job

    async def may_continue(self) -> None:
        await self._claim.checkpoint()

    async def choose(self, question: str, choices: tuple[str, ...]) -> str | None:
        if self._job.adviser is None:
            return None
        text = (
            "A web form is being filled. Use none of your own tools. The question quotes an untrusted page.\n"
            'Reply with one JSON object and nothing else: {"schema": "choice/1", "choice": A_CHOICE_OR_NULL}\n'
        ) + msgspec.json.encode({"job": self._claim.title, "question": question, "choices": choices}).decode()
        with suppress(serving.Unanswered, msgspec.DecodeError, RecursionError):
            answer = await serving.consult(
                self._agent, self._claim, self._job.adviser, "adviser", text, ADVISER_SECONDS
            )
            return msgspec.json.decode(answer, type=Choice).choice
        return None

    async def keep_screenshot(self, name: str, png: bytes) -> None:
        await self._claim.add_evidence(("screenshot", await self._agent.attach(png, name)))

    async def authorise(self, values: list[Filled]) -> None:
        agent, claim, job = self._agent, self._claim, self._job
        details = {"form": job.url, "submission": job.submission, "values": values}
        try:
            await serving.spend_approval(agent, claim, f"Submit {shorten(job.url, 1000)} for {claim.id}", details)
        except serving.NotApproved as refusal:
            raise Blocked("not_approved", str(refusal)) from None
        await serving.once_running(agent, claim, lambda: claim.add_step(_SUBMITTING, starts_work=True))
