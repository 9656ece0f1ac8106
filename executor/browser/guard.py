"""Decides which requests may leave the browser. No I/O.

Looking for the form's values in a request cannot be the test: a page may encode them, or finish a form that the
server already holds with an empty GET. So once a value has been entered, whatever the job did not declare is stopped,
except plain static files, which the next step's page needs.
"""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, unquote_plus, urljoin, urlsplit

import msgspec

from squadbus.executor.browser.job import FormJob, RequestPattern, Stopped

DEFAULT_PORTS = {"http": 80, "https": 443}
STATIC_KINDS = frozenset({"Script", "Stylesheet", "Image", "Font"})
STATIC_PATH = re.compile(r"\.(m?js|css|png|jpe?g|gif|svg|webp|avif|ico|woff2?|ttf|otf)$", re.IGNORECASE)
CACHE_BUSTER = re.compile(r"((v|ver|version|h|hash)=[\w.-]{1,40})?")
MULTIPART_FIELD = re.compile(r'form-data; name="([^"]*)"\r\n\r\n(.*?)\r\n--', re.DOTALL)
SHORTEST_TELLING_VALUE = 4
MOST_REPORTED = 100


class Origin(msgspec.Struct, frozen=True):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError(f"{url!r} is not a web address. Write it like https://forms.example.com")
        return cls(parts.scheme, parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORTS[parts.scheme])


class Request(msgspec.Struct, frozen=True):
    method: str
    url: str
    kind: str = "Document"
    body: str = ""
    redirected: bool = False

    def fields(self) -> list[tuple[str, str]]:
        """The named values in the query and in a form-encoded, multipart or flat JSON body."""
        in_query = parse_qsl(urlsplit(self.url).query, keep_blank_values=True)
        if self.body.startswith("--"):
            return in_query + MULTIPART_FIELD.findall(self.body)
        with suppress(msgspec.DecodeError, RecursionError):
            members = msgspec.json.decode(self.body, type=dict[str, object])
            return in_query + [(name, str(value)) for name, value in members.items()]
        return in_query + parse_qsl(self.body, keep_blank_values=True)


class Guard:
    """The request policy of one visit to one form."""

    def __init__(self, job: FormJob, origins: Iterable[Origin]) -> None:
        self.origins = frozenset(origins)
        self.stopped: list[Stopped] = []
        self.stop_counts: Counter[str] = Counter()
        self.submitted: Request | None = None
        self._job = job
        self._steps_taken: Counter[int] = Counter()
        self._holds_data = False
        self._telltales: set[str] = set()
        self._approved: Mapping[str, str] | None = None

    def allows_origin(self, url: str) -> bool:
        try:
            return Origin.of(url) in self.origins
        except ValueError:
            return False

    def entering(self, value: str) -> None:
        """Call before the page gets a value or a click."""
        self._holds_data = True
        if len(value) >= SHORTEST_TELLING_VALUE:
            self._telltales |= {value, b64encode(value.encode()).decode().rstrip("=")}

    def permit_submission(self, texts_by_name: Mapping[str, str]) -> None:
        """Let the declared submission through once, unless it gives one of these fields another value."""
        self._approved = texts_by_name

    def admit(self, request: Request) -> bool:
        if not self.allows_origin(request.url):
            return self.stop(Stopped(request.method, _without_query(request.url), "origin", self._carries(request)))
        stopped = self._judge(request)
        return stopped is None or self.stop(stopped)

    def stop(self, stopped: Stopped) -> bool:
        self.stop_counts[stopped.why] += 1
        if stopped not in self.stopped and len(self.stopped) < MOST_REPORTED:
            self.stopped.append(stopped)
        return False

    def _judge(self, request: Request) -> Stopped | None:
        carries_data = self._carries(request)
        method, url = request.method, _without_query(request.url)
        if self._is_submission(request):
            if self._approved is None or self.submitted:
                return Stopped(method, url, "submission", carries_data)
            if any(_lines(self._approved.get(name, value)) != _lines(value) for name, value in request.fields()):
                return Stopped(method, url, "altered", carries_data)
            self.submitted = request
            return None
        if (step := self._open_step(request)) is not None:
            self._steps_taken[step] += 1
            return None
        if method in ("GET", "HEAD", "OPTIONS") and not carries_data and self._is_harmless_read(request):
            return None
        return Stopped(method, url, "undeclared", carries_data)

    def _is_submission(self, request: Request) -> bool:
        submission = self._job.submission
        if submission is None or not self._matches(submission, request):
            return False
        if request.method == "GET" and not self._holds_data and _address(request.url) == _address(self._job.url):
            return False  # Opening a form that submits to its own address.
        # A step may share the submission's address only if its fields tell the two apart.
        step = self._open_step(request)
        return step is None or bool(submission.fields) or not self._job.steps[step].fields

    def _open_step(self, request: Request) -> int | None:
        for index, step in enumerate(self._job.steps):
            if self._steps_taken[index] < step.times and self._matches(step, request):
                return index
        return None

    def _is_harmless_read(self, request: Request) -> bool:
        if not self._holds_data or request.redirected or request.kind == "Preflight":
            return True
        parts = urlsplit(request.url)
        return bool(
            request.kind in STATIC_KINDS | {"Other"}
            and STATIC_PATH.search(parts.path)
            and CACHE_BUSTER.fullmatch(parts.query)
        )

    def _matches(self, pattern: RequestPattern, request: Request) -> bool:
        wanted = urljoin(self._job.url, pattern.url)
        if request.method != pattern.method or not self.allows_origin(wanted):
            return False
        (origin, path, _), (wanted_origin, wanted_path, query) = _address(request.url), _address(wanted)
        fields = {*query, *((name, str(value)) for name, value in pattern.fields.items())}
        same_path = fnmatchcase(path, wanted_path.replace("[", "[[]"))  # Only `*` is special.
        return origin == wanted_origin and same_path and fields <= set(request.fields())

    def _carries(self, request: Request) -> bool:
        sent = f"{urlsplit(request.url).query}\n{request.body}"
        sent = _lines(sent + unquote_plus(sent))
        return any(telltale in sent for telltale in self._telltales)


def _address(url: str) -> tuple[Origin, str, list[tuple[str, str]]]:
    """The same for an address as a person types it and as the browser sends it."""
    parts = urlsplit(url)
    return Origin.of(url), unquote(parts.path) or "/", parse_qsl(parts.query)


def _without_query(url: str) -> str:
    return url.partition("?")[0][:200]


def _lines(text: str) -> str:
    return text.replace("\r\n", "\n")
