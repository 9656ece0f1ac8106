"""GitHub as a forge."""

import base64
import re
import time
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.changes import github_checks
from squadbus.changes.forge import (
    Change,
    Check,
    CheckState,
    Commit,
    Prepared,
    RequiredCheck,
    conflict,
    moved,
    not_fast_forward,
    unknown_commit,
)
from squadbus.changes.github_apps import App
from squadbus.changes.github_client import Client, Denied
from squadbus.changes.mirror import Mirror
from squadbus.changes.policy import MERGER, sha256
from squadbus.changes.statement import DRIVER
from squadbus.identity.home import Home

DESCRIPTION_CHARACTERS_MAX = 140
MERGEABILITY_WAITS = (0.5, 1, 2, 4)  # GitHub works it out in the background, once it has been asked.


class GitHub:
    """Each role acts as its App in `apps`, if it has one, and otherwise as `token`."""

    def __init__(
        self,
        repository: str,
        token: str | None,
        api_url: str | None = None,
        *,
        apps: Mapping[str, App] = {},
        cache: Path | None = None,
    ) -> None:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise Refused("invalid", f"{repository!r} is not a GitHub repository's OWNER/NAME.")
        self._repository, self._cache = repository, cache
        self._apps = {role: Client(repository, app, api_url) for role, app in apps.items()}
        self._person = Client(repository, token, api_url) if token else None
        # The merger's App comes first for reading, since not every token can read check runs.
        if not (reader := self._apps.get(MERGER) or self._person or next(iter(self._apps.values()), None)):
            raise Refused(
                "no_token", "Run `gh auth login`, set GITHUB_TOKEN, or add an App with `squadbus change app`."
            )
        self._reader = reader

    def default_branch(self) -> str | None:
        return str(self._details["default_branch"])

    def tip(self, branch: str) -> str:
        missing = Refused("unknown_branch", f"GitHub shows no branch {branch}. Check its name and the token's access.")
        return str(self._reader.call("GET", f"git/ref/heads/{branch}", {404: missing})["object"]["sha"])

    def tips(self, base: str, names: Collection[str]) -> dict[str, str]:
        return {base: self.tip(base)}

    def commit(self, id: str, base_tip: str) -> Commit:
        found = self._reader.call("GET", f"commits/{id}", dict.fromkeys((404, 422), unknown_commit(id)))
        compared = self._reader.call("GET", f"compare/{base_tip}...{found['sha']}", params={"per_page": 1})
        return Commit(found["sha"], _contents(found, compared))

    def change(self, name: str, base: str, tips: Mapping[str, str] = {}) -> Change:
        missing = Refused("unknown_change", f"GitHub shows no pull request for {name!r}. `change propose` opens one.")
        if (number := self._number(name)) is None:
            raise missing
        pull = self._reader.call("GET", f"pulls/{number}", {404: missing})
        if pull["state"] != "open":
            raise Refused("change_closed", f"Pull request #{number} is closed.")
        if pull["base"]["ref"] != base:
            raise Refused("wrong_base", f"Pull request #{number} targets {pull['base']['ref']}. Point it at {base}.")
        for seconds in MERGEABILITY_WAITS:
            if pull["mergeable"] is None:
                time.sleep(seconds)
                pull = self._reader.call("GET", f"pulls/{number}")
        name, head = f"#{number}", pull["head"]["sha"]
        base_tip = tips.get(base) or self.tip(base)  # Its own `base.sha` lags.
        pages = list(self._reader.pages(f"compare/{base_tip}...{head}"))
        commits = {commit["sha"]: commit for page in reversed(pages) for commit in reversed(page["commits"])}
        contents = _contents(commits[head], pages[0]) if head in commits else ()
        obstacle, accounts = _obstacle(pull, name, base), self._contributors(pull, commits)
        description = f"{pull['title']} ({name})\n\n{pull['body'] or ''}"
        behind = pages[0]["behind_by"] > 0
        return Change(name, head, base, base_tip, tuple(commits), behind, obstacle, contents, accounts, description)

    def open_change(self, name: str, base: str, title: str | None, body: str | None) -> Change:
        if (number := self._number(name)) is None:
            compared = self._reader.call("GET", f"compare/{base}...{self.tip(name)}", params={"per_page": 1})
            if not compared["commits"]:
                raise Refused("already_merged", f"{base} already has all of {name}.")
            subject, _, rest = compared["commits"][0]["commit"]["message"].partition("\n")
            request = {"head": name, "base": base, "title": title or subject, "body": body or rest.strip()}
            number = str(self._as(DRIVER).call("POST", "pulls", json=request)["number"])
        return self.change(number, base)

    def read(self, commit: str, path: str) -> bytes | None:
        try:
            entry = self._reader.call("GET", f"contents/{path}", params={"ref": commit})
        except Denied as denied:
            if denied.status == 404:
                return None
            raise
        return base64.b64decode(entry["content"]) if "content" in entry else None

    def accounts(self, role: str) -> tuple[str, ...]:
        return tuple(client.login for client in (self._apps.get(role), self._person) if client and client.login)

    def checks(self, commit: str, wanted: Collection[RequiredCheck]) -> list[Check]:
        return github_checks.checks(self._reader, commit, wanted)

    def required_checks(self, branch: str) -> list[RequiredCheck]:
        return github_checks.required_checks(self._reader, branch)

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        shown = github_checks.latest_statuses(self._reader, commit)
        for role, (state, why) in roles.items():
            # GitHub refuses a description with a character beyond U+FFFF, such as an emoji.
            description = re.sub("[^\0-\uffff]", "\ufffd", one_line(why))[:DESCRIPTION_CHARACTERS_MAX]
            status = {"context": github_checks.CONTEXT_PREFIX + role, "state": state, "description": description}
            old, app = shown.get(status["context"], {}), self._apps.get(role)
            # A rule may pin the status to the role's App, so nobody else posts over one that is still true.
            true = old.get("state") == state and (state == "success" or old["description"] == description)
            if not true or (app and (old["creator"] or {}).get("login") != app.login):
                self._as(role).call("POST", f"statuses/{commit}", json=status)

    def fetch(self, commit: str) -> Prepared:
        secret = base64.b64encode(f"x-access-token:{self._reader.token}".encode()).decode()
        header = {"GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": f"Authorization: Basic {secret}"}
        self._mirror.fetch(commit, {"GIT_CONFIG_COUNT": "1", **header})
        return Prepared(self._mirror.folder, commit)

    def prepare(self, change: Change, message: str, squash: bool) -> Prepared:
        self.fetch(change.base_tip)
        self.fetch(change.head)
        return self._mirror.prepare(change, message, squash)

    def merge(self, change: Change, message: str, squash: bool, prepared: Prepared | None) -> str:
        # The merge call pins the head but cannot pin the base, so look once more, as late as possible.
        path, client = f"pulls/{change.name[1:]}", self._as(MERGER)
        if client.call("GET", path)["base"]["ref"] != change.base or self.tip(change.base) != change.base_tip:
            raise moved("base_moved", change.base, change.base_tip)
        title, _, body = message.partition("\n\n")
        request = {"sha": change.head, "commit_title": title, "commit_message": body}
        request["merge_method"] = "squash" if squash else "merge"
        refusals = {409: moved("head_moved", change.name, change.head)}
        return str(client.call("PUT", f"{path}/merge", refusals, json=request)["sha"])

    def advance(self, branch: str, old: str, new: str) -> None:
        if self._reader.call("GET", f"compare/{old}...{new}", params={"per_page": 1})["behind_by"]:
            raise not_fast_forward(branch, new)
        if self.tip(branch) != old:
            raise moved("base_moved", branch, old)
        self._as(MERGER).call("PATCH", f"git/refs/heads/{branch}", json={"sha": new, "force": False})

    @cached_property
    def _details(self) -> Any:
        advice = "Check its name and the token's access."
        return self._reader.call(
            "GET", "", {404: Refused("unknown_remote", f"GitHub shows no {self._repository}. {advice}")}
        )

    @cached_property
    def _mirror(self) -> Mirror:
        return Mirror(self._details["clone_url"], self._cache or Home().path / "mirrors")

    def _as(self, role: str) -> Client:
        return self._apps.get(role) or self._person or self._reader

    def _number(self, name: str) -> str | None:
        """Of a pull request that is given by its number or its branch."""
        if (number := name.removeprefix("#")).isdecimal():
            return str(int(number))
        head = f"{self._repository.partition('/')[0]}:{name}"
        pulls = self._reader.call("GET", "pulls", params={"head": head, "state": "open"})
        return str(pulls[0]["number"]) if pulls else None

    def _contributors(self, pull: Any, commits: Mapping[str, Any]) -> dict[str, str]:
        people = [(commit["author"], sha) for sha, commit in commits.items()]
        if source := pull["head"]["repo"]:
            pages = self._reader.pages(
                f"/repos/{source['full_name']}/activity", ref=f"refs/heads/{pull['head']['ref']}"
            )
            events = (event for page in pages for event in page)  # Newest first.
            try:
                since_deletion = list(takewhile(lambda event: event["activity_type"] != "branch_deletion", events))
            except Denied:
                if source["full_name"].lower() == self._repository.lower():
                    raise
                since_deletion = []  # A fork that we may not read.
            people += [(event["actor"], event["after"]) for event in since_deletion if event["after"] in commits]
        return {person["login"].lower(): sha for person, sha in people if person and "login" in person}


def _obstacle(pull: Any, name: str, base: str) -> tuple[str, str] | None:
    if pull.get("draft"):
        return "draft", f"{name} is a draft. Mark it ready for review."
    if pull["mergeable"] is None:
        return "mergeability_unknown", f"GitHub has not yet worked out whether {name} conflicts. Ask again shortly."
    return None if pull["mergeable"] else conflict(name, base)


def _contents(commit: Any, compared: Any) -> tuple[str, ...]:
    """A rebase keeps each file's added and removed lines, though not their numbers."""
    lines = []
    for file in compared.get("files", []):
        edits = [line for line in file.get("patch", "").split("\n") if line.startswith(("+", "-"))]
        lines += [file["filename"], *(edits or [str(file["sha"])])]
    tree = f"tree:{commit['commit']['tree']['sha']}"
    return (tree, f"patch:{sha256(chr(0).join(lines).encode(errors='replace'))}") if lines else (tree,)
