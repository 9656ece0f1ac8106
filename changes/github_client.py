"""Calls to GitHub's REST API, as a person's token or as a GitHub App."""

import os
import shutil
import subprocess
import time
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import githubkit
import httpx
from githubkit.exception import GitHubException, RateLimitExceeded, RequestFailed
from githubkit.typing import RetryOption

from squadbus.base.errors import Refused, Unreachable
from squadbus.changes.github_apps import App

HEADERS = {"X-GitHub-Api-Version": "2022-11-28"}
RATE_LIMIT_WAIT_MAX = timedelta(seconds=90)
APP_TOKEN_SECONDS = 45 * 60  # GitHub ends it after an hour.


class Denied(Refused):
    """An answer of 4xx."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("forge_refused", message)
        self.status = status


def find_token(api_url: str | None) -> str | None:
    """From the environment, or else the person's `gh` login."""
    if token := (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip():
        return token
    if not (gh := shutil.which("gh")):
        return None
    host = (urlsplit(api_url).hostname or "").removeprefix("api.") if api_url else "github.com"
    asked = subprocess.run([gh, "auth", "token", "--hostname", host], capture_output=True, stdin=subprocess.DEVNULL)
    return None if asked.returncode else asked.stdout.decode().strip()


def _retry(error: GitHubException, retries: int) -> RetryOption:
    """Sit out a short rate limit, but never between the gate's decision and the write that acts on it."""
    if isinstance(error, RateLimitExceeded) and error.request.method in ("GET", "POST"):
        wait = max(error.retry_after, timedelta(seconds=1))  # The client would take zero for a minute.
        return RetryOption(retries < 3 and wait <= RATE_LIMIT_WAIT_MAX, wait)
    return RetryOption(False)


@contextmanager
def _refusals(by_status: Mapping[int, Refused]) -> Iterator[None]:
    try:
        yield
    except RateLimitExceeded as error:
        wait = error.retry_after.total_seconds()
        raise Refused("rate_limited", f"GitHub's rate limit is used up. Try again in {wait:.0f} s.") from None
    except RequestFailed as error:
        status = error.response.status_code
        answer = f"GitHub answered {status} to {error.request.url.path}: {error.response.text[:300]}"
        if status >= 500:
            raise Unreachable("forge_unreachable", answer) from None
        raise by_status.get(status, Denied(status, answer)) from None
    except GitHubException as error:
        raise Unreachable("forge_unreachable", f"GitHub did not answer: {error.__cause__ or error}") from None


class _Session(githubkit.GitHub[Any]):
    """It keeps its connection. githubkit's own opens one for each call, unless all come from one thread's `with`."""

    def __init__(self, api_url: str | None, closing: ExitStack, auth: Any = None) -> None:
        super().__init__(auth, base_url=api_url, timeout=30, http_cache=False, auto_retry=_retry)
        self._http = closing.enter_context(super().get_sync_client())

    @contextmanager
    def get_sync_client(self) -> Generator[httpx.Client, None, None]:
        yield self._http


class Client:
    """A path that starts with a slash is the API's own. Any other is within the repository."""

    def __init__(self, repository: str, identity: str | App, api_url: str | None) -> None:
        self._repository, self._identity, self._api_url = repository, identity, api_url
        self._minted, self._good_until = "", 0.0

    @property
    def token(self) -> str:
        if isinstance(self._identity, str):
            return self._identity
        if time.time() > self._good_until:
            path = f"/app/installations/{self._installation['id']}/access_tokens"
            only = {"repositories": [self._repository.partition("/")[2]]}
            self._minted, self._good_until = (
                self._as_app("POST", path, json=only)["token"],
                time.time() + APP_TOKEN_SECONDS,
            )
        return self._minted

    @cached_property
    def login(self) -> str | None:
        if isinstance(self._identity, App):
            return f"{self._installation['app_slug']}[bot]"
        try:
            return str(self.call("GET", "/user")["login"])
        except Denied as denied:
            if denied.status == 403:  # A workflow's token is not a user's.
                return None
            raise

    def call(self, method: str, path: str, refusals: Mapping[int, Refused] = {}, **request: Any) -> Any:
        with _refusals(refusals):
            return self._session.request(method, self._url(path), headers=self._headers, **request).json()

    def pages(self, path: str, refusals: Mapping[int, Refused] = {}, **params: str) -> Iterator[Any]:
        client: Any = self._session
        with _refusals(refusals):
            yield from client.rest.paginate(
                client.request,
                lambda response: [response.json()],
                "GET",
                self._url(path),
                params={"per_page": 100, **params},
                headers=self._headers,
            )

    @cached_property
    def _session(self) -> _Session:
        weakref.finalize(self, (closing := ExitStack()).close)
        return _Session(self._api_url, closing)

    @property
    def _headers(self) -> dict[str, str]:
        return {**HEADERS, "Authorization": f"token {self.token}"}

    @cached_property
    def _installation(self) -> Any:
        return self._as_app("GET", "installation")

    def _as_app(self, method: str, path: str, **request: Any) -> Any:
        app = self._identity
        assert isinstance(app, App)
        refusals = {
            401: Refused(
                "app_refused", f"GitHub does not accept the key of the App {app.id}. Check both, and the clock."
            ),
            404: Refused("app_not_installed", f"Install the GitHub App {app.id} on {self._repository}."),
        }
        with _refusals(refusals), ExitStack() as closing:
            client = _Session(self._api_url, closing, githubkit.AppAuthStrategy(app.id, app.private_key))
            return client.request(method, self._url(path), headers=HEADERS, **request).json()

    def _url(self, path: str) -> str:
        return quote(path if path.startswith("/") else f"/repos/{self._repository}/{path}".rstrip("/"))
