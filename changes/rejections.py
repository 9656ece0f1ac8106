"""Which rejections still stand. One outlives new commits, a rebase and a new name for the branch."""

from collections.abc import Sequence

from squadbus.changes.findings import Signed
from squadbus.changes.forge import Change
from squadbus.changes.policy import Rules
from squadbus.changes.statement import DRIVER, OPERATOR


def weigh_rejections(
    change: Change, rules: Rules, roles: Sequence[str], records: Sequence[Signed]
) -> tuple[list[Signed], list[str]]:
    """Those that stand, and an account of each that an operator overrode."""
    records = [signed for signed in records if signed.statement.repository == rules.repository]
    age = {commit: index for index, commit in enumerate(dict.fromkeys((change.head, *change.commits)))}
    earlier_heads = {signed.commit for signed in records if signed.filed and signed.said.role == DRIVER}
    answers = [signed for signed in records if signed.said.verdict in ("approve", "lift") and not signed.revoked]

    def same_contents(signed: Signed) -> bool:
        return signed.commit == change.head or not set(signed.said.contents).isdisjoint(change.contents)

    def concerns_change(signed: Signed) -> bool:
        named = signed.said.change == change.name or signed.commit in earlier_heads
        return named or signed.commit in age or same_contents(signed)

    def takes_back(answer: Signed, rejection: Signed) -> bool:
        said, rejected = answer.said, rejection.said
        if said.signer != rejected.signer:
            return False
        if said.verdict == "lift":
            return rejection.as_rejection in said.lifts
        if said.role != rejected.role or said.signed_at <= rejected.signed_at:
            return False
        if answer.commit == rejection.commit or same_contents(answer):
            return True
        if same_contents(rejection):  # Its signer approved a mended version, and this is the unmended one again.
            return False
        if answer.commit in age and rejection.commit in age:
            return age[answer.commit] < age[rejection.commit]
        return answer.commit in age or (said.change is not None and said.change == rejected.change)

    def overrides(answer: Signed, rejection: Signed) -> bool:
        in_person = answer.said.signer == answer.member and OPERATOR in answer.roles
        return in_person and answer.said.change == change.name and rejection.as_rejection in answer.said.lifts

    standing, overridden = [], []
    rejections = {signed.as_rejection: signed for signed in records if signed.said.verdict == "reject"}
    for rejection in sorted(rejections.values(), key=lambda signed: signed.said.signed_at):
        said = rejection.said
        # Replacing a key voids what it approved, but must not open the gate.
        counts = said.role in roles and rules.holds(said.signer, rejection.roles, said.role)
        if not counts or not concerns_change(rejection) or any(takes_back(answer, rejection) for answer in answers):
            continue
        override = next((answer for answer in answers if overrides(answer, rejection)), None)
        if override is None:
            standing.append(rejection)
        elif override.filed:  # Otherwise it was for an earlier change of the same name.
            overridden.append(f"{said.signer} ({said.role}), by {override.said.signer}: {override.said.summary[:200]}")
    return standing, overridden
