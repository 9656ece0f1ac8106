"""What needs a person: the one definition behind `squadbus needs`, notifications and both views. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from squadbus.bus.directory import Member
from squadbus.bus.wire.history import Delivery, Record
from squadbus.bus.wire.mail import ALERT
from squadbus.control.rows import Approval, Handoff, Policy
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import HUB, member_of
from squadbus.presence.model import Presence
from squadbus.views import addresses
from squadbus.views.items import Group

# In the order of the list: first what holds an agent up this moment.
Kind = Literal[
    "permission",
    "approval",
    "sender",
    "question",
    "waiting",
    "stalled",
    "orphaned",
    "blocked",
    "check",
    "untaken",
    "budget",
    "alert",
    "mail",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
DISMISSED = "dismissed"  # the kind of note that a dismissal is
CLEARED = "cleared"  # an alert of this kind ends its sender's earlier alerts about the same thing

_APPROVALS: dict[str, tuple[Kind, str]] = {
    "action": ("approval", "asks for approval"),
    "permission": ("permission", "asks for permission"),
    "sender": ("sender", "asks whether to hear a new sender"),
}
_ALERTS = {
    "run_finished": "has finished a run",
    "budget_spent": "reports a spent budget",
    "over_budget": "reports a spent budget",
    "out_of_quota": "reports a spent quota",
    "api_failing": "reports that a model cannot be reached",
    "at_prompt": "reports an agent at a prompt",
    "stalled": "reports a stalled agent",
    "dead": "reports that an agent has died",
    "last_words": "reports an agent that ended while it owned work",
    "moved_while_paused": "reports an agent that moved while paused",
}
_SAME_TROUBLE_MS = 60_000
_QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"


class Viewer(NamedTuple):
    name: str
    is_operator: bool = False

    @classmethod
    def of(cls, name: str, members: dict[str, Member]) -> "Viewer":
        return cls(name, name in members and "operator" in members[name].roles)

    def answers_for(self, address: str) -> bool:
        """Whether the address is the viewer's own, or one of their agents'."""
        return self.name in (address, member_of(address))


class Need(NamedTuple):
    id: str  # the same on every device and after every restart; trouble that comes back gets a new one
    kind: Kind
    who: str
    headline: str  # who needs what, in names, ids and our own words: safe to send to a third party
    text: str  # a peer's words: the command, the question, the reason
    since: int
    about: str  # the id of the approval, handoff or message, or a name
    path: str  # its address on the web page
    subject: Approval | Handoff | Presence | Record | Group

    @property
    def can_dismiss(self) -> bool:
        """An approval holds its asker up until it is decided, so it cannot be put out of sight."""
        return not isinstance(self.subject, Approval)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "subject"}


class Alert(NamedTuple):
    kind: str
    about: str | None


def in_order(needs: Iterable[Need]) -> list[Need]:
    """An agent that waits or stalls is left out if another item, raised at about that time or since, says why."""
    needs = list(needs)
    raised: dict[str, int] = {}
    for need in sorted(needs, key=lambda need: need.since):
        if isinstance(need.subject, Approval) or need.kind == "question":
            raised[need.who] = need.since
        elif (alert := _alert_of(need)) and alert.about:
            raised[alert.about] = need.since
    shown = (
        need
        for need in needs
        if not (isinstance(need.subject, Presence) and need.since - _SAME_TROUBLE_MS < raised.get(need.who, 0))
    )
    return sorted(shown, key=lambda need: (KINDS.index(need.kind), need.since, _position(need), need.id))


def _position(need: Need) -> int:
    """Several messages can be stored in one millisecond."""
    return need.subject.position if isinstance(need.subject, Record) else 0


def of_approval(approval: Approval, viewer: Viewer) -> Need | None:
    if approval.state != "pending" or not approval.is_decided_by(viewer.name, viewer.is_operator):
        return None
    (kind, asks), id, who = _APPROVALS[approval.kind], approval.id, approval.asker
    return Need(id, kind, who, f"{who} {asks}", approval.deed, approval.asked_at, id, addresses.approval(id), approval)


def of_handoffs(handoffs: Iterable[Handoff], viewer: Viewer) -> Iterator[Need]:
    """A batch that nobody is taking is one item, however many handoffs it has."""
    untaken = defaultdict(list)
    for handoff in handoffs:
        if (need := _of_handoff(handoff, viewer)) and need.kind == "untaken" and handoff.batch:
            untaken[handoff.batch].append(need)
        elif need:
            yield need
    for batch, waiting in untaken.items():
        first, count = min(waiting, key=lambda need: need.since), len(waiting)
        yield first._replace(
            id=_id("untaken", f"batch {batch}", first.since),
            headline=f"Nobody is taking the work of batch {batch}",
            text=first.text + f", and {count - 1:,} more" * (count > 1),
            about=batch,
            path=addresses.batch(batch),
            subject=Group("batch", batch, {"offered": count}),
        )


def _of_handoff(handoff: Handoff, viewer: Viewer) -> Need | None:
    id, who = handoff.id, handoff.last_owner or handoff.offerer
    may_retry = viewer.is_operator or viewer.answers_for(handoff.offerer)
    kind: Kind
    match handoff.state:
        case "unproven" if handoff.checker == viewer.name:
            kind, headline = "check", f"{who} has finished {id} for you to check"
        case "blocked" if may_retry:
            kind, headline = "blocked", f"{id} is blocked"
        case "orphaned" if may_retry:
            kind, headline = "orphaned", f"{id} has lost its owner, {who}"
        case "offered" if handoff.untaken_since and viewer.answers_for(handoff.offerer):
            kind, headline, who = "untaken", f"Nobody is taking {id}", handoff.offerer
        case _:
            return None
    text = "\n".join(filter(None, (handoff.title, handoff.result)))
    since = (kind == "untaken" and handoff.untaken_since) or handoff.changed_at
    return Need(_id(kind, id, since), kind, who, headline, text, since, id, addresses.handoff(id), handoff)


def is_held_up(agent: Presence, viewer: Viewer) -> bool:
    return agent.state in ("waiting", "stalled") and agent.name != viewer.name and viewer.answers_for(agent.name)


def of_agent(agent: Presence, since: int) -> Need:
    kind: Kind = "waiting" if agent.state == "waiting" else "stalled"
    name, doing = agent.name, "waits for you" if kind == "waiting" else "makes no progress"
    path = addresses.agent(name)
    return Need(_id(kind, name, since), kind, name, f"{name} {doing}", agent.activity or "", since, name, path, agent)


def is_spent(policy: Policy, viewer: Viewer) -> bool:
    """A limit of nothing was set to keep a member from working, and is no news."""
    return 0 < (policy.spend or 0) <= policy.spent and (viewer.is_operator or viewer.name == policy.member)


def of_budget(policy: Policy, since: int) -> Need:
    name = policy.member
    text = f"${policy.spent:,.2f} of ${policy.spend:,.2f}. Its agents get no new work until an operator raises that."
    headline, subject = f"{name} has spent its budget", Group("member", name, {})
    return Need(
        _id("budget", name, since), "budget", name, headline, text, since, name, addresses.member(name), subject
    )


def of_mail(mail: Record) -> Need:
    kind: Kind
    if alert := alert_in(mail):
        kind, does = "alert", _ALERTS.get(alert.kind, "has an alert for you")
    elif mail.asking or any(mark in mail.text for mark in _QUESTION_MARKS):
        kind, does = "question", "has a question"
    else:
        kind, does = "mail", "wrote to you"
    who = mail.sender
    return Need(mail.id, kind, who, f"{who} {does}", mail.text, mail.time, mail.id, addresses.mail(mail.id), mail)


def is_settled(need: Need, delivery: Delivery) -> bool:
    """Opening a question or an alert does not answer it."""
    return bool(delivery.answered or (delivery.shown and need.kind == "mail"))


def alert_in(mail: Record) -> Alert | None:
    """Only the hub and a person's own agents can raise one: from anyone else it is ordinary mail."""
    data = mail.data
    if not (isinstance(data, dict) and data.get("schema") == ALERT and isinstance(data.get("kind"), str)):
        return None
    if member_of(mail.sender) not in (HUB, member_of(mail.to or "")):
        return None
    return Alert(data["kind"], about if isinstance(about := data.get("about"), str) else None)


def replaces(newer: Need, older: Need) -> bool:
    new, old = _alert_of(newer), _alert_of(older)
    if new is None or old is None or new.about is None:
        return False
    return (newer.who, new.about) == (older.who, old.about) and new.kind in (old.kind, CLEARED)


def _alert_of(need: Need) -> Alert | None:
    return alert_in(need.subject) if isinstance(need.subject, Record) else None


def _id(kind: Kind, key: str, since: int) -> str:
    return f"{kind}-{fingerprint(f'{key} {since}', 8)}"
