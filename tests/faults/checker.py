"""Reads the clients' facts for broken promises. It is pure, and imports nothing of the product.

sent        the hub acknowledged message `key` for `detail`
named       message `key` has the id `detail`
declared    `squadbus repair` said that the message with id `key` is lost
received    message `key` was shown; `detail` is "repeat" if it was marked as a possible one
offered     the hub acknowledged handoff `key`, whose title `detail` is its request id too
granted     a claim returned handoff `key` with `fence`
worked      an owner was told, at `began` or later, that its claim held
renewed     the hub accepted a renewal
completed   the hub accepted result `detail`
paused      the hub acknowledged a pause of scope `key`
resuming    its person is about to lift it; `detail` is "missing" if the directory no longer showed it
listed      after the run, handoff `key` exists with title `detail`
finished    after the run, it is done with result `detail`
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

KINDS = ("lost_write", "duplicate", "out_of_order", "two_owners", "stale_fence", "broken_pause")


class Violation(NamedTuple):
    kind: str
    text: str


def check(facts, *, complete=True):
    """Without `complete`, the run is still going, and what has not arrived yet is not called lost."""
    by_kind = defaultdict(list)
    for fact in sorted(facts, key=lambda fact: fact.ended):
        by_kind[fact.kind].append(fact)
    checks = [_duplicates, _order, _ownership, _pauses, *([_losses] if complete else [])]
    return [violation for one in checks for violation in one(by_kind)]


def _losses(facts):
    received = {(fact.by, fact.key) for fact in facts["received"]}
    lost_ids = {fact.key for fact in facts["declared"]}
    declared = {fact.key for fact in facts["named"] if fact.detail in lost_ids}
    for sent in facts["sent"]:
        if (sent.detail, sent.key) not in received and sent.key not in declared:
            yield Violation("lost_write", f"{sent.detail} never got {sent.key}")
    for acknowledged, final in (("offered", "listed"), ("completed", "finished")):
        kept = {(fact.key, fact.detail) for fact in facts[final]}
        for fact in facts[acknowledged]:
            if (fact.key, fact.detail) not in kept:
                yield Violation("lost_write", f"{fact.by} {acknowledged} {fact.key}, and the hub does not say so")


def _duplicates(facts):
    shown = set()
    for fact in facts["received"]:
        if (fact.by, fact.key) in shown and fact.detail != "repeat":
            yield Violation("duplicate", f"{fact.by} was shown {fact.key} again, with no warning")
        shown.add((fact.by, fact.key))
    for title, count in Counter(fact.detail for fact in facts["listed"]).items():
        if count > 1:
            yield Violation("duplicate", f"request {title} made {count} handoffs")
    for handoff, count in Counter(fact.key for fact in facts["completed"]).items():
        if count > 1:
            yield Violation("duplicate", f"{handoff} was completed {count} times")


def _order(facts):
    """Mail that was acknowledged before the same sender began another is first shown before that one."""
    sent, latest_start = {(fact.detail, fact.key): fact for fact in facts["sent"]}, defaultdict(float)
    for fact in facts["received"]:
        if (message := sent.pop((fact.by, fact.key), None)) is not None:
            pair = message.by, fact.by, message.key.startswith("#")  # a channel keeps an order of its own
            if message.ended < latest_start[pair]:
                yield Violation("out_of_order", f"{fact.by} was shown {fact.key} after later mail")
            latest_start[pair] = max(latest_start[pair], message.began)


def _ownership(facts):
    grants = defaultdict(list)
    for grant in facts["granted"]:
        for earlier in grants[grant.key]:
            if earlier.fence == grant.fence or (earlier.ended < grant.began and earlier.fence > grant.fence):
                yield Violation("two_owners", f"{grant.key}'s fence did not rise from {earlier.by} to {grant.by}")
        grants[grant.key].append(grant)
    for kind, violation in (("worked", "two_owners"), ("renewed", "stale_fence"), ("completed", "stale_fence")):
        for fact in facts[kind]:
            for grant in grants[fact.key]:
                # Completing is final, so any higher fence at all shows that this one was stale.
                if grant.fence > fact.fence and (grant.ended < fact.began or kind == "completed"):
                    yield Violation(violation, f"{fact.by} {kind} {fact.key} after it had gone to {grant.by}")


def _pauses(facts):
    """One person pauses one scope at a time, so the pauses do not overlap."""
    pauses = list(zip(facts["paused"], facts["resuming"], strict=False))
    for pause, lift in pauses:
        if lift.detail == "missing":
            yield Violation("broken_pause", f"the pause of {pause.key} vanished before it was lifted")
    starts = [pause.ended for pause, _ in pauses]
    for grant in facts["granted"]:
        if index := bisect_right(starts, grant.began):
            pause, lift = pauses[index - 1]
            if grant.ended < lift.began and pause.key in ("squad", f"agent:{grant.by}", f"batch:{grant.detail}"):
                yield Violation("broken_pause", f"{grant.by} was granted {grant.key} while {pause.key} was paused")
