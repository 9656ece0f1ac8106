"""The rules for merging and promoting. Pure: every fact comes in as an argument."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.changes.findings import Cause, Decision, Findings, Signed
from squadbus.changes.forge import Change, CheckState, RequiredCheck
from squadbus.changes.policy import Policy
from squadbus.changes.rejections import weigh_rejections
from squadbus.changes.statement import CI, DRIVER

CLOCK_SKEW_SECONDS = 300
CAUSES_PER_ROLE_MAX = 3
PROMOTION_NAME = "the promotion"


class GateClosed(Refused):
    """`code` is the first cause's, and `message` lists them all."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.causes[0].code, "\n".join(cause.message for cause in decision.causes))
        self.decision = decision


def judge_merge(change: Change, policy: Policy, findings: Findings, now: float, *, rerun: bool = False) -> Decision:
    """With `rerun`, a check that the gate has seen fail on this very merge is run again."""
    if not change.commits:
        return Decision(change.head, [already_merged(change)])
    judge = _Judge.of(change, policy, findings, now)
    own = [signed for signed in judge.proposals if signed.commit == change.head and not signed.revoked]
    causes = []
    if not own:
        advice = f"Its author must run `squadbus change propose {change.name.removeprefix('#')}`."
        causes.append(
            Cause("author_unknown", f"No member in good standing has signed {judge.short} as its own. {advice}")
        )
    if change.obstacle:
        causes.append(Cause(*change.obstacle))
    elif change.behind and policy.rules.up_to_date:
        causes.append(
            Cause("behind_base", f"{change.base} has moved on. Merge it into {change.name} and review again.")
        )
    reviews = judge.reviews(policy.rules.roles)
    causes += [*reviews.causes, *judge.checks(), *(() if rerun else judge.failed_runs())]
    proposal = max(own, key=lambda signed: signed.said.signed_at, default=None)
    return replace(
        reviews, causes=causes, to_run=tuple(policy.rules.commands), proposals=judge.proposals, proposal=proposal
    )


def judge_reviews(change: Change, policy: Policy, findings: Findings, now: float) -> Decision:
    """For a caller that knows the author, and runs the checks itself."""
    return _Judge.of(change, policy, findings, now).reviews(policy.rules.roles)


def judge_promotion(tip: str, policy: Policy, findings: Findings, now: float) -> Decision:
    rules = policy.rules
    if not rules.checks and not findings.required_checks and not rules.release_roles:
        advice = "List `checks` or `release_roles` in the policy."
        return Decision(tip, [Cause("no_checks", f"Nothing would verify this tip. {advice}")])
    judge = _Judge(promotion_of(tip), policy, findings, now)
    reviews = judge.reviews(rules.release_roles)
    to_run = tuple(name for name in rules.commands if not judge.has_passed(name))
    return replace(reviews, causes=reviews.causes + judge.checks(), to_run=to_run)


def already_merged(change: Change) -> Cause:
    return Cause("already_merged", f"{change.base} already has all of {change.name}.")


def promotion_of(tip: str) -> Change:
    """Promotion is judged like one long-lived change. No branch can have its name."""
    return Change(PROMOTION_NAME, tip, "", "", (tip,), behind=False)


def _display(approver: str | None, objections: list[Cause]) -> tuple[CheckState, str]:
    if approver:
        return "success", f"Approved by {approver}"
    waiting = objections[0].code in ("missing", "pending", "stale_head")
    return "pending" if waiting else "failure", objections[0].message


def _assign(candidates: Mapping[str, Mapping[str, Signed]]) -> dict[str, Signed]:
    """Fills as many roles as can be, each with a party of its own. `candidates` are by role, then by party."""
    role_of: dict[str, str] = {}

    def place(role: str, tried: set[str]) -> bool:
        for party in candidates[role]:
            if party not in tried:
                tried.add(party)
                if party not in role_of or place(role_of[party], tried):
                    role_of[party] = role
                    return True
        return False

    for role in candidates:
        place(role, set())
    party_of = {role: party for party, role in role_of.items()}
    return {role: candidates[role][party_of[role]] for role in candidates if role in party_of}


def _latest_verdicts(records: Iterable[Signed]) -> list[Signed]:
    """Each signer's newest verdict. In a tie, an approval gives way."""
    ordered = sorted(records, key=lambda signed: (signed.said.signed_at, signed.said.verdict != "approve"))
    return list({signed.said.signer: signed for signed in ordered}.values())


class _Judge(msgspec.Struct, frozen=True):
    change: Change
    policy: Policy
    findings: Findings
    now: float
    proposals: Sequence[Signed] = ()
    authors: Mapping[str, str] = {}  # For each address, what shows that it is one.

    @classmethod
    def of(cls, change: Change, policy: Policy, findings: Findings, now: float) -> "_Judge":
        commits = {change.head, *change.commits}
        proposals = [
            signed
            for signed in findings.signed
            if signed.said.role == DRIVER
            and (signed.commit in commits or signed.filed)
            and signed.statement.repository == policy.rules.repository
        ]
        authors = {author.address: author.how for author in findings.authors}
        authors |= {signed.said.signer: f"proposed {signed.commit[:12]}" for signed in proposals}
        return cls(change, policy, findings, now, proposals, authors)

    @property
    def short(self) -> str:
        return self.change.head[:12]

    def reviews(self, roles: Sequence[str]) -> Decision:
        rules = self.policy.rules
        rejections, overrides = weigh_rejections(self.change, rules, roles, self.findings.signed)
        candidates, objections = {}, {}
        for role in roles:
            approvals, others = self._verdicts(role)
            objections[role] = [self._rejected(signed) for signed in rejections if signed.said.role == role] or others
            if not objections[role]:
                candidates[role] = {rules.party(signed.said.signer): signed for signed in approvals}
        filled = {role: signed.said.signer for role, signed in _assign(candidates).items()}
        for role in candidates.keys() - filled.keys():
            taken = ", ".join(candidates[role])
            message = f"{role}: each role needs its own {rules.independence}, and {taken} fills another."
            objections[role] = [Cause("one_member_two_roles", message)]
        return Decision(
            self.change.head,
            [cause for role in roles for cause in objections[role]],
            filled,
            {role: _display(filled.get(role), objections[role]) for role in roles},
            rejections=tuple(rejections),
            overrides=tuple(overrides),
            authors=frozenset(self.authors),
            reviewers=frozenset(signed.said.signer for signed in self.findings.signed if signed.said.role in roles),
        )

    def checks(self) -> list[Cause]:
        """Those whose results come from others."""
        named = [RequiredCheck(name) for name in self.policy.rules.checks if name not in self.policy.rules.commands]
        causes = (self._check(check) for check in dict.fromkeys([*named, *self.findings.required_checks]))
        return list(dict.fromkeys(cause for cause in causes if cause))

    def has_passed(self, check: str) -> bool:
        """Under this policy, since another may give the check's name to another command."""
        approvals, objections = self._verdicts(CI, check)
        return any(one.said.policy_sha256 == self.policy.digest for one in approvals) and not objections

    def failed_runs(self) -> list[Cause]:
        change = self.change
        runs = [signed for signed in self.findings.signed if signed.said.merges == (change.base_tip, change.head)]
        counted = [signed for signed in runs if not signed.revoked and self._holds(signed)]
        newest = {signed.said.check: signed for signed in sorted(counted, key=lambda signed: signed.said.signed_at)}
        advice = f"`squadbus change check {change.name.removeprefix('#')} --run` shows its output."
        return [
            Cause("check_failed", f"check {name}: failed on {self.short} merged into {change.base}. {advice}")
            for name, signed in newest.items()
            if name in self.policy.rules.commands and signed.said.verdict == "reject"
        ]

    def _rejected(self, signed: Signed) -> Cause:
        said = signed.said
        why = f": {one_line(said.summary[:200]).rstrip('.')}." if said.summary else "."
        advice = "That stands until they approve or lift it, or an operator overrides it."
        return Cause("rejected", f"{said.role}: {said.signer} rejected {signed.commit[:12]}{why} {advice}")

    def _verdicts(self, role: str, check: str | None = None) -> tuple[list[Signed], list[Cause]]:
        """Who approves of the head in this role, or else why it is not filled."""
        label = f"check {check}" if check else role
        records = [
            signed
            for signed in self.findings.signed
            if (signed.said.role, signed.said.check) == (role, check) and signed.said.verdict != "lift"
        ]
        discarded = [cause for signed in records if (cause := self._disqualify(signed, label))]
        approvals, objections = [], []
        for signed in _latest_verdicts(signed for signed in records if not self._disqualify(signed, label)):
            if signed.said.verdict == "reject":
                if check:  # A reviewer's rejection is weighed for the whole change.
                    objections.append(Cause("rejected", label))
            elif signed.said.verdict == "pending":
                objections.append(
                    Cause("pending", f"{label}: {signed.said.signer} has not finished with {self.short}.")
                )
            elif cause := self._discount(signed, label):
                discarded.append(cause)
            else:
                approvals.append(signed)
        if approvals or objections:
            return approvals, objections
        unreadable = [Cause(cause.code, f"{label}: {cause.message}") for cause in self.findings.unreadable]
        missing = Cause("missing", f"{label}: nobody has approved {self.short}.")
        # What was said of this very commit explains more than what was said of its predecessors.
        current = [cause for cause in discarded if cause.code != "stale_head"]
        return [], list(dict.fromkeys(current + unreadable or discarded or [missing]))[-CAUSES_PER_ROLE_MAX:]

    def _check(self, required: RequiredCheck) -> Cause | None:
        states = {
            check.state
            for check in self.findings.checks
            if check.name == required.name and required.app in (None, check.app)
        }
        approvals, objections = self._verdicts(CI, required.name)
        codes = {cause.code for cause in objections}
        if "failure" in states or "rejected" in codes:
            return Cause("check_failed", f"check {required.name}: did not succeed on {self.short}.")
        if "pending" in states or "pending" in codes:
            return Cause("check_pending", f"check {required.name}: still running on {self.short}.")
        if states or (approvals and required.app is None):
            return None
        if objections and objections[0].code != "missing":
            return objections[0]
        source = f" from the GitHub App {required.app}" if required.app else ""
        return Cause("check_absent", f"check {required.name}: no result{source} for {self.short}.")

    def _holds(self, signed: Signed) -> bool:
        rules, said = self.policy.rules, signed.said
        ran_it = said.check in rules.commands and rules.may_merge(said.signer, signed.roles)
        return ran_it or rules.holds(said.signer, signed.roles, said.role)

    def _disqualify(self, signed: Signed, label: str) -> Cause | None:
        """Why this record has no say on the head."""
        statement, said = signed.statement, signed.said
        if statement.repository != self.policy.rules.repository:
            return Cause("wrong_repository", f"{label}: {said.signer} attested {statement.repository}, not this one.")
        if statement.commit != self.change.head:
            return Cause("stale_head", f"{label}: {said.signer} attested {statement.commit[:12]}, not {self.short}.")
        if signed.revoked:
            return Cause("revoked", f"{label}: {said.signer} has been revoked.")
        if not self._holds(signed):
            advice = self.policy.rules.how_to_hold(said.signer, said.role)
            return Cause("role_not_granted", f"{label}: {said.signer} does not hold that role. {advice}")
        return None

    def _discount(self, signed: Signed, label: str) -> Cause | None:
        """Why this approval does not count."""
        said, rules = signed.said, self.policy.rules
        if how := self._own_work(signed):
            other = "another member" if rules.independence == "member" else "another agent, or the person"
            return Cause("self_review", f"{label}: {said.signer} cannot vouch for this, since {how}. It needs {other}.")
        if said.role != CI and said.policy_sha256 != self.policy.digest:  # A test result holds under any policy.
            return Cause("stale_policy", f"{label}: {said.signer} attested under another policy. Attest again.")
        if not -CLOCK_SKEW_SECONDS <= self.now - said.signed_at <= rules.max_age_hours * 3600:
            return Cause("expired", f"{label}: the approval by {said.signer} is too old or post-dated. Attest again.")
        return None

    def _own_work(self, signed: Signed) -> str | None:
        party = self.policy.rules.party
        for author, how in self.authors.items():
            if party(author) == party(signed.said.signer):
                return f"{author} {how}"
        # An account that a proposer uses too says nothing of who wrote what.
        shared = {account for proposal in self.proposals for account in self._accounts(proposal)}
        for account in sorted(self._accounts(signed) - shared):
            if commit := self.change.accounts.get(account):
                return f"its account {account} pushed or wrote {commit[:12]}"
        return None

    def _accounts(self, signed: Signed) -> set[str]:
        listed = self.policy.rules.accounts.get(signed.member, ())
        return {account.lower() for account in (*signed.said.accounts, *listed)}
