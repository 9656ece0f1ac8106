"""The rules for merging and promoting. Pure: every fact comes in as an argument."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import msgspec

from squadbus.changes.forge import Change, Check, CheckState, RequiredCheck
from squadbus.changes.policy import CI, DRIVER, Policy
from squadbus.changes.statement import Statement

CLOCK_SKEW_SECONDS = 300
CAUSES_PER_ROLE_MAX = 3


class Cause(msgspec.Struct, frozen=True):
    code: str
    message: str


class Signed(msgspec.Struct, frozen=True):
    """A statement whose signature holds, and how its signer stands in the squad now."""

    statement: Statement
    member: str
    roles: frozenset[str]
    revoked: bool = False


class Findings(msgspec.Struct, frozen=True):
    signed: Sequence[Signed] = ()
    unreadable: Sequence[Cause] = ()  # Malformed or wrongly signed records.
    checks: Sequence[Check] = ()
    required_checks: Sequence[RequiredCheck] = ()


class Decision(msgspec.Struct, frozen=True):
    commit: str
    causes: list[Cause]
    approvals: dict[str, str] = {}  # The signer who fills each role.
    roles: dict[str, tuple[CheckState, str]] = {}

    @property
    def allowed(self) -> bool:
        return not self.causes


def judge_merge(change: Change, policy: Policy, findings: Findings, now: float) -> Decision:
    if not change.commits:
        return Decision(change.head, [Cause("already_merged", f"{change.base} already has all of {change.name}.")])
    commits = {change.head, *change.commits}
    authorship = [
        signed
        for signed in findings.signed
        if signed.statement.predicate.role == DRIVER
        and signed.statement.commit in commits
        and signed.statement.repository == policy.rules.repository
    ]
    judge = _Judge(change.head, policy, findings, now, authors=frozenset(signed.member for signed in authorship))
    causes = []
    if not any(signed.statement.commit == change.head and not signed.revoked for signed in authorship):
        advice = f"Its author must run `squadbus change propose {change.name}`."
        causes.append(
            Cause("author_unknown", f"No member in good standing has signed {judge.short} as its own. {advice}")
        )
    if change.behind and policy.rules.up_to_date:
        causes.append(
            Cause("behind_base", f"{change.base} has moved on. Merge it into {change.name} and review again.")
        )

    approvers, objections = {}, {}
    for role in policy.rules.roles:
        approvers[role], objections[role] = judge.role(role)
    causes += [cause for role in objections for cause in objections[role]]
    filled = _assign({role: approvers[role] for role in approvers if not objections[role]})
    if filled is None:
        members = ", ".join(sorted({signed.member for each in approvers.values() for signed in each}))
        shared = Cause("one_member_two_roles", f"Each role needs its own member, but only these approved: {members}.")
        causes.append(shared)
        objections = {role: found or [shared] for role, found in objections.items()}
    approvals = {role: signed.statement.predicate.signer for role, signed in (filled or {}).items()}
    roles = {role: _display(approvals.get(role), objections[role]) for role in policy.rules.roles}
    return Decision(change.head, causes + judge.checks(), approvals, roles)


def judge_promotion(tip: str, policy: Policy, findings: Findings, now: float) -> Decision:
    if not policy.rules.checks and not findings.required_checks:
        return Decision(tip, [Cause("no_checks", "Nothing would verify this tip. List `checks` in the policy.")])
    return Decision(tip, _Judge(tip, policy, findings, now).checks())


def _display(approver: str | None, objections: list[Cause]) -> tuple[CheckState, str]:
    if approver:
        return "success", f"Approved by {approver}"
    waiting = objections[0].code in ("missing", "pending")
    return "pending" if waiting else "failure", objections[0].message


def _assign(approvers: Mapping[str, list[Signed]]) -> dict[str, Signed] | None:
    """Give each role a different member, if that can be done."""
    for choice in product(*approvers.values()):
        if len({signed.member for signed in choice}) == len(choice):
            return dict(zip(approvers, choice, strict=True))
    return None


def _last_words(records: Iterable[Signed]) -> list[Signed]:
    """Each signer's newest verdict. In a tie, an approval gives way."""

    def order(signed: Signed) -> tuple[float, bool]:
        return signed.statement.predicate.signed_at, signed.statement.predicate.verdict != "approve"

    return list({signed.statement.predicate.signer: signed for signed in sorted(records, key=order)}.values())


class _Judge(msgspec.Struct, frozen=True):
    commit: str
    policy: Policy
    findings: Findings
    now: float
    authors: frozenset[str] = frozenset()

    @property
    def short(self) -> str:
        return self.commit[:12]

    def role(self, role: str, check: str | None = None) -> tuple[list[Signed], list[Cause]]:
        """Who approves in this role, or else why it is not filled."""
        label = f"check {check}" if check else role
        records = [
            signed
            for signed in self.findings.signed
            if (signed.statement.predicate.role, signed.statement.predicate.check) == (role, check)
        ]
        discarded = [cause for signed in records if (cause := self._disqualify(signed, label))]
        approvals, objections = [], []
        for signed in _last_words(signed for signed in records if not self._disqualify(signed, label)):
            said = signed.statement.predicate
            if said.verdict == "reject":  # An objection stands until its signer takes it back, however old.
                why = f": {said.summary[:200]}" if said.summary else "."
                objections.append(Cause("rejected", f"{label}: {said.signer} rejected {self.short}{why}"))
            elif said.verdict == "pending":
                objections.append(Cause("pending", f"{label}: {said.signer} has not finished with {self.short}."))
            elif cause := self._discount(signed, label):
                discarded.append(cause)
            else:
                approvals.append(signed)
        if approvals or objections:
            return approvals, objections
        unreadable = [Cause(cause.code, f"{label}: {cause.message}") for cause in self.findings.unreadable]
        missing = Cause("missing", f"{label}: nobody has attested {self.short}.")
        # What was said of this very commit explains more than what was said of its predecessors.
        current = [cause for cause in discarded if cause.code != "stale_head"]
        return [], (list(dict.fromkeys(current + unreadable)) or discarded or [missing])[-CAUSES_PER_ROLE_MAX:]

    def checks(self) -> list[Cause]:
        required = dict.fromkeys([*map(RequiredCheck, self.policy.rules.checks), *self.findings.required_checks])
        causes = (self._check(check) for check in required)
        return list(dict.fromkeys(cause for cause in causes if cause))

    def _check(self, required: RequiredCheck) -> Cause | None:
        states = {
            check.state
            for check in self.findings.checks
            if check.name == required.name and required.app in (None, check.app)
        }
        approvals, objections = self.role(CI, required.name)
        codes = {cause.code for cause in objections}
        if "failure" in states or "rejected" in codes:
            return Cause("check_failed", f"check {required.name}: did not succeed on {self.short}.")
        if "pending" in states or "pending" in codes:
            return Cause("check_pending", f"check {required.name}: still running on {self.short}.")
        if states or (approvals and required.app is None):
            return None
        if objections and objections[0].code != "missing":
            return objections[0]
        return Cause("check_absent", f"check {required.name}: no result for {self.short}.")

    def _disqualify(self, signed: Signed, label: str) -> Cause | None:
        """Why this record has no say at all."""
        statement, said = signed.statement, signed.statement.predicate
        if statement.repository != self.policy.rules.repository:
            return Cause("wrong_repository", f"{label}: {said.signer} attested {statement.repository}, not this one.")
        if statement.commit != self.commit:
            return Cause("stale_head", f"{label}: {said.signer} attested {statement.commit[:12]}, not {self.short}.")
        if signed.revoked:
            return Cause("revoked", f"{label}: {said.signer} has been revoked.")
        if said.role not in signed.roles:
            advice = f"An operator can run `squadbus grant {signed.member} {said.role}`."
            return Cause("role_not_granted", f"{label}: {said.signer} does not hold that role. {advice}")
        return None

    def _discount(self, signed: Signed, label: str) -> Cause | None:
        """Why this approval does not count."""
        said = signed.statement.predicate
        if signed.member in self.authors:
            return Cause("self_review", f"{label}: {said.signer} cannot vouch for a change that {signed.member} wrote.")
        if said.role != CI and said.policy_sha256 != self.policy.digest:  # A test result holds under any policy.
            return Cause("stale_policy", f"{label}: {said.signer} attested under another policy. Attest again.")
        if not -CLOCK_SKEW_SECONDS <= self.now - said.signed_at <= self.policy.rules.max_age_hours * 3600:
            return Cause("expired", f"{label}: the approval by {said.signer} is too old or post-dated. Attest again.")
        return None
