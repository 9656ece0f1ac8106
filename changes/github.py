"""GitHub as a forge, through its REST API."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import githubkit
from githubkit.exception import GitHubException, RateLimitExceeded, RequestFailed
from githubkit.typing import RetryOption

from squadbus.base.errors import Refused, Unreachable
from squadbus.changes.forge import Change, Check, CheckState, RequiredCheck, moved, not_fast_forward

CONTEXT_PREFIX = "squadbus/"
HEADERS = {"X-GitHub-Api-Version": "2022-11-28"}
RATE_LIMIT_WAIT_MAX = timedelta(seconds=90)
DESCRIPTION_CHARACTERS_MAX = 140


def _retry(error: GitHubException, retries: int) -> RetryOption:
    """Sit out a short rate limit, but never between the gate's decision and the write that acts on it."""
    if isinstance(error, RateLimitExceeded) and error.request.method in ("GET", "POST"):
        wait = max(error.retry_after, timedelta(seconds=1))  # The client would take zero for a minute.
        return RetryOption(retries < 3 and wait <= RATE_LIMIT_WAIT_MAX, wait)
    return RetryOption(False)


def _state(word: str | None) -> CheckState:
    """Only success succeeds: a skipped or neutral run proves nothing."""
    if word == "success":
        return "success"
    return "pending" if word in (None, "pending") else "failure"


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
        raise by_status.get(status, Refused("forge_refused", answer)) from None
    except GitHubException as error:
        raise Unreachable("forge_unreachable", f"GitHub did not answer: {error.__cause__ or error}") from None


class GitHub:
    def __init__(self, repository: str, token: str, api_url: str | None = None) -> None:
        self._root = f"/repos/{quote(repository)}"
        self._client = githubkit.GitHub(token, base_url=api_url, timeout=30, http_cache=False, auto_retry=_retry)

    def tip(self, branch: str) -> str:
        missing = Refused("unknown_branch", f"GitHub shows no branch {branch}. Check its name and the token's access.")
        return str(self._call("GET", f"git/ref/heads/{branch}", {404: missing})["object"]["sha"])

    def change(self, name: str, base: str) -> Change:
        number = name.removeprefix("#")
        missing = Refused("unknown_change", f"GitHub shows no pull request {name!r}. Give its number.")
        if not number.isdecimal():
            raise missing
        pull = self._call("GET", f"pulls/{number}", {404: missing})
        if pull["state"] != "open":
            raise Refused("change_closed", f"Pull request #{number} is closed.")
        if pull["base"]["ref"] != base:
            raise Refused("wrong_base", f"Pull request #{number} targets {pull['base']['ref']}. Point it at {base}.")
        head, base_tip = pull["head"]["sha"], self.tip(base)  # A pull request's own `base.sha` lags.
        pages = self._pages(f"compare/{base_tip}...{head}")
        commits = tuple(commit["sha"] for page in pages for commit in page["commits"])
        return Change(f"#{number}", head, base, base_tip, commits, behind=pages[0]["behind_by"] > 0)

    def read(self, commit: str, path: str) -> bytes | None:
        missing = Refused("no_such_file", path)
        try:
            entry = self._call("GET", f"contents/{path}", {404: missing}, params={"ref": commit})
        except Refused as refusal:
            if refusal is missing:
                return None
            raise
        return base64.b64decode(entry["content"]) if "content" in entry else None

    def checks(self, commit: str) -> list[Check]:
        statuses = [status for page in self._pages(f"commits/{commit}/status") for status in page["statuses"]]
        runs = [run for page in self._pages(f"commits/{commit}/check-runs") for run in page["check_runs"]]
        return [Check(status["context"], _state(status["state"])) for status in statuses] + [
            Check(run["name"], _state(run["conclusion"]), (run["app"] or {}).get("id")) for run in runs
        ]

    def required_checks(self, branch: str) -> list[RequiredCheck]:
        return [
            RequiredCheck(check["context"], check.get("integration_id"))
            for page in self._pages(f"rules/branches/{branch}")
            for rule in page
            if rule["type"] == "required_status_checks"
            for check in rule.get("parameters", {}).get("required_status_checks", [])
            # Our own statuses only display what the gate has verified. Anyone who can push can post one.
            if not check["context"].startswith(CONTEXT_PREFIX)
        ]

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        for role, (state, why) in roles.items():
            status = {"context": CONTEXT_PREFIX + role, "state": state, "description": why[:DESCRIPTION_CHARACTERS_MAX]}
            self._call("POST", f"statuses/{commit}", {}, json=status)

    def merge(self, change: Change, message: str) -> str:
        # The merge call pins the head but cannot pin the base, so look once more, as late as possible.
        now = self.change(change.name, change.base)
        if now.base_tip != change.base_tip:
            raise moved("base_moved", change.base, change.base_tip)
        title, _, body = message.partition("\n\n")
        request = {"sha": change.head, "merge_method": "merge", "commit_title": title, "commit_message": body}
        refusals = {409: moved("head_moved", change.name, change.head)}
        return str(self._call("PUT", f"pulls/{change.name[1:]}/merge", refusals, json=request)["sha"])

    def advance(self, branch: str, old: str, new: str) -> None:
        if self._call("GET", f"compare/{old}...{new}", {}, params={"per_page": 1})["behind_by"]:
            raise not_fast_forward(branch, new)
        if self.tip(branch) != old:
            raise moved("base_moved", branch, old)
        self._call("PATCH", f"git/refs/heads/{branch}", {}, json={"sha": new, "force": False})

    def _call(self, method: str, path: str, refusals: Mapping[int, Refused], **request: Any) -> Any:
        with _refusals(refusals):
            return self._client.request(method, f"{self._root}/{quote(path)}", headers=HEADERS, **request).json()

    def _pages(self, path: str) -> list[Any]:
        with _refusals({}):
            return list(
                self._client.rest.paginate(
                    self._client.request,
                    lambda response: [response.json()],
                    "GET",
                    f"{self._root}/{quote(path)}",
                    params={"per_page": 100},
                    headers=HEADERS,
                )
            )
