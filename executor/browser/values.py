"""Whether a field holds its answer. A page may reformat what was typed, but not drop, cut or change it. No I/O."""

import mimetypes
import re
from contextlib import suppress
from datetime import date, datetime
from fnmatch import fnmatch

from dateutil import parser

from squadbus.executor.browser.fields import Field
from squadbus.executor.browser.matching import fold

DATE_FORMAT = re.compile(
    r"\b(?:(?:dd|mm|yyyy|tt|jj|jjjj|aaaa)\s?[-/.]\s?){2}(?:dd|mm|yyyy|yy|jjjj|aaaa)\b", re.IGNORECASE
)
DATE_PARTS = {"dd": "%d", "tt": "%d", "jj": "%d", "mm": "%m", "yy": "%y", "yyyy": "%Y", "jjjj": "%Y", "aaaa": "%Y"}
NUMBER = re.compile(r"-?\d+(\.\d+)?")
PHONE = re.compile(r"\+?[\d\s().-]{7,}")
FORMAT_ADVICE = {
    "date": "Write a date as 2030-03-01.",
    "datetime-local": "Write it as 2030-03-01T14:30.",
    "month": "Write a month as 2030-03.",
    "time": "Write a time as 14:30.",
    "number": "Write a number as 1234.5.",
}


def as_date(answer: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(answer) if re.fullmatch(r"\d{4}-\d\d-\d\d", answer) else None
    return None


def date_format(field: Field) -> str | None:
    """The format that the field asks for, as `strftime` writes it."""
    found = DATE_FORMAT.search(" ".join((field.hint, *field.names)))
    return found and re.sub(r"[a-z]+", lambda part: DATE_PARTS[part[0]], found[0].lower())


def holds_text(field: Field, answer: str, *, picked: bool = False) -> bool:
    """`picked` says that a date came from a calendar, so that the order of day and month cannot be wrong."""
    held, wanted = fold(re.sub("[\u200b-\u200f\u2066-\u2069]", "", field.value)), fold(answer)
    if day := as_date(answer):
        return _holds_date(field, held, day, picked)
    if held == wanted:
        return True
    if PHONE.fullmatch(wanted) and (field.type == "tel" or not NUMBER.fullmatch(wanted)):
        return _holds_phone(field, re.sub(r"\D", "", held), wanted)
    if NUMBER.fullmatch(wanted):
        figure = re.sub(r"[^\w.-]", "", held)
        return (bool(NUMBER.fullmatch(figure)) and float(figure) == float(wanted)) or figure.replace("-", "") == wanted
    return re.sub(r"[\s-]|^https?://", "", held) == re.sub(r"[\s-]|^https?://", "", wanted)


def _holds_date(field: Field, held: str, day: date, picked: bool) -> bool:
    with suppress(ValueError, OverflowError):
        if field.type != "date" and (form := date_format(field)):
            return datetime.strptime(held.replace(" ", ""), form.replace(" ", "")).date() == day
        if re.match(r"\d{4}", held):
            return parser.parse(held).date() == day
        readings = {parser.parse(held, dayfirst=first).date() for first in (False, True)}
        return day in readings if picked else readings == {day}
    return False


def _holds_phone(field: Field, held: str, answer: str) -> bool:
    wanted = re.sub(r"\D", "", answer)
    if held == wanted:
        return True
    # The field may show the country beside a number in its national form.
    code = wanted.removesuffix(held.lstrip("0"))
    return answer.startswith("+") and 0 < len(code) <= 3 and bool(re.search(rf"\+\s?{code}\b", field.hint))


def shows_option(field: Field, option: str) -> bool:
    """A combobox may show more than the option, such as other chosen ones, or only its first part."""
    held, wanted = fold(field.value), fold(option)
    whole = r"(?<!\w){}(?!\w)"
    return bool(
        held and (re.search(whole.format(re.escape(wanted)), held) or re.search(whole.format(re.escape(held)), wanted))
    )


def accepts(field: Field, file_name: str) -> bool:
    media_type = mimetypes.guess_type(file_name)[0] or ""
    kinds = [kind.strip().lower() for kind in field.hint.split(",") if kind.strip()]
    return not kinds or any(file_name.lower().endswith(kind) or fnmatch(media_type, kind) for kind in kinds)


def why_not_held(field: Field, answer: str) -> str:
    label = repr(field.full_label)
    if len(answer) > field.longest >= 0:
        return f"{label} takes only {field.longest} characters."
    held = (
        f"{label} holds {field.value[:100]!r}, not its answer." if field.value else f"{label} did not take its answer."
    )
    is_date = field.kind in ("segment", "calendar") or date_format(field)
    advice = FORMAT_ADVICE.get("date" if is_date else field.type, "") if not as_date(answer) else ""
    return f"{held} {field.flagged or advice}".strip()
