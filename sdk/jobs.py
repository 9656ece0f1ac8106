"""One job of a batch, as a program or a file gives it."""

import re
from datetime import date, datetime, timedelta
from typing import Any

import msgspec

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
DURATION = re.compile(r"(?:in )?(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")
EARLIEST_UNIX_TIME = 1_000_000_000


class Job(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`after` names other jobs of the batch by `key`, or existing handoffs by id. A higher `priority` goes first."""

    title: str
    key: str | None = None
    text: str = ""
    data: Any = None
    to: str | None = None
    priority: int = 0
    deadline: float | None = None
    after: tuple[str, ...] = ()
    lease: float | None = None
    attempts: int = 1
    approval: bool = False
    evidence: tuple[str, ...] = ()
    checker: str | None = None
    files: tuple[str, ...] = ()


def deadline_time(typed: object, now: float) -> float:
    """Read `2h`, an ISO date (meaning its end), an ISO time (local unless it has an offset), or Unix seconds."""
    if isinstance(typed, int | float) and typed >= EARLIEST_UNIX_TIME:
        return typed
    text = str(typed).strip()
    if duration := DURATION.fullmatch(text.lower()):
        return now + float(duration[1]) * SECONDS_PER_UNIT[duration[2][0]]
    try:
        if len(text) <= len("2030-03-01"):
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), datetime.min.time()).timestamp()
        return datetime.fromisoformat(text.replace(" UTC", "Z")).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"write the deadline {text!r} like 2h, 2030-03-01 or 2030-03-01 17:00+01:00") from None
