"""Presses the submit button, and sends what it produces only once a person has approved that very request."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable

from squadbus.executor.browser.entered import essence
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


async def submit(
    form: Form, button: Button, values: list[Filled], page: FormPage, guard: Guard, filler: Filler, overseer: Overseer
) -> None:
    interception = page.interception
    await overseer.may_continue()
    guard.begin(activity := Activity("submitting", button.label, page=form.digest))
    # The browser does not answer while a navigation waits, so the click is not waited for.
    pressing = asyncio.create_task(page.press(button))
    try:
        await _until(lambda: bool(interception.waiting), SENDING_SECONDS)
        while interception.waiting and len(guard.submitted) < MOST_REQUESTS:
            request = interception.waiting[0][0]
            _check_unaltered(request, form)
            page.statuses.pop(sent := (request.method, request.url), None)  # A step may have had this address.
            await overseer.authorise(values, guard.entered.show(request))
            if page.statuses.pop(sent, None) == 0:  # The page did not wait as long as the person took.
                interception.waiting.clear()
                await page.settle()
                pressing = asyncio.create_task(
                    page.press(named((await filler.read()).buttons, [button.label]) or button)
                )
                await _until(lambda: bool(interception.waiting), SENDING_SECONDS)
                if [guard.entered.show(again) for again, _ in interception.waiting[:1]] != [
                    guard.entered.show(request)
                ]:
                    raise Blocked(
                        "values_changed", "The page gave up on the approved request, and did not make the same again."
                    )
            await interception.release()
            await _until(lambda: sent in page.statuses, ANSWER_SECONDS)
            if not 0 < (status := page.statuses.get(sent, 0)) < 400:
                raise Blocked(
                    "submission_unknown", f"The submission was sent. The site answered {status or 'nothing'}."
                )
            await page.settle()
    finally:
        pressing.cancel()
        await asyncio.gather(pressing, return_exceptions=True)
    if interception.waiting:
        raise Blocked("submission_unknown", f"The page was still sending after {MOST_REQUESTS} approved requests.")
    after, held = await filler.read(), guard.held_during(activity)
    complaint = next((f"{one.full_label!r}: {one.flagged}" for one in after.fields if one.flagged), "")
    if not guard.submitted:
        trouble = f"{button.label!r} did not send the submission."
        raise (
            guard.blame(held[0], trouble)
            if held and not complaint
            else Blocked("rejected", f"{trouble} {complaint}".strip())
        )
    if complaint:
        raise Blocked("submission_unknown", f"The submission was sent, and the page then complained of {complaint}")
    if unsent := next(
        (one.request for one in held if guard.entered.answers_in(one.request) and not one.request.is_read), None
    ):
        if not any(map(guard.looks_like_submission, guard.submitted)):
            raise Blocked(
                "submission_unknown", f"The page went on to {unsent.method} {unsent.address}, which was stopped."
            )
    elif after.next_button(guard.job) and after.digest != form.digest:
        raise Blocked(
            "submission_unknown", f"{button.label!r} led to another page of the form. Declare its request as a step."
        )


async def _until(has_happened: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not has_happened() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


def _check_unaltered(request: Request, form: Form) -> None:
    """A page may send a date or a number in another format, so those are left to the approver."""
    counts = Counter(field.name for field in form.fields)
    texts = {
        field.name: field
        for field in form.fields
        if field.kind == "text"
        and field.name
        and counts[field.name] == 1
        and re.search(r"[^\W\d]\D{0,3}$", field.value)
    }
    for name, value in request.fields:
        if (field := texts.get(name)) and essence(value) != essence(field.value):
            raise Blocked(
                "values_changed",
                f"The page tried to send {value[:100]!r} for {field.full_label!r}. Nothing was submitted.",
            )
