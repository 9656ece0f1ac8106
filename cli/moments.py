"""Times as people type them: `2h`, `yesterday 3pm`, `monday`, `5 March`, `2027-03-05T14:00Z`."""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any

import click

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"(\d+(?:\.\d+)?|an? |last )\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?![a-z])"
_AGO = re.compile(rf"-?(?:{_AMOUNT}[\s,]*)+(?:ago)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}
_EXAMPLES = "Try 2h, 14:30, yesterday, monday 9am, 5 March or 2027-03-05T14:30Z."


def parse_moment(typed: str, now: datetime, *, end: bool = False) -> int:
    """In milliseconds. It is local time unless it names a zone, and the latest past one if it is partial.

    With `end`, a month, day or second means its last instant.
    """
    text = " ".join(typed.lower().split())
    if text == "now":
        return _milliseconds(now)
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", text):
        return int(text) if len(text) == 13 and text.isdigit() else round(float(text) * 1000)
    if _AGO.fullmatch(text):
        amounts = re.findall(_AMOUNT, text)
        seconds = sum((float(count) if count[0].isdigit() else 1) * _SECONDS[unit[0]] for count, unit in amounts)
        return round(max(0, _milliseconds(now) - seconds * 1000))
    try:
        if re.fullmatch(r"\d{1,7}", text):
            raise ValueError("it has no unit")
        return max(0, _milliseconds(_on_calendar(text, now, end)))
    except (ValueError, ArithmeticError, Warning) as error:
        cause = f": {error}" if type(error) is ValueError else ""
        raise ValueError(f"{typed[:60]!r} is not a time that I can place{cause}. {_EXAMPLES}") from None


def _on_calendar(text: str, now: datetime, end: bool) -> datetime:
    from dateutil import parser
    from dateutil.relativedelta import relativedelta

    word, _, rest = text.partition(" ")
    day = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if word in _DAYS_BACK or word == "last":
        day, text = day - timedelta(days=_DAYS_BACK.get(word, 0)), rest
    if not text and word in _DAYS_BACK:
        return day + timedelta(days=1, milliseconds=-1) * end

    def read(default: datetime, dayfirst: bool = False) -> datetime:
        # dateutil would read UTC+2 as POSIX does, two hours behind.
        spelled = re.sub(r"(?:utc|gmt)(?=[+-]\d)", "", text).replace("noon", "12:00").replace("midnight", "0:00")
        with warnings.catch_warnings(action="error"):  # it only warns of a zone that it does not know
            return parser.parse(spelled.upper(), default=default, dayfirst=dayfirst)

    if not re.match(r"\d{4}", text) and read(day, dayfirst=True) != read(day):
        raise ValueError("either number could be the month")
    moment = read(day)
    # What was not typed follows the default: so a month alone is all of it, and a time or a weekday can move back.
    january = day.replace(month=1, day=1)
    whole_month = read(january).day == 1 and read(january.replace(day=15)).day == 15
    if whole_month := whole_month and read(january).month == read(january.replace(month=2)).month:
        moment = moment.replace(day=1)
    if word not in _DAYS_BACK and (moment.timestamp() > now.timestamp() or (word == "last" and moment >= day)):
        steps = [relativedelta(days=1), relativedelta(weeks=1), relativedelta(years=1)]
        earlier = (read((day.replace(day=1) if whole_month else day) - back) for back in steps[2 * whole_month :])
        moment = next((other for other in earlier if other < moment), moment)
    if not end or moment.microsecond:
        return moment
    whole_day = read(day).hour != read(day.replace(hour=23)).hour
    span = relativedelta(months=1) if whole_month else relativedelta(days=1) if whole_day else relativedelta(seconds=1)
    return moment + span - timedelta(milliseconds=1)


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


class Moment(click.ParamType):  # type: ignore[type-arg]
    name = "time"

    def __init__(self, end: bool = False) -> None:
        self._end = end

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_moment(value, datetime.now(), end=self._end)
        except ValueError as error:
            self.fail(str(error), param, ctx)
