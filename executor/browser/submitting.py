"""Presses the submit button, and sends what it produces only once a person has approved that very request."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable

from squadbus.base.tasks import stop
from squadbus.executor.browser.entered import normalized
from squadbus.executor.browser.fields import Button
from squadbus.executor.browser.filling import Filler
from squadbus.executor.browser.guard import Activity, Guard
from squadbus.executor.browser.job import Blocked, Filled
from squadbus.executor.browser.layout import Form, named
from squadbus.executor.browser.oversight import Overseer
from squadbus.executor.browser.page import POLL_SECONDS, FormPage
from squadbus.executor.browser.requests import Request

MOST_REQUESTS = 8  # a page may ask where to put a file, put it there, and only then send the form
SENDING_SECONDS = 10.0
ANSWER_SECONDS = 60.0
ENDS_IN_WORDS = re.compile(r"[^\W\d]\D{0,3}$")


class Submission:
    def __init__(
        self, form: Form, button: Button, page: FormPage, guard: Guard, filler: Filler, overseer: Overseer
    ) -> None:
        self._form, self._button, self._page, self._guard = form, button, page, guard
        self._filler, self._overseer, self._interception = filler, overseer, page.interception
        self._clicks: list[asyncio.Task[None]] = []

    async def run(self, values: list[Filled]) -> None:
        await self._overseer.may_continue()
        self._guard.begin(Activity("submitting", self._button.label, page=self._form.digest))
        try:
            await self._press(self._button)
            while self._interception.waiting:
                if len(self._guard.submitted) == MOST_REQUESTS:
                    raise Blocked("submission_unknown", f"The page was still sending after {MOST_REQUESTS} requests.")
                await self._send(self._interception.waiting[0][0], values)
        finally:
            await stop(*self._clicks)
        self._check_end(await self._filler.read())

    async def _press(self, button: Button) -> None:
        # The browser may not answer while a navigation waits, so the click is not waited for.
        self._clicks.append(asyncio.create_task(self._page.press(button)))
        await _until(lambda: bool(self._interception.waiting), SENDING_SECONDS)

    async def _send(self, request: Request, values: list[Filled]) -> None:
        statuses, show = self._page.statuses, self._guard.entered.show
        self._check_unaltered(request)
        statuses.pop(sent := (request.method, request.url), None)  # A step may have had this address.
        await self._overseer.authorise(values, show(request))
        if statuses.pop(sent, None) == 0:  # The page did not wait as long as the person took.
            self._interception.waiting.clear()
            await self._press(named((await self._filler.read()).buttons, [self._button.label]) or self._button)
            if [show(again) for again, _ in self._interception.waiting[:1]] != [show(request)]:
                raise Blocked("values_changed", "The page gave up on the approved request, and did not repeat it.")
        await self._interception.release()
        await _until(lambda: sent in statuses, ANSWER_SECONDS)
        if not 0 < (status := statuses.get(sent, 0)) < 400:
            raise Blocked("submission_unknown", f"The submission was sent. The site answered {status or 'nothing'}.")
        await self._page.settle()

    def _check_unaltered(self, request: Request) -> None:
        """A page may send a date or a number in another format, so those are left to the approver."""
        counts = Counter(field.name for field in self._form.fields)
        texts = {one.name: one for one in self._form.fields if one.kind == "text" and ENDS_IN_WORDS.search(one.value)}
        for name, value in request.fields:
            if name and counts[name] == 1 and name in texts and normalized(value) != normalized(texts[name].value):
                tried = f"The page tried to send {value[:100]!r} for {texts[name].full_label!r}."
                raise Blocked("values_changed", f"{tried} Nothing was submitted.")

    def _check_end(self, after: Form) -> None:
        guard, label = self._guard, repr(self._button.label)
        held = guard.held_during(guard.activity)
        complaint = next((f" {one.full_label!r}: {one.flagged}" for one in after.fields if one.flagged), "")
        if not guard.submitted:
            trouble = f"{label} did not send the submission."
            raise guard.blame(held[0], trouble) if held and not complaint else Blocked("rejected", trouble + complaint)
        if complaint:
            raise Blocked("submission_unknown", f"The submission was sent, and the page then complained.{complaint}")
        if after.next_button(guard.job) and after.fields and after.digest != self._form.digest:
            raise Blocked("submission_unknown", f"{label} led to another page. Declare its request as a step.")
        for request in (one.request for one in held if not any(map(guard.looks_like_submission, guard.submitted))):
            if guard.looks_like_submission(request):
                raise Blocked("submission_unknown", f"The page went on to {request.address}, which was stopped.")


async def _until(has_happened: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not has_happened() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
