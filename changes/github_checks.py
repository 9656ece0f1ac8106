"""Which checks GitHub requires of a branch, and how they stand on a commit."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from squadbus.base.errors import Refused
from squadbus.changes.forge import Check, CheckState, RequiredCheck
from squadbus.changes.github_client import Client, Denied

CONTEXT_PREFIX = "squadbus/"
INCONCLUSIVE = ("cancelled", "stale", "skipped")
UNREADABLE = (
    "GitHub does not let this token read check runs. A fine-grained personal access token never can: use "
    "`gh auth login`, a classic token with the `repo` scope, or a GitHub App with read access to Checks."
)


def required_checks(client: Client, branch: str) -> list[RequiredCheck]:
    # Our own statuses only display what the gate has verified. Anyone who can push can post one.
    required = dict.fromkeys([*_of_rulesets(client, branch), *_of_classic_protection(client, branch)])
    return [check for check in required if not check.name.startswith(CONTEXT_PREFIX)]


def checks(client: Client, commit: str, wanted: Collection[RequiredCheck]) -> list[Check]:
    names, pinned = {check.name for check in wanted}, {check.name for check in wanted if check.app}
    if not names:
        return []
    statuses = [
        Check(name, _state(status["state"]), _app_behind(client, status["creator"]) if name in pinned else None)
        for name, status in latest_statuses(client, commit).items()
        if name in names
    ]
    runs = defaultdict(list)
    for page in client.pages(f"commits/{commit}/check-runs", {403: Refused("checks_unreadable", UNREADABLE)}):
        for run in page["check_runs"]:
            if run["name"] in names:
                runs[run["name"], (run["app"] or {}).get("id")].append(run)
    return statuses + [
        Check(name, _state(run["conclusion"]), app)
        for (name, app), same in runs.items()
        for run in _current(client, commit, same)
    ]


def latest_statuses(client: Client, commit: str) -> dict[str, Any]:
    """By context. Unlike the combined status, this list says who posted each. It comes newest first."""
    statuses = [status for page in client.pages(f"commits/{commit}/statuses") for status in page]
    return {status["context"]: status for status in reversed(statuses)}


def _current(client: Client, commit: str, runs: list[Any]) -> list[Any]:
    """GitHub lists the last run of every check suite, so those that were cancelled or run again stay in the list."""
    runs = sorted([run for run in runs if run["conclusion"] not in INCONCLUSIVE] or runs, key=lambda run: run["id"])
    if len({_state(run["conclusion"]) for run in runs}) == 1 or (runs[0]["app"] or {}).get("slug") != "github-actions":
        return runs[-1:]
    # Two workflows may each have a job of this name, and then neither replaces the other.
    advice = f"Runs of {runs[0]['name']} disagree. To tell which is current, the token needs read access to Actions."
    pages = client.pages("actions/runs", {403: Refused("checks_unreadable", advice)}, head_sha=commit)
    workflows = {
        run.get("check_suite_id"): (run["workflow_id"], run["event"]) for page in pages for run in page["workflow_runs"]
    }
    suites = [(run["check_suite"] or {}).get("id") for run in runs]
    return list({workflows.get(suite, suite): run for suite, run in zip(suites, runs, strict=True)}.values())


def _state(word: str | None) -> CheckState:
    """Only success succeeds: a skipped or neutral run proves nothing."""
    if word == "success":
        return "success"
    return "pending" if word in (None, "pending") else "failure"


def _app_behind(client: Client, creator: Any) -> int | None:
    if not creator or creator["type"] != "Bot":
        return None
    try:
        return int(client.call("GET", f"/apps/{creator['login'].removesuffix('[bot]')}")["id"])
    except Denied:  # A private App cannot be looked up, but GitHub keeps its bot's picture under the App's id.
        return int(found[1]) if (found := re.search(r"/in/(\d+)", creator["avatar_url"])) else None


def _of_rulesets(client: Client, branch: str) -> Iterator[RequiredCheck]:
    try:
        rules = [rule for page in client.pages(f"rules/branches/{branch}") for rule in page]
    except Denied as denied:
        # The plan has no rulesets. Any other denial hides rules that may exist.
        if denied.status == 403 and "Upgrade to GitHub" in denied.message:
            return
        raise
    for rule in rules:
        if rule["type"] == "required_status_checks":
            for check in rule.get("parameters", {}).get("required_status_checks", []):
                yield RequiredCheck(check["context"], check.get("integration_id"))


def _of_classic_protection(client: Client, branch: str) -> Iterator[RequiredCheck]:
    """Read from the branch, since the protection's own address answers only administrators."""
    required = client.call("GET", f"branches/{branch}").get("protection", {}).get("required_status_checks") or {}
    if required.get("enforcement_level") != "off":
        yield from map(RequiredCheck, required.get("contexts", []))
        for check in required.get("checks", []):
            yield RequiredCheck(check["context"], check["app_id"] if (check["app_id"] or -1) > 0 else None)
