"""Decides which requests may leave the browser. No I/O.

That a request shows none of the answers is not enough: a page may encode them, or finish a form that the server
already holds with an empty GET. So once the page has an answer, a request that nobody declared passes only if it fits
what is being done to the page at that moment, and there is a reason why it cannot be the submission.
"""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import msgspec
from msgspec.structs import replace

from squadbus.executor.browser.entered import Entered, normalized
from squadbus.executor.browser.job import Blocked, FormJob, RequestPattern, SiteStep, Stopped
from squadbus.executor.browser.requests import Origin, Request


def _vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


FINAL = _vocabulary("submit finish finalize finalise complete confirm send subscribe vote checkout done")
PERHAPS_FINAL = _vocabulary("apply application applications submission submissions register signup response responses")
SAVING = _vocabulary("save draft drafts autosave progress")
SEARCH = _vocabulary("search suggest suggestions autocomplete typeahead lookup auto options q query term input")
UPLOAD = _vocabulary("upload uploads presign presigned sign signed file files attachment attachments bucket storage")
TRACKING = _vocabulary("analytics collect track tracking telemetry metrics beacon pixel rum envelope log logs event")
MOST_REPORTED = 100


class Activity(msgspec.Struct, frozen=True):
    """What is being done to the page."""

    kind: Literal["opening", "typing", "searching", "filling", "uploading", "pressing", "submitting"]
    label: str = ""
    value: str = ""  # the answer, or the file's name
    page: str = ""
    has_fields: bool = False  # which the page may have filled itself
    steps_left: int | None = None  # as far as the page says
    more_follows: bool = False  # this page has more to fill

    def __str__(self) -> str:
        if self.kind == "opening":
            return "opening the form"
        return f"{'pressing' if self.kind in ('pressing', 'submitting') else 'filling'} {self.label!r}"


class Held(msgspec.Struct, frozen=True):
    request: Request
    during: Activity
    why: str


class Guard:
    """The request policy of one visit to one form."""

    def __init__(self, job: FormJob, origins: Iterable[Origin], allowed: Iterable[SiteStep] = ()) -> None:
        self.origins = frozenset(origins)
        self.activity = Activity("opening")
        self.entered = Entered()
        self.stopped: list[Stopped] = []
        self.held: list[Held] = []  # the stopped requests that the form may have needed
        self.passed: list[Request] = []  # during this activity
        self.site_steps_taken: list[SiteStep] = []  # during this activity
        self.submitted: list[Request] = []
        self.job = job
        self._allowed = frozenset(allowed)
        self._steps_taken: Counter[int] = Counter()
        self._holds_data = False
        self._unsent: set[str] = set()  # typed since the last step, so that a submission would have to carry them
        self._has_stepped = self._stepped_now = self._withheld_answers = False

    def allows_origin(self, url: str) -> bool:
        try:
            return Origin.of(url) in self.origins
        except ValueError:
            return False

    def begin(self, activity: Activity) -> None:
        """Call before the page gets a value or a click."""
        self.activity, self.passed, self.site_steps_taken, self._stepped_now = activity, [], [], False
        only_navigates = activity.kind == "pressing" and not activity.has_fields
        self._holds_data |= not (only_navigates and (self.job.answers or self.job.uploads))
        if activity.kind != "uploading":
            self.entered.add_answer(activity.value)
        # A page may rewrite a number beyond recognition, so that its absence from a request proves nothing.
        if activity.kind == "typing" and any(map(str.isalpha, own := normalized(activity.value))) and len(own) > 2:
            self._unsent.add(own)

    def needs_approval(self, request: Request) -> bool:
        """Whether the submit button has just made this request, which then waits for a person."""
        if self.activity.kind != "submitting" or not self.allows_origin(request.url):
            return False
        if self.job.submission:
            return self._is_submission(request) and not self.submitted
        if not (request.is_by_script or request.kind == "Document") or self._is_noise(request):
            return False
        if any(map(self.looks_like_submission, self.submitted)):
            return not request.is_read and self.looks_like_submission(request)
        return not self._cannot_be_submission(request) and not (request.redirected and request.is_read)

    def released(self, request: Request) -> None:
        self.submitted.append(request)
        self._stepped_now = True

    def admit(self, request: Request) -> bool:
        why: Literal["origin", "submission", "undeclared"]
        if not self.allows_origin(request.url):
            why = "origin"
        elif self._is_submission(request):
            why = "submission"
        elif self._take_step(request) or self._cannot_be_submission(request):
            self.passed.append(request)
            return True
        else:
            why = "undeclared"
        carries_data = bool(self.entered.answers_in(request))
        if not self._is_noise(request) or why == "submission":
            self.held = [*self.held[-MOST_REPORTED:], Held(request, self.activity, why)]
            self._withheld_answers |= carries_data
        return self.stop(Stopped(request.method, request.address, why, carries_data))

    def stop(self, stopped: Stopped) -> bool:
        if stopped not in self.stopped and len(self.stopped) < MOST_REPORTED:
            self.stopped.append(stopped)
        return False

    def held_during(self, *activities: Activity) -> list[Held]:
        """The likeliest to matter comes first."""
        found = [held for held in self.held if any(held.during is activity for activity in activities)]
        return sorted(found, key=lambda held: (held.why == "origin", not self.entered.answers_in(held.request)))

    def blame(self, held: Held, trouble: str) -> Blocked:
        request = held.request
        if held.why == "origin":
            needs = f"The page needs {request.method} {request.address}"
            return Blocked("origin_not_allowed", f"{trouble} {needs}, whose origin the worker's --allow lacks.")
        step = self._as_step(request, held.during)
        stopped = f"{trouble} On {held.during} the page sent {step}, which was stopped"
        if held.during.kind == "submitting":
            return Blocked("undeclared_request", f"{stopped} because the job declares another submission.")
        if held.why == "submission":
            return Blocked("undeclared_request", f"{stopped} because the job declares it as the submission.")
        return Blocked(
            "undeclared_request", f"{stopped} because it could be the submission.", (step, self.entered.show(request))
        )

    def has_passed_file(self, name: str) -> bool:
        return any(self.entered.has_file(request, name) for request in self.passed)

    def concerns_file(self, request: Request, name: str) -> bool:
        is_named = name in unquote(request.url) or name in request.body
        return is_named or self.entered.has_file(request, name) or bool(self._words(request) & UPLOAD)

    def is_lookup(self, request: Request) -> bool:
        """Whether its address or its parameters say that it searches."""
        names = {name.rpartition(".")[2].lower() for name, _ in request.fields}
        return request.is_by_script and bool((self._words(request) | names) & SEARCH)

    def is_final(self, request: Request) -> bool:
        """Whether its address or operation says that it submits."""
        words = self._words(request)
        return bool(words & FINAL) and not request.is_query and not words & SEARCH and not self._is_upload(request)

    def looks_like_submission(self, request: Request) -> bool:
        is_page_post = request.kind == "Document" and not request.is_read
        is_named_so = self.is_final(request) or self._is_perhaps_final(request)
        return is_page_post or is_named_so or bool(self.entered.answers_in(request)) or self._is_submission(request)

    def _is_upload(self, request: Request) -> bool:
        words = self._words(request)
        return self.activity.kind == "uploading" and bool(words & UPLOAD) and "submit" not in words

    def _is_perhaps_final(self, request: Request) -> bool:
        last = urlsplit(request.url).path.rstrip("/").rpartition("/")[2].lower()
        return not request.is_read and last in PERHAPS_FINAL

    def _is_noise(self, request: Request) -> bool:
        if request.kind not in ("Document", "XHR", "Fetch", "Script", "Preflight"):
            return True
        words = self._words(request)
        return request.kind != "Document" and bool(words & TRACKING) and not words & (FINAL | PERHAPS_FINAL | UPLOAD)

    def _words(self, request: Request) -> set[str]:
        return request.words(self.job.url)

    def _cannot_be_submission(self, request: Request) -> bool:
        activity, own = self.activity, normalized(self.activity.value)
        if request.kind == "Preflight":
            return True
        if not self._holds_data:
            return self._only_opens(request)
        carried = self.entered.answers_in(request)
        if not carried and (request.is_static or (request.redirected and request.is_read)):
            return True
        if any(answer not in own for answer in carried) or self.is_final(request) or self._is_perhaps_final(request):
            return False
        if activity.kind in ("pressing", "submitting"):
            return self._only_loads_more(request)
        if not request.is_by_script:
            return False
        if activity.kind == "uploading":
            if request.body.count('; filename="') > 1:
                return False  # The browser does not show what is in a file, and the second may be the form's data.
            # What goes with a file is signed and full of tokens. Any other body that cannot be read may be the form.
            return self.concerns_file(request, activity.value) or not request.is_opaque
        is_lookup = request.is_read or (self.is_lookup(request) and not request.operation)
        if activity.kind == "searching":
            typed = (normalized(value) for _, value in request.fields if normalized(value))
            return is_lookup or (not request.operation and not request.is_opaque and any(one in own for one in typed))
        return is_lookup and not request.is_opaque and (activity.more_follows or bool(self._unsent - {own}))

    def _only_opens(self, request: Request) -> bool:
        """For a request of a page that has had no answer."""
        if request.is_read:
            return not (self.activity.kind == "pressing" and request.is_by_script and self.is_final(request))
        # "Apply" may also do just that, for a visitor whom the site knows by the link.
        may_apply = self.activity.kind == "pressing" and (self._is_perhaps_final(request) or bool(request.operation))
        return request.is_by_script and not self.is_final(request) and not may_apply

    def _only_loads_more(self, request: Request) -> bool:
        """For a request that a button made, and that shows no answer."""
        if not (request.is_by_script or (request.kind == "Document" and request.is_read)):
            return False
        if request.is_query or (request.is_read and self._stepped_now):
            return True
        if request.is_opaque or (self.activity.kind == "submitting" and not request.is_read):
            return False
        if request.is_read and not request.fields and not self._has_stepped:
            return True  # The site has nothing that it could take for the form.
        return bool(self._unsent) and not self._withheld_answers and (request.is_read or not self._has_stepped)

    def _take_step(self, request: Request) -> bool:
        if (index := self._open_step(request)) is not None:
            self._steps_taken[index] += 1
        elif step := self._site_step(request):
            self.site_steps_taken.append(step)
        else:
            return False
        if not request.is_read or request.kind == "Document":
            self._has_stepped = self._stepped_now = True
            self._unsent -= self.entered.answers_in(request)
        return True

    def _site_step(self, request: Request) -> SiteStep | None:
        step = self._as_step(request, self.activity)
        left = self.activity.steps_left
        if self.activity.kind == "pressing" and (self._words(request) & SAVING if left is None else left > 0):
            return next((one for one in self._allowed if replace(one, page=step.page) == step), None)
        return step if step in self._allowed else None

    def _as_step(self, request: Request, during: Activity) -> SiteStep:
        site = str(Origin.of(self.job.url))
        return SiteStep(site, request.method, request.address_pattern, request.operation, str(during), during.page)

    def _is_submission(self, request: Request) -> bool:
        submission = self.job.submission
        if submission is None or request.is_query or not self._matches(submission, request):
            return False
        if request.method == "GET" and not self._holds_data and _address(request.url) == _address(self.job.url):
            return False  # Opening a form that submits to its own address.
        # A step may share the submission's address only if its fields tell the two apart.
        step = self._open_step(request)
        return step is None or bool(submission.fields) or not self.job.steps[step].fields

    def _open_step(self, request: Request) -> int | None:
        for index, step in enumerate(self.job.steps):
            if self._steps_taken[index] < step.times and self._matches(step, request):
                return index
        return None

    def _matches(self, pattern: RequestPattern, request: Request) -> bool:
        wanted = urljoin(self.job.url, pattern.url)
        if request.method != pattern.method or not self.allows_origin(wanted):
            return False
        (origin, path, _), (wanted_origin, wanted_path, query) = _address(request.url), _address(wanted)
        fields = {*query, *((name, str(value)) for name, value in pattern.fields.items())}
        same_path = fnmatchcase(path, wanted_path.replace("[", "[[]"))  # Only `*` is special.
        return origin == wanted_origin and same_path and fields <= set(request.fields)


def _address(url: str) -> tuple[Origin, str, list[tuple[str, str]]]:
    """The same for an address as a person types it and as the browser sends it."""
    parts = urlsplit(url)
    return Origin.of(url), unquote(parts.path) or "/", parse_qsl(parts.query)
