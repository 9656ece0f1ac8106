"""What a page offers, and which of a job's answers belongs in which field. No I/O."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Literal

import msgspec

from squadbus.executor.browser.job import Answer, Blocked

CLOSED = re.compile(
    r"no longer (accepting|available|open)|(form|survey|applications?|registrations?|submissions?|position)"
    r" (is |are |has |have )?(now |been )?(closed|expired|ended|filled)",
    re.IGNORECASE,
)
REQUIREMENT_NOTE = re.compile(r"\((required|optional)\)")
FILLER_WORDS = frozenset({"a", "an", "the", "of", "to", "in", "for", "you", "your", "i", "is", "do", "what", "please"})
YES = frozenset({"yes", "true", "on", "1"})
NO = frozenset({"no", "false", "off", "0", ""})

FieldIdentity = tuple[int, str, str, int]


class Option(msgspec.Struct, frozen=True):
    label: str
    element: int


class Field(msgspec.Struct, frozen=True):
    element: int
    kind: Literal["text", "select", "radio", "checkbox", "file", "password"]
    label: str
    group: str = ""
    name: str = ""
    required: bool = False
    editable: bool = True
    value: str = ""
    longest: int = -1
    complaint: str = ""
    options: tuple[Option, ...] = ()
    frame: int = 0
    occurrence: int = 1

    @property
    def full_label(self) -> str:
        return f"{self.group} / {self.label}" if self.group else self.label

    @property
    def identity(self) -> FieldIdentity:
        """What stays the same about a field from one survey to the next."""
        return self.frame, self.name, self.full_label, self.occurrence


class Button(msgspec.Struct, frozen=True):
    element: int
    label: str
    submits: bool
    enabled: bool
    frame: int = 0


class Survey(msgspec.Struct):
    fields: list[Field] = []
    buttons: list[Button] = []
    captcha: bool = False
    text: str = ""

    def button(self, labels: Collection[str]) -> Button | None:
        wanted = {words(label) for label in labels}
        return next((button for button in self.buttons if words(button.label) in wanted), None)


class Match(msgspec.Struct, frozen=True):
    """One certain choice, or the candidates between which somebody must judge."""

    certain: str | None = None
    candidates: tuple[str, ...] = ()


def words(label: str) -> tuple[str, ...]:
    plain = REQUIREMENT_NOTE.sub("", unicodedata.normalize("NFKC", label).casefold())
    return tuple(re.findall(r"\w+[+#]*", plain.replace("e-mail", "email")))


def as_text(answer: Answer) -> str:
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return str(answer)


def match_label(field: Field, neighbours: Sequence[Field], keys: Collection[str], used: Collection[str]) -> Match:
    """Find the key that names `field`. `used` holds the keys that earlier fields took."""
    by_words = {words(key): key for key in keys}
    if field.group and (qualified := by_words.get(words(field.full_label))):
        return Match(certain=qualified)
    label = words(field.label)
    labels = [words(other.label) for other in neighbours if not (other.group and words(other.full_label) in by_words)]
    if (exact := by_words.get(label)) and labels.count(label) == 1 and exact not in used:
        return Match(certain=exact)
    spoken_for = {*labels, *(words(other.full_label) for other in neighbours)} - {label}
    telling = set(words(field.full_label)) - FILLER_WORDS
    return Match(
        candidates=tuple(
            key
            for key_words, key in by_words.items()
            if key == exact or (telling.intersection(key_words) and key_words not in spoken_for and key not in used)
        )
    )


def match_option(field: Field, answer: str) -> Match:
    labels = ("yes", "no") if field.kind == "checkbox" else tuple(option.label for option in field.options)
    if answer in labels:
        return Match(certain=answer)
    if field.kind == "checkbox" and answer.casefold() in YES | NO:
        return Match(certain="yes" if answer.casefold() in YES else "no")
    # Punctuation counts here: "< 5" is not "> 5".
    alike = [label for label in labels if label.casefold().split() == answer.casefold().split()]
    return Match(certain=alike[0]) if len(alike) == 1 else Match(candidates=labels)


def check_filled(field: Field, typed: str) -> None:
    """Raise unless the field holds what the form needs. A page may reformat what was typed, but not drop or cut it."""
    typed, held = typed.strip(), field.value.strip()
    if typed and not held:
        hint = "Write a date as 2030-03-01, a time as 14:30 and a number as 1234.5."
        raise Blocked("rejected", f"{field.full_label!r} did not take its answer. {hint}")
    if len(typed) > field.longest >= 0 and typed.startswith(held) and typed != held:
        raise Blocked("rejected", f"{field.full_label!r} takes only {field.longest} characters.")
    if field.required and not field.value:
        raise Blocked("missing_answer", f"The required field {field.full_label!r} has no answer.")
    if field.complaint:
        raise Blocked("rejected", f"{field.full_label!r}: {field.complaint}")


def check_open(survey: Survey, status: int) -> None:
    """Raise if this page is not a form that we can fill."""
    if survey.captcha:
        raise Blocked("captcha", "The page asks for a CAPTCHA, which a person must solve.")
    if status == 401 or any(field.kind == "password" for field in survey.fields):
        raise Blocked("login", "The page asks for a password.")
    closed = CLOSED.search(survey.text)
    if status in (404, 410) or (closed and not any(field.required for field in survey.fields)):
        raise Blocked("closed", f"The page says {closed[0]!r}." if closed else f"The site answered {status}.")
    if status >= 400:
        raise Blocked("page_error", f"The site answered {status}.")
