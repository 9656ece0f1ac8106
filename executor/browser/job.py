"""What a browser job asks for, and what comes of it."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

ASK_SECONDS = 90.0  # how long a worker waits for a person to allow a step

Answer = str | bool | int | float | tuple[str, ...]
Cause = Literal[
    "login",
    "captcha",
    "missing_answer",
    "unused_answer",
    "closed",
    "missing_attachment",
    "origin_not_allowed",
    "undeclared_request",
    "rejected",
    "no_form",
    "too_many_steps",
    "page_error",
    "values_changed",
    "not_approved",
    "submission_unknown",
]


class RequestPattern(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request that the job's author knows. `url` is relative to the form's, and its path may hold `*`."""

    url: str
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    fields: dict[str, str | int] = {}
    # Many forms post each step and the submission to one address, so a step passes once unless the job says otherwise.
    times: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1

    def __post_init__(self) -> None:
        urlsplit(self.url)  # Raises now, not while a request waits for its verdict.


class FormJob(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The `data` of a browser handoff. `answers` and `uploads` are keyed by the fields' labels."""

    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")]
    answers: Annotated[dict[str, Answer], msgspec.Meta(max_length=500)] = {}
    uploads: dict[str, str] = {}
    steps: Annotated[tuple[RequestPattern, ...], msgspec.Meta(max_length=100)] = ()
    submission: RequestPattern | None = None
    next_buttons: tuple[str, ...] = ("Next", "Next step", "Continue", "Save and continue")
    submit_button: str | None = None
    adviser: str | None = None
    submit: bool = False  # only with an operator's approval of the filled values
    version: Literal[1] = 1


class SiteStep(msgspec.Struct, frozen=True, omit_defaults=True):
    """A request that a person has allowed, or could allow, on a site's forms.

    A site may send its steps and its submission to one address, so a step is also known by what sets it off.
    """

    site: str
    method: str
    url: str  # with `*` for each id in its path
    operation: str = ""  # of GraphQL
    trigger: str = ""  # such as "pressing 'Next'"
    page: str = ""  # a digest of the labels on the page where a button was pressed

    def __str__(self) -> str:
        return " ".join(filter(None, (self.method, self.url, self.operation and f"({self.operation})")))


class Sent(msgspec.Struct, frozen=True):
    """A request as a person is shown it."""

    method: str
    url: str
    fields: dict[str, str]


class Stopped(msgspec.Struct, frozen=True):
    """A request that never left the browser. The address has no query, which might hold the form's data."""

    method: str
    url: str
    why: Literal["origin", "submission", "undeclared", "altered", "websocket"]
    carried_data: bool = False


class Filled(msgspec.Struct, frozen=True):
    """What one field held, as read back from the page. A file is given by name and SHA-256."""

    step: int
    label: str
    value: str


class Report(msgspec.Struct, omit_defaults=True):
    outcome: Literal["READY", "BLOCKED", "SUBMITTED"]
    cause: Cause | None = None
    detail: str = ""
    values: list[Filled] = []
    unused_answers: list[str] = []
    stopped: list[Stopped] = []
    needed_step: SiteStep | None = None
    steps: list[str] = []
    seconds: float = 0.0


class Blocked(Exception):
    """`needed` is a stopped request without which the form cannot go on, and which a person could allow."""

    def __init__(self, cause: Cause, detail: str, needed: tuple[SiteStep, Sent] | None = None) -> None:
        super().__init__(f"{cause}: {detail}")
        self.cause = cause
        self.detail = detail
        self.needed = needed
