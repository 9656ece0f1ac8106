"""One visit to one form: find it, fill it page by page, and stop at the last button."""

import time
from collections.abc import Mapping
from pathlib import Path

from playwright.async_api import Error

from squadbus.executor.browser import layout
from squadbus.executor.browser.fields import Button
from squadbus.executor.browser.filling import Filler
from squadbus.executor.browser.guard import Activity, Guard, Held
from squadbus.executor.browser.job import Blocked, Filled, FormJob, Report, Sent, SiteStep
from squadbus.executor.browser.layout import Form
from squadbus.executor.browser.oversight import MOST_OUTLINED, Adviser, Overseer
from squadbus.executor.browser.page import FormPage
from squadbus.executor.browser.submitting import Submission

MOST_STEPS = 30
PATIENCE_SECONDS = 15.0
SHORT_PATIENCE_SECONDS = 2.0  # once there is an explanation for why nothing happens


class Visit:
    def __init__(
        self, job: FormJob, page: FormPage, guard: Guard, attachments: Mapping[str, Path], overseer: Overseer
    ) -> None:
        self.needed: tuple[SiteStep, Sent] | None = None
        self.mistaken: list[SiteStep] = []  # allowed as steps, but they ended the form
        self._job, self._page, self._guard, self._overseer = job, page, guard, overseer
        self._attachments = attachments
        self._log: list[str] = []
        self._adviser = Adviser(overseer, self._log, is_present=job.adviser is not None)
        self._filler = Filler(job, page, guard, attachments, overseer, self._adviser, self._log)
        self._step = 1
        self._values: dict[int, list[Filled]] = {}
        self._pressed: set[tuple[str, str]] = set()
        self._arrival = guard.activity  # what brought the page that is showing

    async def run(self) -> Report:
        report = Report("SUBMITTED" if self._job.submit else "READY")
        try:
            try:
                await self._open()
                form, button = await self._fill_pages()
                if self._job.submit:
                    submission = Submission(form, button, self._page, self._guard, self._filler, self._overseer)
                    await submission.run(self._all_values())
                    self._log.append(f"submitted with {button.label!r}")
                    await self._screenshot("submitted")
            except Error as error:
                cause = error.message.partition("\n")[0]
                raise Blocked("submission_unknown" if self._guard.submitted else "page_error", cause) from error
        except Blocked as blocked:
            self.needed = blocked.needed
            report = Report("BLOCKED", blocked.cause, blocked.detail, needed_step=blocked.needed and blocked.needed[0])
            if self._log and not self._page.interception.waiting:
                await self._screenshot("blocked")
        report.values = self._all_values()
        report.unused_answers = self._filler.unused
        report.stopped = self._guard.stopped
        report.steps = self._log
        return report

    async def _open(self) -> None:
        for name in self._job.uploads.values():
            if name not in self._attachments:
                raise Blocked(
                    "missing_attachment", f"No attachment is named {name!r}. Give a file's name, with no folder."
                )
        await self._overseer.may_continue()
        try:
            await self._page.open(self._job.url)
        except Error:
            if self._guard.held:
                raise self._guard.blame(self._guard.held[0], "The form did not open.") from None
            raise
        self._log.append(f"opened {self._job.url}")

    async def _fill_pages(self) -> tuple[Form, Button]:
        """Returns the last page, and the button that would submit it."""
        job, filler = self._job, self._filler
        form = await self._drawn_page()
        for _ in range(MOST_STEPS):
            await self._overseer.may_continue()
            if opener := self._opener(form):
                form = await self._press(form, opener) or form
                continue
            form = await filler.fill(form)
            self._values[self._step] = [Filled(self._step, *held) for held in filler.held_values(form)]
            filler.check(form)
            if form.fields or self._step > 1:
                await self._screenshot(f"step-{self._step}")
            last = form.submit_button(job)
            button = form.next_button(job)
            if button is None and (filler.unused or last is None):
                button, is_last = await self._advised_button(form)
                if button and is_last:
                    button, last = None, button
            if button is None:
                return form, self._finish(form, last)
            if (following := await self._press(form, button)) is None:
                self._finish(form, button)
                return form, layout.named((await filler.read()).buttons, [button.label]) or button
            form = following
        raise Blocked("too_many_steps", f"The form had not ended after {MOST_STEPS} steps.")

    async def _drawn_page(self) -> Form:
        """Give a page that draws its form by script the time to do so."""
        started = time.monotonic()
        while not self._filler.recognises(form := await self._filler.look()):
            has_something = form.fields or form.opener(self._job) or form.next_button(self._job)
            is_explained = has_something or self._guard.held_during(self._arrival)
            if time.monotonic() - started > (SHORT_PATIENCE_SECONDS if is_explained else PATIENCE_SECONDS):
                break
        return form

    def _opener(self, form: Form) -> Button | None:
        """Before anything is entered, a page that takes few of the answers may only lead to the form."""
        keys = len(self._job.answers) + len(self._job.uploads)
        taken = self._filler.recognises(form)
        is_the_form = taken and (2 * taken > keys or form.next_button(self._job) not in (None, form.opener(self._job)))
        if not keys or len(self._filler.unused) < keys or is_the_form:
            return None
        opener = form.opener(self._job)
        if (
            opener is None
            or (form.digest, opener.label) in self._pressed
            or (taken and opener == form.submit_button(self._job))
        ):
            return None
        return None if taken and self._pressed else opener

    async def _advised_button(self, form: Form) -> tuple[Button | None, bool]:
        """The button that the adviser picks, and whether it is the one that submits."""
        unused = self._filler.unused
        buttons = [one for one in form.buttons if one.enabled and (form.digest, one.label) not in self._pressed]
        buttons = sorted(buttons, key=lambda one: one.link)[:MOST_OUTLINED]
        actions = {
            f"press {one.label!r}": (one, False)
            for one in buttons
            if not (form.fields and layout.labelled([one], layout.SUBMIT))
        }
        if not unused:
            actions |= {f"stop, because {one.label!r} submits the form": (one, True) for one in buttons}
        lacking = f"No field has yet taken the job's answers {unused!r}." if unused else "Every answer is entered."
        choice = await self._adviser.ask(f"{lacking} What should be done next?", list(actions), form)
        return actions[choice] if choice else (None, False)

    def _finish(self, form: Form, button: Button | None) -> Button:
        unused, guard = self._filler.unused, self._guard
        if not form.fields and (button is None or not self._all_values()):
            if held := guard.held_during(self._arrival):
                raise guard.blame(held[0], "The page shows no form.")
            raise Blocked("no_form", "The page shows no form, and no button that opens one.")
        if unused:
            trouble = f"No field took {', '.join(map(repr, unused))}."
            reads = [
                one for one in guard.held if one.request.is_read and one.request.is_by_script and one.why != "origin"
            ]
            if reads and not guard.is_final(reads[-1].request):
                raise guard.blame(reads[-1], trouble)
            empty = ", ".join(repr(field.full_label) for field in form.fields if field.is_empty)
            raise Blocked("unused_answer", f"{trouble} Still empty: {empty}." if empty else trouble)
        if button is None:
            raise Blocked("no_form", "Found no button that continues or submits. Set the job's button labels.")
        self._check_enabled(button)
        return button

    def _check_enabled(self, button: Button) -> None:
        if not button.enabled:
            trouble = f"The button {button.label!r} stays disabled."
            held = self._guard.held_during(*(one for entry in self._filler.entries for one in entry.activities))
            raise self._guard.blame(held[0], trouble) if held else Blocked("rejected", trouble)

    async def _press(self, form: Form, button: Button) -> Form | None:
        """Press a button that claims to lead on. None means that it was the submit button under another name."""
        self._check_enabled(button)
        await self._overseer.may_continue()
        guard = self._guard
        press = Activity("pressing", button.label, "", form.digest, bool(form.fields), form.steps_left)
        guard.begin(press)
        self._pressed.add((form.digest, button.label))
        await self._page.press(button)
        self._log.append(f"pressed {button.label!r}")
        started, is_next = time.monotonic(), button == form.next_button(self._job)
        while True:
            self._page.follow_new_tab()
            after, held = await self._filler.look(), guard.held_during(press)
            # A page may move on without waiting for its save, and the site would then lack these answers.
            unsaved = [one for one in held if one.why != "origin" and guard.entered.answers_in(one.request)]
            if _leads_on(form, after) and not unsaved:
                self._arrive(form, after, press)
                return after
            is_explained = held or not is_next or any(field.flagged for field in after.fields) or guard.passed
            if unsaved or time.monotonic() - started > (SHORT_PATIENCE_SECONDS if is_explained else PATIENCE_SECONDS):
                break
        if held and self._is_the_end(form, held[0]):
            return None
        if guard.site_steps_taken and not after.fields and not held:
            self.mistaken = guard.site_steps_taken
            step = self.mistaken[0]
            raise Blocked(
                "submission_unknown", f"The form ended after the allowed step {step}, so that is no longer allowed."
            )
        trouble = f"The form did not move on after {button.label!r}."
        if held:
            raise guard.blame(held[0], trouble)
        if not is_next:
            return after
        self._filler.check(after)
        said = [line for line in after.page.text.splitlines() if line.strip() and line not in form.page.text]
        raise Blocked("rejected", f"{trouble} The page says {' '.join(said)[:300]!r}." if said else trouble)

    def _is_the_end(self, form: Form, held: Held) -> bool:
        if held.why == "submission":
            return True
        is_last_page = form.steps_left == 0 or (form.steps_left is None and self._guard.is_final(held.request))
        return held.why == "undeclared" and is_last_page

    def _arrive(self, before: Form, after: Form, press: Activity) -> None:
        self._arrival = press
        still_there = {field.identity for field in after.fields}
        entries = self._filler.entries
        if entries and all(field.identity in still_there for field in before.fields):
            return  # The button only showed more of this page.
        if before.fields and (entries or self._values.get(self._step)):
            self._step += 1
        self._filler.turn_page()

    def _all_values(self) -> list[Filled]:
        return [filled for step in self._values.values() for filled in step]

    async def _screenshot(self, name: str) -> None:
        try:
            await self._overseer.keep_screenshot(f"{name}.png", await self._page.screenshot())
        except Error:
            self._log.append(f"could not take the screenshot {name!r}")


def _leads_on(before: Form, after: Form) -> bool:
    def outline(form: Form) -> object:
        return [field.identity for field in form.fields] or form.page.text

    has_action = any(layout.labelled(after.buttons, way) for way in (layout.NEXT, layout.SUBMIT, layout.OPENER))
    return outline(before) != outline(after) and bool(
        after.fields or has_action or any(one.submits for one in after.buttons)
    )
