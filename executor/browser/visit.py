"""One visit to one form: fill it step by step, and stop at the last button."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from playwright.async_api import Error

from squadbus.executor.browser.fields import (
    Button,
    Field,
    FieldIdentity,
    Survey,
    as_text,
    check_filled,
    check_open,
    match_label,
    match_option,
)
from squadbus.executor.browser.guard import Guard
from squadbus.executor.browser.job import Blocked, Filled, FormJob, Report
from squadbus.executor.browser.page import FormPage

MOST_STEPS = 30
MOST_FIELDS = 500
PATIENCE_SECONDS = 20.0


class Overseer(Protocol):
    """What a visit needs from the squad."""

    async def may_continue(self) -> None:
        """Wait out a pause, and raise if the claim is lost."""

    async def choose(self, question: str, choices: tuple[str, ...]) -> str | None:
        """Have an ambiguity judged. None means that no choice fits."""

    async def keep_screenshot(self, name: str, png: bytes) -> None: ...

    async def authorise(self, values: list[Filled]) -> None:
        """Use up an approval to submit exactly these values, or raise `Blocked`."""


class Visit:
    def __init__(
        self, job: FormJob, page: FormPage, guard: Guard, attachments: Mapping[str, Path], overseer: Overseer
    ) -> None:
        self._job = job
        self._page = page
        self._guard = guard
        self._attachments = attachments
        self._overseer = overseer
        self._step = 0
        self._log: list[str] = []
        self._values: dict[int, list[Filled]] = {}
        self._used: set[str] = set()
        self._uploaded: dict[FieldIdentity, str] = {}
        self._typed: dict[FieldIdentity, str] = {}
        self._last_button: Button | None = None

    async def run(self) -> Report:
        report = Report("SUBMITTED" if self._job.submit else "READY")
        try:
            try:
                await self._open()
                await self._fill_steps()
                if unused := [key for key in (*self._job.answers, *self._job.uploads) if key not in self._used]:
                    raise Blocked("unused_answer", f"No field took {', '.join(map(repr, unused))}.")
                if self._job.submit:
                    await self._submit()
            except Error as error:
                cause = error.message.partition("\n")[0]
                raise Blocked("submission_unknown" if self._guard.submitted else "page_error", cause) from error
        except Blocked as blocked:
            report = Report("BLOCKED", blocked.cause, blocked.detail)
            if self._log:
                await self._screenshot("blocked")
        report.values = self._all_values()
        report.unused_answers = [key for key in (*self._job.answers, *self._job.uploads) if key not in self._used]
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
            if foreign := next((stopped for stopped in self._guard.stopped if stopped.why == "origin"), None):
                raise Blocked("origin_not_allowed", f"The operator has not allowed {foreign.url}.") from None
            raise
        self._log.append(f"opened {self._job.url}")

    async def _fill_steps(self) -> None:
        survey = await self._first_survey()
        while self._step < MOST_STEPS:
            self._step += 1
            await self._overseer.may_continue()
            check_open(survey, self._page.status)
            survey = await self._fill_step(survey)
            await self._screenshot(f"step-{self._step}")
            button = survey.button(self._job.next_buttons)
            if button is None:
                if self._submit_button(survey) is None:
                    raise Blocked("no_form", "Found no button that continues or submits. Set the job's button labels.")
                return
            following = await self._advance(survey, button)
            if following is None:
                return
            survey = following
        raise Blocked("too_many_steps", f"The form had not ended after {MOST_STEPS} steps.")

    async def _first_survey(self) -> Survey:
        """Give a page that draws its form by script the time to do so."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (survey := await self._page.survey()).fields and time.monotonic() < deadline:
            if survey.button(self._job.next_buttons) or survey.captcha or self._page.status >= 400:
                break
            check_open(survey, self._page.status)
        return survey

    async def _fill_step(self, survey: Survey) -> Survey:
        if len(survey.fields) > MOST_FIELDS:
            raise Blocked("page_error", f"The page has more than {MOST_FIELDS} fields.")
        handled: set[FieldIdentity] = set()
        self._uploaded, self._typed = {}, {}
        while len(handled) <= MOST_FIELDS and (
            fresh := [each for each in survey.fields if each.identity not in handled]
        ):
            for field in fresh:
                handled.add(field.identity)
                # A choice may show, hide or redraw other fields.
                if field.editable and await self._fill_field(field, survey) and field.kind != "text":
                    break
            survey = await self._page.survey()
            check_open(survey, self._page.status)
        self._values[self._step] = self._read_back(survey)
        for field in survey.fields:
            check_filled(field, self._typed.get(field.identity, ""))
        return survey

    async def _fill_field(self, field: Field, survey: Survey) -> bool:
        answers = self._job.uploads if field.kind == "file" else self._job.answers
        match = match_label(field, survey.fields, answers.keys(), self._used)
        question = f"Which of the job's answers belongs in the field {field.full_label!r}?"
        key = match.certain or await self._ask(question, match.candidates)
        if key is None:
            return False
        value = as_text(answers[key])
        if field.kind not in ("text", "file"):
            match = match_option(field, value)
            question = f"Which option of the field {field.full_label!r} means {value!r}?"
            if not (option := match.certain or await self._ask(question, match.candidates)):
                raise Blocked("missing_answer", f"{value!r} is not an option of {field.full_label!r}.")
            value = option
        await self._overseer.may_continue()
        self._guard.entering(value)
        if field.kind == "file":
            with self._attachments[value].open("rb") as file:
                self._uploaded[field.identity] = hashlib.file_digest(file, "sha256").hexdigest()
            before = self._guard.stop_counts.copy()
            await self._page.upload(field, self._attachments[value])
            await self._page.survey()
            if self._guard.stop_counts - before:
                raise Blocked("undeclared_request", f"A request that {field.full_label!r} needs was stopped.")
        else:
            await self._page.enter(field, value)
        if field.kind == "text":
            self._typed[field.identity] = value
        self._used.add(key)
        self._log.append(f"filled {field.full_label!r} from {key!r}")
        return True

    async def _ask(self, question: str, choices: tuple[str, ...]) -> str | None:
        if not choices:
            return None
        choice = await self._overseer.choose(question, choices)
        choice = choice if choice in choices else None
        self._log.append(f"ambiguous: {question} Chosen: {choice!r}")
        return choice

    async def _advance(self, survey: Survey, button: Button) -> Survey | None:
        """Press a button that claims to lead on. None means that it was the submit button under another name."""
        if not button.enabled:
            raise Blocked("rejected", f"The button {button.label!r} stays disabled.")
        await self._overseer.may_continue()
        before = self._guard.stop_counts.copy()
        self._guard.entering("")
        await self._page.press(button)
        self._log.append(f"pressed {button.label!r}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            following = await self._page.survey()
            stops = self._guard.stop_counts - before
            if stops["submission"] and not _leads_on(survey, following):
                self._last_button = button
                return None
            if _leads_on(survey, following):
                return following
            check_open(following, self._page.status)
        if stops["undeclared"]:
            stopped = next(stopped for stopped in reversed(self._guard.stopped) if stopped.why == "undeclared")
            raise Blocked(
                "undeclared_request",
                f"{button.label!r} sends {stopped.method} {stopped.url}. Declare that as a step or as the submission.",
            )
        if stops["origin"]:
            raise Blocked("origin_not_allowed", f"{button.label!r} leads to an origin that is not allowed.")
        raise Blocked("rejected", f"The form did not move on after {button.label!r}.")

    async def _submit(self) -> None:
        await self._overseer.authorise(self._all_values())
        survey = await self._page.survey()
        button = self._submit_button(survey)
        if button is None or self._read_back(survey) != self._values[self._step]:
            raise Blocked("values_changed", "The page changed the form after it was approved. Nothing was submitted.")
        names = [field.name for field in survey.fields]
        texts = {field.name: field.value for field in survey.fields if field.kind == "text"}
        self._guard.permit_submission({name: text for name, text in texts.items() if names.count(name) == 1})
        self._page.statuses.clear()  # a step may have had the submission's address
        await self._page.press(button)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._guard.submitted:
            if self._guard.stop_counts["altered"]:
                raise Blocked("values_changed", "The page tried to send other values. Nothing was submitted.")
            if time.monotonic() > deadline:
                raise Blocked("undeclared_request", f"{button.label!r} did not send the job's declared submission.")
            await self._page.survey()
        sent = self._guard.submitted.method, self._guard.submitted.url
        deadline = time.monotonic() + PATIENCE_SECONDS
        while sent not in self._page.statuses and time.monotonic() < deadline:
            await self._page.survey()
        self._log.append(f"submitted with {button.label!r}")
        status = self._page.statuses.get(sent)
        if status is None or status >= 400:
            raise Blocked("submission_unknown", f"The submission was sent. The site answered {status or 'nothing'}.")
        with suppress(Error):
            await self._page.survey()
        await self._screenshot("submitted")

    def _submit_button(self, survey: Survey) -> Button | None:
        if label := (self._last_button.label if self._last_button else self._job.submit_button):
            return survey.button([label])
        last_of_form = next((button for button in reversed(survey.buttons) if button.submits), None)
        return survey.button(["Submit", "Send", "Apply"]) or last_of_form

    def _read_back(self, survey: Survey) -> list[Filled]:
        def held(field: Field) -> str:
            digest = self._uploaded.get(field.identity)
            return f"{field.value} sha256:{digest}" if digest else field.value

        return [Filled(self._step, field.full_label, held(field)) for field in survey.fields if held(field)]

    def _all_values(self) -> list[Filled]:
        return [filled for step in self._values.values() for filled in step]

    async def _screenshot(self, name: str) -> None:
        try:
            await self._overseer.keep_screenshot(f"{name}.png", await self._page.screenshot())
        except Error:
            self._log.append(f"could not take the screenshot {name!r}")


def _leads_on(before: Survey, after: Survey) -> bool:
    def outline(survey: Survey) -> object:
        return [field.identity for field in survey.fields] or survey.text

    return outline(before) != outline(after) and bool(after.fields or after.buttons)
