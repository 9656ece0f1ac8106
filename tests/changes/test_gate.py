import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.changes.findings import Authorship, Cause, Findings, Signed
from squadbus.changes.forge import Change, Check, RequiredCheck
from squadbus.changes.gate import judge_merge, judge_promotion
from squadbus.changes.policy import GRANTED_ROLES, parse_policy
from squadbus.changes.starter_policy import starter_policy
from tests.changes.world import POLICY, everything, signed, statement

HEAD, PARENT, OTHER = "a" * 40, "b" * 40, "c" * 40
CHANGE = Change("fix", HEAD, "integration", "d" * 40, (HEAD, PARENT), behind=True, contents=("tree:head",))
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


def objection(commit=PARENT, **options):
    return review("max/bot", "reject", commit, age=60, **options)


def lifting(signer, role, rejection, change="fix"):
    return signed(signer, role, HEAD, "lift", lifts=(rejection.as_rejection,), change=change, filed=True)


OBJECTION = objection()


@pytest.mark.parametrize(
    ("records", "stands"),
    [
        pytest.param([OBJECTION], True, id="under an empty commit"),
        pytest.param([objection(OTHER, change="fix")], True, id="amended"),
        pytest.param([objection(OTHER), signed("dave/coder", "driver", OTHER, filed=True)], True, id="an earlier head"),
        pytest.param([objection(OTHER, change="old", contents=("tree:head",))], True, id="renamed"),
        pytest.param([objection(OTHER, change="old", contents=("tree:other",))], False, id="of another change"),
        pytest.param([objection(revoked=True)], True, id="its key was replaced"),
        pytest.param([OBJECTION, review("max/bot", "pending", PARENT)], True, id="looking again"),
        pytest.param([OBJECTION, review("max/other")], True, id="a sibling approves"),
        pytest.param([OBJECTION, review("max/bot")], False, id="its signer approves"),
        pytest.param([objection(HEAD), review("max/bot", commit=PARENT)], True, id="an older commit is approved"),
        pytest.param([objection(OTHER, change="fix"), review("max/bot", commit=PARENT)], False, id="mended since"),
        pytest.param(
            [objection(OTHER, change="fix", contents=("tree:head",)), review("max/bot", commit=PARENT, change="fix")],
            True,
            id="mended, then reverted",
        ),
        pytest.param([OBJECTION, lifting("max/bot", "reviewer", OBJECTION)], False, id="lifted"),
        pytest.param([OBJECTION, lifting("rita/bot", "reviewer", OBJECTION)], True, id="lifted by another"),
        pytest.param([OBJECTION, lifting("alice", "operator", OBJECTION)], False, id="overridden"),
        pytest.param([OBJECTION, lifting("alice/bot", "operator", OBJECTION)], True, id="by an operator's agent"),
        pytest.param([OBJECTION, lifting("alice", "operator", OBJECTION, "old")], True, id="for another change"),
        pytest.param([objection(HEAD), lifting("alice", "operator", OBJECTION)], True, id="rejected again"),
    ],
)
def test_a_rejection_stands_until_it_is_lifted_or_overridden(records, stands):
    assert codes([*UNREVIEWED, REVIEWER, *records]) == ["rejected"] * stands


ALONE = 'version = 1\nrepository = "acme/widgets"\nindependence = "agent"\nroles = ["reviewer"]\n'
NAMED = ALONE.replace('"agent"', '"member"').replace("reviewer", "design") + '[holders]\ndesign = ["eve", "sam/*"]'


@pytest.mark.parametrize(
    ("policy", "role", "reviewer", "expected"),
    [
        (ALONE, "reviewer", "alice/codex", []),
        (ALONE, "reviewer", "alice", []),
        (ALONE, "reviewer", "alice/claude", ["self_review"]),
        (ALONE, "reviewer", "eve/bot", ["role_not_granted"]),
        (ALONE + '[holders]\nreviewer = "alice"', "reviewer", "alice/codex", ["role_not_granted"]),
        (NAMED, "design", "eve", []),
        (NAMED, "design", "sam/bot", []),
        (NAMED, "design", "eve/bot", ["role_not_granted"]),
        (NAMED, "design", "sam", ["role_not_granted"]),
    ],
    ids=range(9),
)
def test_levels_and_holders(policy, role, reviewer, expected):
    records = [signed("alice/claude", "driver", HEAD, policy=policy), signed(reviewer, role, HEAD, policy=policy)]
    assert codes(records, policy) == expected


def test_other_signs_of_authorship():
    approved = [*UNREVIEWED, REVIEWER]
    assert codes(approved, authors=[Authorship("rita/coder", "wrote it")]) == ["self_review"]
    assert codes([*approved, signed("rita/coder", "driver", OTHER, filed=True)]) == ["self_review"]
    policy = parse_policy((text := POLICY + '[accounts]\nrita = "Rita@example.org"').encode(), "base")
    change = replace(CHANGE, accounts={"rita@example.org": PARENT})
    [cause] = judge_merge(change, policy, Findings(everything(HEAD, policy=text)), time.time()).causes
    assert cause.code == "self_review"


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
        (POLICY.encode() + b'[commands]\ntest = "make"', "test, which is not in `checks`"),
        (POLICY.encode() + b'mergers = ["@alice"]', "like rita"),
        (POLICY.encode() + b"Roles = []", "did you mean `roles`"),
        (b"a = " + b"[" * 5000, "cannot be read"),
    ],
    ids=range(10),
)
def test_a_bad_policy_names_its_fault(content, cause):
    with pytest.raises(Refused, match=cause):
        parse_policy(content, "main")


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"alice": ["operator"]}, ("agent", ("reviewer",), "master", None)),
        ({"alice": ["operator"], "bob": []}, ("member", ("reviewer",), "master", None)),
        ({"alice": ["operator"], "sam": ["security"]}, ("member", GRANTED_ROLES, "integration", "main")),
        (None, ("member", GRANTED_ROLES, "integration", "main")),
    ],
)
def test_the_first_policy_fits_the_squad(members, expected):
    wishes = {"checks": [], "independence": None, "promote": None, "squash": False, "github": False}
    rules = parse_policy(starter_policy("r", "master", members, **wishes), "master").rules
    assert (rules.independence, rules.roles, rules.branch, rules.promote_to) == expected


@pytest.mark.parametrize(("command", "to_run"), [("make test", ()), ("make unit", ("tests",))])
def test_promotion_runs_its_own_command_unless_that_very_policy_has_passed(command, to_run):
    def running(command):
        return f'{POLICY}[commands]\ntests = "{command}"\n'

    passed = signed("olga/ci", "ci", HEAD, check="tests", policy=running(command))
    verified = parse_policy(running("make test").encode(), "main")
    assert judge_promotion(HEAD, verified, Findings([passed]), time.time()).to_run == to_run
