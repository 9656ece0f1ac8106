import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.base.errors import Refused
from squadbus.changes.findings import Cause, Findings, Signed
from squadbus.changes.forge import Change, Check, RequiredCheck
from squadbus.changes.gate import judge_merge, judge_promotion
from squadbus.changes.policy import GRANTED_ROLES, parse_policy
from tests.changes.world import POLICY, everything, signed, statement

HEAD, PARENT, OTHER = "a" * 40, "b" * 40, "c" * 40
CHANGE = Change("fix", HEAD, "integration", "d" * 40, (HEAD, PARENT), behind=True)
DRIVER, REVIEWER, SECURITY, TESTS = everything(HEAD)
UNREVIEWED = [DRIVER, SECURITY, TESTS]
WEEK = 7 * 24 * 3600


def codes(records, policy=POLICY, **findings):
    decision = judge_merge(CHANGE, parse_policy(policy.encode(), "base"), Findings(records, **findings), time.time())
    return [cause.code for cause in decision.causes]


def review(signer="rita/bot", verdict="approve", commit=HEAD, **options):
    return signed(signer, "reviewer", commit, verdict, **options)


@pytest.mark.parametrize(
    ("reviews", "expected"),
    [
        ([REVIEWER], []),
        ([], ["missing"]),
        ([review(verdict="reject")], ["rejected"]),
        ([review(verdict="pending")], ["pending"]),
        ([REVIEWER, review("max/bot", "reject")], ["rejected"]),
        ([REVIEWER, review("rita/other", "reject")], ["rejected"]),
        ([REVIEWER, review("max/bot", "reject", age=2 * WEEK, policy=POLICY + "#")], ["rejected"]),
        ([review(verdict="reject", age=60), review()], []),
        ([review(verdict="reject"), review(age=60)], ["rejected"]),
        ([REVIEWER, review("eve/bot", "reject")], []),
        ([review(commit=OTHER)], ["stale_head"]),
        ([review(commit=PARENT)], ["stale_head"]),
        ([review(policy=POLICY + "#")], ["stale_policy"]),
        ([review(age=2 * WEEK)], ["expired"]),
        ([review(age=-WEEK)], ["expired"]),
        ([review(repository="acme/gadgets")], ["wrong_repository"]),
        ([review(revoked=True)], ["revoked"]),
        ([review("eve/bot")], ["role_not_granted"]),
        ([review("dave/second-agent")], ["self_review"]),
        ([REVIEWER, signed("rita/coder", "driver", PARENT)], ["self_review"]),
        ([REVIEWER, signed("rita/coder", "driver", OTHER)], []),
        ([REVIEWER, review("dave/coder")], []),
    ],
)
def test_reviews(reviews, expected):
    assert codes([*UNREVIEWED, *reviews]) == expected


def test_unreadable_evidence_is_named_but_cannot_veto():
    unreadable = [Cause("wrongly_signed", "altered")]
    assert codes(UNREVIEWED, unreadable=unreadable) == ["wrongly_signed"]
    assert codes([*UNREVIEWED, REVIEWER], unreadable=unreadable) == []


@pytest.mark.parametrize("authorship", [[], [signed("dave/coder", "driver", PARENT)]])
def test_the_head_needs_a_signed_author(authorship):
    assert codes([*authorship, REVIEWER, SECURITY, TESTS]) == ["author_unknown"]


def test_one_member_fills_one_role():
    both = [DRIVER, TESTS, review("max/one"), signed("max/two", "security", HEAD)]
    assert codes(both) == ["one_member_two_roles"]
    assert codes([*both, REVIEWER]) == []


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sets(st.sampled_from("xyz"), min_size=1), min_size=2, max_size=2))
def test_the_gate_opens_exactly_when_distinct_members_can_fill_the_roles(approvers):
    records = [
        Signed(statement(f"{member}/bot", role, HEAD), member, frozenset(GRANTED_ROLES))
        for role, members in zip(GRANTED_ROLES, approvers, strict=True)
        for member in sorted(members)
    ]
    assert (codes([DRIVER, TESTS, *records]) == []) == (len(set.union(*approvers)) > 1)


def test_a_policy_can_require_the_newest_base():
    policy = POLICY + "up_to_date = true"
    assert codes(everything(HEAD, policy=policy), policy) == ["behind_base"]


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (Findings([TESTS]), []),
        (Findings(), ["check_absent"]),
        (Findings([signed("olga/ci", "ci", HEAD, check="lint")]), ["check_absent"]),
        (Findings([signed("olga/ci", "ci", HEAD, "pending", check="tests")]), ["check_pending"]),
        (Findings([signed("olga/ci", "ci", HEAD, "reject", check="tests")]), ["check_failed"]),
        (Findings([signed("olga/ci", "ci", PARENT, check="tests")]), ["stale_head"]),
        (Findings([signed("eve/ci", "ci", HEAD, check="tests")]), ["role_not_granted"]),
        (Findings(checks=[Check("tests", "success")]), []),
        (Findings([TESTS], checks=[Check("tests", "failure")]), ["check_failed"]),
        (Findings([TESTS], required_checks=[RequiredCheck("tests", app=7)]), ["check_absent"]),
    ],
)
def test_promotion(findings, expected):
    decision = judge_promotion(HEAD, parse_policy(POLICY.encode(), "main"), findings, time.time())
    assert [cause.code for cause in decision.causes] == expected


def test_no_required_checks_verify_nothing():
    policy = parse_policy(b'version = 1\nrepository = "r"', "main")
    assert judge_promotion(HEAD, policy, Findings(), 0).causes[0].code == "no_checks"


def test_a_policy_saved_on_windows_reads_the_same():
    saved = POLICY.replace("\n", "\r\n").encode("utf-8-sig")
    assert parse_policy(saved, "main").rules == parse_policy(POLICY.encode(), "main").rules


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no"),
        (b"", "version"),
        (POLICY.encode("utf-16"), "UTF-8"),
        (POLICY.encode() + b"role = []", "unknown field `role`"),
        (POLICY.encode() + b"roles = []", "at least one"),
        (POLICY.encode() + b'roles = ["reviewers"]', "nobody holds the role reviewers"),
        (b"a = " + b"[" * 5000, "cannot be read"),
    ],
    ids=range(7),
)
def test_a_bad_policy_names_its_fault(content, cause):
    with pytest.raises(Refused, match=cause):
        parse_policy(content, "main")
