"""Puts one answer into one field, and says how to tell later that the field still holds it."""

import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import date
from pathlib import Path

import msgspec
from msgspec.structs import replace

from squadbus.executor.browser import values
from squadbus.executor.browser.fields import Field, Option
from squadbus.executor.browser.guard import Activity, Guard
from squadbus.executor.browser.job import Blocked
from squadbus.executor.browser.layout import Form
from squadbus.executor.browser.matching import NO, YES, fold, match_option
from squadbus.executor.browser.oversight import Adviser
from squadbus.executor.browser.page import FormPage
from squadbus.executor.browser.widgets import Widgets

UPLOAD_SECONDS = 120.0
MOST_OPTIONS_ASKED = 300
UPLOAD_ERROR = re.compile(
    r"error|fail|too.(large|big|small)|(larger|bigger|smaller) than|exceeds|must be|invalid|rejected|unsupported"
    r"|not (allowed|accepted|supported)|could ?n.?o?t|unable|try again|wrong",
    re.IGNORECASE,
)
UPLOADED = re.compile(r"uploaded|attached|added|selected|remove|replace|success|\d\s?[km]b\b|\b1 file", re.IGNORECASE)
UPLOADING = re.compile(r"uploading|processing|scanning|please wait|starting upload", re.IGNORECASE)


class Entry(msgspec.Struct):
    field: Field
    key: str
    answer: tuple[str, ...]
    is_held: Callable[[Field], bool]
    activities: list[Activity]
    file: str = ""  # its name and digest
    file_is_shown: bool = False


class Entering:
    """One attempt at one field."""

    def __init__(
        self,
        field: Field,
        key: str,
        answer: tuple[str, ...],
        *,
        page: FormPage,
        guard: Guard,
        adviser: Adviser,
        read: Callable[[], Awaitable[Form]],
        more_follows: bool,
    ) -> None:
        self._field, self._text = field, ", ".join(answer)
        self._page, self._guard, self._adviser, self._read = page, guard, adviser, read
        self._activity = Activity("filling", field.full_label, self._text, more_follows=more_follows)
        self._widgets = Widgets(page)
        self._entry = Entry(field, key, answer, lambda _: False, [])

    def _begin(self, **changes: str) -> None:
        self._guard.begin(activity := replace(self._activity, **changes))
        self._entry.activities.append(activity)

    async def answer(self, form: Form) -> Entry:
        field, entry = self._field, self._entry
        await self._widgets.begin(field)
        if field.kind == "checkbox":
            await self._check(form)
        elif field.kind in ("select", "radio"):
            answers = _listed(self._text, field.options) if len(entry.answer) == 1 else entry.answer
            options = [await self._option(field.options, one, form) for one in answers]
            self._begin(value=options[0].label if options else "")
            for option in options if field.kind == "radio" else ():
                await self._widgets.tick(field.frame, option.element)
            if field.kind == "select":
                await self._widgets.select(field, options)
            chosen = ", ".join(option.label for option in field.options if option in options)
            entry.is_held = lambda now: now.value == chosen
        elif field.kind == "combobox":
            await self._search(form)
        elif field.kind == "segment":
            self._begin()
            if day := values.as_date(self._text):
                typed = await self._widgets.type_date_parts(field, day)
                entry.is_held = lambda now: _numbers(now.value) == _numbers(typed)
        elif field.kind == "slider":
            self._begin()
            if values.NUMBER.fullmatch(self._text):
                await self._widgets.slide(field, float(self._text))
            entry.is_held = lambda now: values.holds_text(now, self._text)
        else:
            await self._write(form)
        return entry

    async def _option(self, options: Sequence[Option], answer: str, form: Form) -> Option:
        labels = list(dict.fromkeys(option.label for option in options))
        question = f"Which option of the field {self._field.full_label!r} means {answer!r}?"
        label = match_option(labels, answer) or await self._adviser.ask(question, labels[:MOST_OPTIONS_ASKED], form)
        if label is not None:
            return next(option for option in options if option.label == label)
        offered = f"It offers {', '.join(map(repr, labels[:12]))}." if labels else "It offered none."
        trouble = f"{answer!r} is not an option of {self._field.full_label!r}."
        held = self._guard.held_during(*self._entry.activities)
        if not labels:  # Its options may have been asked for long before.
            held += [one for one in reversed(self._guard.held) if one.request.is_by_script and one.why != "origin"]
        raise self._guard.blame(held[0], trouble) if held else Blocked("missing_answer", f"{trouble} {offered}")

    async def _check(self, form: Form) -> None:
        said = fold(self._text)
        wanted = "yes" if said in YES else "no" if said in NO else None
        wanted = wanted or (await self._option([Option("yes", 0), Option("no", 1)], self._text, form)).label
        self._begin(value=wanted)
        await self._widgets.set_checked(self._field, wanted)
        if not self._field.value and (now := (await self._read()).find(self._field)):  # It had a third state.
            await self._widgets.set_checked(now, wanted)
        self._entry.is_held = lambda now: now.value == wanted

    async def _search(self, form: Form) -> None:
        field, chosen = self._field, list[str]()
        answers, was_chosen = list(self._entry.answer), False
        while answers:
            self._begin(kind="searching", value=answers[0])
            offered = await self._widgets.find_options(field, answers[0])
            answer, *answers = *_listed(answers[0], offered), *answers[1:]
            if not offered and (day := values.as_date(answer)):
                await self._write_date(day)
                return
            option = await self._option(offered, answer, form)
            self._begin(value=option.label)
            # A second click on a chosen option would take it out again.
            if not (was_chosen := option.selected and values.shows_option(field, option.label)):
                await self._widgets.pick(field, option)
            chosen.append(answer if fold(option.label).endswith(f'"{fold(answer)}"') else option.label)
        await self._widgets.leave(field)
        # "Guinea" also shows in a field that has stayed at "Papua New Guinea".
        may_stay = was_chosen or fold(field.value) == fold(" ".join(chosen))
        self._entry.is_held = lambda now: (
            (may_stay or now.value != field.value) and all(values.shows_option(now, label) for label in chosen)
        )

    async def _write(self, form: Form) -> None:
        field, entry, text = self._field, self._entry, self._text
        if (day := values.as_date(text)) and field.type != "date":
            return await self._write_date(day)
        if not field.typable:
            return await self._search(form) if not values.holds_text(field, text) else self._keep()
        self._keep()
        for by_key in (False, True):
            self._begin(kind="typing")
            await self._widgets.type(field, text, by_key=by_key)
            # A type-ahead need not say that it is one, and may hold nothing until a suggestion is clicked.
            if field.type in ("text", "search") and (offered := await self._suggestions()):
                option = await self._option(offered, text, form)
                self._begin(value=option.label)
                await self._widgets.pick(field, option)
                entry.is_held = lambda now: values.shows_option(now, option.label)  # noqa: B023
            await self._widgets.leave(field)
            if await self._is_held() or field.type in values.FORMAT_ADVICE:
                break
        return None

    async def _suggestions(self) -> list[Option]:
        start = fold(self._text)[:3]
        offered = await self._page.options(self._field)
        if not offered:
            for held in self._guard.held_during(self._guard.activity):
                if self._guard.is_lookup(held.request):
                    raise self._guard.blame(held, f"{self._field.full_label!r} got no suggestions.")
            if any(request.is_by_script for request in self._guard.passed) and "," in self._text:
                offered = await self._widgets.find_options(self._field, self._text)
                if not offered:
                    await self._widgets.type(self._field, self._text)
        return [option for option in offered if start in fold(option.label)]

    def _keep(self) -> None:
        self._entry.is_held = lambda now: values.holds_text(now, self._text)

    async def _is_held(self) -> bool:
        now = (await self._read()).find(self._field)
        return now is None or self._entry.is_held(now)

    async def _write_date(self, day: date) -> None:
        field, form = self._field, values.date_format(self._field)
        text = day.strftime(form) if form else self._text
        self._begin(value=text)
        if not (form and field.typable) and await self._widgets.pick_date(field, day):
            self._entry.is_held = lambda now: values.holds_text(now, self._text, picked=True)
            return await self._widgets.leave(field)
        self._keep()
        for attempt, by_key in ((text, False), (re.sub(r"\D", "", text), True)) if field.typable else ():
            await self._widgets.type(field, attempt, by_key=by_key)
            await self._widgets.leave(field)
            if await self._is_held():
                break
        return None

    async def upload(self, form: Form, path: Path) -> Entry:
        field, entry, guard, name = self._field, self._entry, self._guard, path.name
        trouble = f"{field.full_label!r} did not take {name}."
        if not values.accepts(field, name):
            raise Blocked("rejected", f"{trouble} It accepts only {field.hint}.")
        content = path.read_bytes()
        guard.entered.add_file(name, content)
        # On a page without a button, choosing the file is how the form is sent.
        self._begin(kind="uploading" if any(not button.link for button in form.buttons) else "filling", value=name)
        await self._widgets.upload(field, path)
        deadline, before = time.monotonic() + UPLOAD_SECONDS, set(form.page.text.splitlines())
        while True:
            await self._page.settle(UPLOAD_SECONDS)
            after = await self._read()
            news = [line.replace(name, "") for line in after.page.text.splitlines() if line not in before]
            self._check_delivery(name, trouble)
            if error := next(filter(UPLOAD_ERROR.search, news), None):
                raise Blocked("rejected", f"{trouble} The page says {error.strip()[:200]!r}.")
            if not any(map(UPLOADING.search, news)):
                break
            if time.monotonic() > deadline:
                raise Blocked("rejected", f"{trouble} The upload had not ended after {UPLOAD_SECONDS:g} s.")
        entry.file = f"{name} sha256:{hashlib.sha256(content).hexdigest()}"
        entry.file_is_shown = after.page.text.count(name) > form.page.text.count(name)
        is_own_state = field.plain or any(map(UPLOADED.search, news))
        is_delivered = guard.has_passed_file(name)
        entry.is_held = lambda now: entry.file_is_shown or is_delivered or (is_own_state and name in now.value)
        return entry

    def _check_delivery(self, name: str, trouble: str) -> None:
        guard, is_delivered = self._guard, self._guard.has_passed_file(name)
        for held in guard.held_during(guard.activity):
            is_unexplained = held.why != "origin" and not is_delivered and not guard.entered.answers_in(held.request)
            if guard.concerns_file(held.request, name) or is_unexplained:
                raise guard.blame(held, trouble)
        for request in guard.passed:
            status = self._page.statuses.get((request.method, request.url))
            if request.is_by_script and guard.concerns_file(request, name) and not 0 < (status or 0) < 400:
                answer = f"answered {status}" if status else "did not answer"
                raise Blocked("rejected", f"{trouble} The site {answer} to {request.method} {request.address}.")


def _listed(answer: str, options: Sequence[Option]) -> Sequence[str]:
    """People also write several choices as one text: "English, Hausa"."""
    labels, parts = [option.label for option in options], [part.strip() for part in re.split("[,;]", answer)]
    return parts if parts[0] in labels and not match_option(labels, answer) else [answer]


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
