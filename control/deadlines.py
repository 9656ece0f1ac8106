"""Deadlines as people type them: `2h`, an ISO date (meaning its end) or an ISO time."""

import re
from datetime import date, datetime, time, timedelta

from squadbus.base.errors import Refused

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(?:in )?(\d{1,5}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")


def deadline_ms(typed: str, now: int) -> int:
    """For the rules, which know no time zone."""
    if duration := _DURATION.fullmatch(typed.strip().lower()):
        return now + round(float(duration[1]) * _SECONDS_PER_UNIT[duration[2][0]] * 1000)
    moment = _moment(typed)
    if moment.tzinfo is None:
        raise Refused("invalid", f"The deadline {typed!r} needs an offset from UTC, like 2030-03-01 17:00+01:00.")
    return round(moment.timestamp() * 1000)


def is_duration(typed: str) -> bool:
    return _DURATION.fullmatch(typed.strip().lower()) is not None


def in_local_zone(typed: str) -> str:
    """For clients: gives this machine's offset to a time that has none."""
    if is_duration(typed):
        return typed
    moment = _moment(typed)
    return (moment if moment.tzinfo else moment.astimezone()).isoformat()


def describe_jump(by: int) -> str:
    seconds = abs(by) / 1000
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"The hub's clock was set {'forward' if by > 0 else 'back'} by {round(seconds / units[unit])} {unit}"


def _moment(typed: str) -> datetime:
    text = typed.strip().replace(" UTC", "Z")
    try:
        if len(text) <= len("2030-03-01"):
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), time())
        return datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        message = f"Write the deadline {typed!r} like 2h, 2030-03-01 or 2030-03-01 17:00+01:00."
        raise Refused("invalid", message) from None
