"""Tells the job's form from the rest of the page, and what its buttons are for. No I/O."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

import msgspec

from squadbus.executor.browser.fields import Button, Field, FieldIdentity, Survey
from squadbus.executor.browser.job import Blocked, FormJob
from squadbus.executor.browser.matching import assign, words

CLOSED = re.compile(
    r"no longer (accepting|available|open)|(form|survey|applications?|registrations?|submissions?|position)"
    r" (is |are |has |have )?(now |been )?(closed|expired|ended|filled)",
    re.IGNORECASE,
)
PROGRESS = re.compile(r"\b(?:step|page|part|question)\s+(\d+)\s*(?:of|/)\s*(\d+)\b", re.IGNORECASE)
# These are matched against a label's words, joined by spaces.
NEXT = re.compile(
    r"(save (and )?)?(next|continue|proceed|review)( (step|page|application|to (?!pay|checkout).*))?"
    r"|next (?!month|year|day|week|slide|image|photo|job).*"
)
SUBMIT = re.compile(r"(submit|send|finish|complete)\b(?! (me|code|later|another)).*|apply( now| for .*)?|register")
OPENER = re.compile(
    r"apply(?! (with|using|via|filters?)\b).*|(start|begin)\b.*|get started|i m interested|register( now)?"
)
SIDE_FORM = re.compile(r"(subscribe|search|sign in|log ?in|notify me)\b.*|.*\b(alerts?|newsletter|updates)\b.*")
REFUSE = re.compile(
    r".*\b(reject|decline|refuse|deny|disagree|necessary|essential|required only|without|no thanks"
    r"|ablehnen|refuser|rechazar)\b.*"
)
COOKIE_SETTINGS = re.compile(r".*\b(manage|settings|preferences|customi[sz]e|options)\b.*")
SAVE_CHOICES = re.compile(r"(save|confirm)\b.*|(allow|accept) (selection|selected|current).*")
DISMISS = re.compile(r"close\b.*|dismiss\b.*")


class Form(msgspec.Struct, dict=True):
    """The part of a page that the job is about."""

    fields: list[Field]
    buttons: list[Button]
    page: Survey

    @cached_property
    def _by_identity(self) -> dict[FieldIdentity, Field]:
        return {field.identity: field for field in self.page.fields}

    def find(self, known: Field) -> Field | None:
        """A field of an earlier reading, as it is now. A page may reword a label, or draw a field anew."""
        place = known.frame, known.element, known.kind
        same = (one for one in self.page.fields if (one.frame, one.element, one.kind) == place)
        return self._by_identity.get(known.identity) or next(same, None)

    @property
    def digest(self) -> str:
        labels = [field.full_label for field in self.fields] or [button.label for button in self.buttons]
        return hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:12]

    @property
    def steps_left(self) -> int | None:
        """As far as the page says."""
        if progress := PROGRESS.search(self.page.text):
            return int(progress[2]) - int(progress[1])
        return 1 if self.page.steps_follow else None

    def next_button(self, job: FormJob) -> Button | None:
        buttons = [one for one in self.buttons if words(one.label) != words(job.submit_button or "")]
        own = [one for one in buttons if one.form in {field.form for field in self.fields}] or buttons
        return (
            named(own, job.next_buttons)
            or named(buttons, job.next_buttons)
            or labelled([one for one in buttons if not one.link], NEXT)
        )

    def submit_button(self, job: FormJob) -> Button | None:
        if job.submit_button:
            return named(self.buttons, [job.submit_button])
        buttons = [one for one in reversed(self.buttons) if not one.link]
        own = [one for one in buttons if one.form in {field.form for field in self.fields} - {-1}]
        submitting = [one for one in own or buttons if one.submits]
        return (
            labelled(submitting, SUBMIT)
            or labelled(own, SUBMIT)
            or next(iter(submitting), None)
            or labelled(buttons, SUBMIT)
        )

    def opener(self, job: FormJob) -> Button | None:
        """A button that leads to the form, such as "Apply" under a job's description."""
        forms = {field.form for field in self.fields} - {-1}
        buttons = [one for one in self.page.buttons if one.zone != "cookies" and one.enabled and one.form not in forms]
        return labelled(sorted(buttons, key=lambda one: (one.zone != "dialog", one.zone == "margin")), OPENER)


def named(buttons: Iterable[Button], labels: Collection[str]) -> Button | None:
    wanted = {words(label) for label in labels}
    return next((button for button in buttons if words(button.label) in wanted), None)


def labelled(buttons: Iterable[Button], pattern: re.Pattern[str]) -> Button | None:
    return next((button for button in buttons if pattern.fullmatch(" ".join(words(button.label)))), None)


def find_form(page: Survey, job: FormJob) -> Form:
    """The `<form>` that takes most of the answers, with any other part of the page that takes more of them."""
    parts: dict[tuple[int, int], list[Field]] = defaultdict(list)
    for field in page.fields:
        if field.zone != "cookies":
            parts[field.frame, field.form].append(field)
    taken = {part: set(assign(fields, job.answers, job.uploads).values()) for part, fields in parts.items()}

    def is_aside(part: tuple[int, int]) -> bool:
        """Such as a newsletter or a search, unless that is what the job is for."""
        buttons = [one for one in page.buttons if (one.frame, one.form) == part and not one.link]
        is_small = len(parts[part]) <= 3 and labelled(buttons, SIDE_FORM) and not labelled(buttons, NEXT)
        is_rival = any(keys >= taken[part] for other, keys in taken.items() if other != part) and bool(taken[part])
        takes_all = taken[part] == {*job.answers, *job.uploads} and not is_rival
        return (parts[part][0].zone == "margin" or bool(is_small and part[1] >= 0)) and not takes_all

    def rank(part: tuple[int, int]) -> tuple[int, bool, int]:
        return len(taken[part]), parts[part][0].zone == "dialog", len(parts[part])

    chosen: list[tuple[int, int]] = []
    for part in sorted((part for part in parts if not is_aside(part)), key=rank, reverse=True):
        if not chosen or taken[part].difference(*(taken[other] for other in chosen)):
            chosen.append(part)
    fields = [field for field in page.fields if field.zone != "cookies" and (field.frame, field.form) in chosen]
    others = {part for part in parts if part not in chosen and part[1] >= 0}
    zones = {field.zone for field in fields}
    zones |= {"dialog"} if zones == {"dialog"} else {"main", "dialog"}
    buttons = [one for one in page.buttons if one.zone in zones and (one.frame, one.form) not in others]
    return Form(fields, buttons, page)


def check_open(form: Form, status: int) -> None:
    """Raise if this page is not a form that we can fill."""
    if form.page.captcha:
        raise Blocked("captcha", "The page asks for a CAPTCHA, which a person must solve.")
    fields = form.fields or [field for field in form.page.fields if field.zone != "margin"]
    if status == 401 or any(field.kind == "password" for field in fields):
        raise Blocked("login", "The page asks for a password.")
    closed = CLOSED.search(form.page.text[:5000])
    if status in (404, 410) or (closed and not form.fields):
        raise Blocked("closed", f"The page says {closed[0]!r}." if closed else f"The site answered {status}.")
    if status >= 400:
        raise Blocked("page_error", f"The site answered {status}.")
