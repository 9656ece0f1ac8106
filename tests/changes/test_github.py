"""What is particular to GitHub, against the stand-in."""

import time

import pytest

from squadbus.base.errors import Refused
from squadbus.changes import github as github_module
from squadbus.changes.forge import RequiredCheck
from squadbus.changes.github import GitHub
from squadbus.changes.github_apps import App
from squadbus.changes.landing import Repository
from tests.changes import github_stand_in
from tests.changes.github_stand_in import FINE_GRAINED, Run
from tests.changes.world import app_key, everything, lookup, refusal, signed


@pytest.fixture
def head(remote):
    return remote.commit("fix", {"a": "1"})


async def causes(github, records):
    return [cause.code for cause in (await github.check("1", lookup(records))).decision.causes]


async def test_rulesets_statuses_and_paging(remote, stand_in, github):
    commits = [
        remote.commit("fix", {"a": text}, onto=onto) for text, onto in zip("123", ["main", "fix", "fix"], strict=True)
    ]
    head = commits[-1]
    stand_in.rules["integration"] = [{"context": "squadbus/security"}, {"context": "build", "integration_id": 7}]
    for context in ("squadbus/security", "build", "tests"):
        stand_in.post(head, context, "success")
    stand_in.runs += [Run(head, "build", "success", 8), Run(head, "docs", "failure", 7)]
    driver, reviewer, security, _ = everything(head)

    change, _, decision = await github.check("1", lookup([driver, reviewer]), publish=True)
    assert list(change.commits) == commits[::-1]
    assert [cause.code for cause in decision.causes] == ["missing", "check_absent"]
    assert [stand_in.status(head, f"squadbus/{role}")[0] for role in ("reviewer", "security")] == ["success", "pending"]

    approved = lookup([driver, reviewer, security])
    stand_in.runs.append(Run(head, "build", "success", 7))
    assert (await github.merge("#1", approved)).commit == remote.tip("integration")
    assert await refusal(github.merge("1", approved)) == "change_closed"


async def test_one_connection_carries_every_call_of_a_merge(remote, stand_in, github, head):
    assert (await github.merge("1", lookup(everything(head)))).commit == remote.tip("integration")
    assert stand_in.traffic["connections"] == 1 < stand_in.traffic["requests"]


def test_only_the_current_run_of_a_check_counts(stand_in, github, head):
    for runs, expected in [
        ([("cancelled",), ("success",)], {"success"}),
        ([("success",), ("cancelled",)], {"success"}),
        ([("failure",), ("success",)], {"success"}),
        ([("failure", 7), ("success", 7)], {"success"}),
        ([("success",), ("failure",)], {"failure"}),
        ([("success",), (None,)], {"pending"}),
        ([("failure",), ("skipped",)], {"failure"}),
        ([("cancelled",)], {"failure"}),
        ([("skipped",)], {"failure"}),
        ([("failure",), ("success", github_stand_in.ACTIONS, 2)], {"failure", "success"}),
    ]:
        stand_in.runs = [Run(head, "tests", *run) for run in runs]
        assert {check.state for check in github.forge.checks(head, [RequiredCheck("tests")])} == expected, runs


async def test_a_plan_without_rulesets_and_classic_protection(stand_in, github, head):
    stand_in.rules_denied = "Upgrade to GitHub Pro or make this repository public to enable this feature."
    assert await causes(github, everything(head)) == []
    stand_in.classic["integration"] = [{"context": "lint", "app_id": None}, {"context": "build", "app_id": 7}]
    stand_in.runs += [Run(head, "build", "success", 8)]
    assert await causes(github, everything(head)) == ["check_absent", "check_absent"]
    stand_in.rules_denied = "Resource not accessible by integration"
    assert await refusal(causes(github, everything(head))) == "forge_refused"


@pytest.mark.parametrize("private", [False, True])
async def test_a_pinned_app_that_reports_by_status(stand_in, github, head, private):
    stand_in.apps[7] = github_stand_in.App("circle", private=private)
    stand_in.rules["integration"] = [{"context": "ci/circle", "integration_id": 7}]
    stand_in.post(head, "ci/circle", "failure", "circle[bot]")
    stand_in.post(head, "ci/circle", "success", "circle")
    assert await causes(github, everything(head)) == ["check_absent"]
    stand_in.post(head, "ci/circle", "success", "circle[bot]")
    await github.merge("1", lookup(everything(head)))


async def test_a_rejection_with_an_emoji_replaces_the_green_status(stand_in, github, head):
    stand_in.post(head, "squadbus/security", "success")
    await github.check("1", lookup([signed("sam/bot", "security", head, "reject", summary="🚨" * 99)]), publish=True)
    assert stand_in.status(head, "squadbus/security")[0] == "failure"


async def test_a_fine_grained_token_is_told_what_to_use(stand_in, head):
    github = Repository(GitHub("acme/widgets", FINE_GRAINED, stand_in.url))
    with pytest.raises(Refused, match=r"fine-grained.*gh auth login.*checks_unreadable"):
        await causes(github, [])
    assert github.forge.checks(head, []) == []


async def test_a_reviewer_who_pushed_a_fix_up(remote, stand_in, github, head):
    fix_up, last = remote.commit("fix", {"a": "2"}, onto="fix"), remote.commit("fix", {"a": "3"}, onto="fix")
    stand_in.pushes += [
        ("fix", "push", commit, who) for commit, who in [(head, "dave"), (fix_up, "Rita"), (last, "dave")]
    ]
    _, _, *others = everything(last)

    def by(driver, reviewer):
        mine = signed("dave/coder", "driver", last, accounts=(driver,))
        return [mine, signed("rita/bot", "reviewer", last, accounts=(reviewer,)), *others]

    assert await causes(github, by("dave", "Rita")) == ["self_review"]
    assert await causes(github, by("dave", "dave")) == []
    assert await causes(github, by("dave", "somebody")) == []


async def test_each_role_acts_as_its_own_app(remote, stand_in, tmp_path):
    remote.commit("other", {"a": "1"})
    apps = {}
    for id, role in enumerate(["driver", "reviewer", "merger"], 1):
        public, pem = app_key()
        stand_in.apps[id], apps[role] = github_stand_in.App(role, public), App.of(str(id), pem)
    stand_in.rules["integration"] = [{"context": "squadbus/reviewer", "integration_id": 2}]

    def as_only(role):
        return Repository(GitHub("acme/widgets", None, stand_in.url, apps={role: apps[role]}))

    for _ in range(2):
        change, _ = await as_only("driver").change("other", opening=(None, None))
    assert stand_in.opened == {2: ("driver[bot]", "Change a")}
    approved = lookup(everything(change.head))
    await as_only("reviewer").check("other", approved, publish=True)
    await as_only("merger").merge("2", approved)
    assert stand_in.merged == {2: "merger[bot]"}
    assert as_only("reviewer").forge.accounts("reviewer") == ("reviewer[bot]",)


async def test_a_draft_and_a_merge_that_github_has_not_worked_out(stand_in, github, head, monkeypatch):
    monkeypatch.setattr(github_module, "MERGEABILITY_WAITS", (0,))
    stand_in.undecided = 3
    assert await causes(github, everything(head)) == ["mergeability_unknown"]
    assert await causes(github, everything(head)) == []
    stand_in.drafts.add(1)
    assert await causes(github, everything(head)) == ["draft"]


async def test_refusals(remote, stand_in, github):
    stand_in.pulls[2] = "fix", "main"
    remote.commit("fix", {"a": "1"})
    assert await refusal(github.check("2", lookup([]))) == "wrong_base"
    assert await refusal(github.check("3", lookup([]))) == "unknown_change"
    assert github.forge.read(remote.start, "absent") is None
    with pytest.raises(Refused, match="Bad credentials"):
        GitHub("acme/widgets", "wrong", stand_in.url).tip("main")


def test_short_rate_limits_are_sat_out_and_long_ones_reported(remote, stand_in, github):
    stand_in.limits = [{"Retry-After": 0}]
    assert github.forge.tip("main") == remote.start
    stand_in.limits = [{"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}]
    with pytest.raises(Refused, match="rate_limited"):
        github.forge.tip("main")
