"""An independent model of the promises. It shares no logic with the rules, and sees only commands and their answers."""

from dataclasses import dataclass, field

from squadbus.control import governance_actions as governed
from squadbus.control import handoff_actions as work
from squadbus.control import squad_actions as squad

OPERATOR = "alice"
NOBODY = "nobody/at-all"  # stands for anyone of a member that was revoked
UNCLAIMED = {"offered", "blocked", "orphaned"}


@dataclass
class Job:
    offerer: str
    batch: str | None
    to: str | None
    lease_ms: int
    lives: int
    checker: str | None
    state: str = "offered"
    owner: str | None = None
    last_owner: str | None = None
    heir: str | None = None
    sent_back_to: str | None = None
    fence: int = 0
    good_until: int = 0
    writers: set = field(default_factory=set)  # members
    locks: set = field(default_factory=set)  # the resources that were reserved for it


def member(address):
    return address.split("/")[0]


class Auditor:
    def __init__(self):
        self.jobs = {}
        self.pauses = set()  # (what, the member that paused it)
        self.asking = set()  # (agent, batch)
        self.highest_fence = self.revocations = 0

    def is_paused(self, agent, batch):
        return any(what in ("squad", agent, member(agent), ("batch", batch)) for what, _ in self.pauses)

    def may_claim(self, agent, id, only_from=None):
        job = self.jobs.get(id)
        if job is None or self.is_paused(agent, job.batch) or agent == job.checker:
            return False
        allowed = {"offered": job.sent_back_to or job.to or agent, "orphaned": job.last_owner, "claimed": job.heir}
        return allowed.get(job.state) == agent and (only_from is None or job.writers <= set(only_from))

    def on_offer(self, agent, claim):
        """Transfers first, then work that was sent back, then by age."""
        ids = [
            id
            for id, job in self.jobs.items()
            if job.state != "orphaned"
            and claim.batch in (None, job.batch)
            and self.may_claim(agent, id, claim.only_from)
        ]
        return sorted(ids, key=lambda id: (self.jobs[id].state != "claimed", not self.jobs[id].sent_back_to))

    def owns(self, agent, action):
        job = self.jobs.get(action.id)
        return job is not None and (job.state, job.owner, job.fence) == ("claimed", agent, action.fence)

    def allows(self, actor, action, locks_up):
        job = self.jobs.get(getattr(action, "id", None))
        is_offerer = job is not None and actor in (job.offerer, member(job.offerer), OPERATOR)
        match action:
            case work.Offer():
                return action.checker is None or action.checker != action.to
            case work.AskForWork():
                return True
            case work.Claim(id=None):
                return locks_up and bool(self.on_offer(actor, action))
            case work.Claim():
                return locks_up and self.may_claim(actor, action.id, action.only_from)
            case work.Transfer():
                return self.owns(actor, action) and action.to not in (actor, job.checker)
            case work.Renew() | work.Complete() | work.Block() | work.Release() | work.Adopt() | work.Progress():
                return self.owns(actor, action)
            case work.Retry():
                return is_offerer and job.state in ("blocked", "orphaned") and job.to != NOBODY
            case work.Amend():
                return is_offerer and job.state in UNCLAIMED and action.to != job.checker
            case work.Cancel():
                return is_offerer and job.state not in ("done", "cancelled")
            case governed.Check():
                return job is not None and (job.state, job.checker) == ("unproven", actor)
            case governed.Reserve():
                job = self.jobs.get(action.handoff)
                return job is not None and job.owner == actor and not self.is_paused(actor, None)
            case squad.Pause():
                return actor == OPERATOR or member(action.target or "") == member(actor)
            case squad.Resume():
                pausers = {by for what, by in self.pauses if what == _what(action)}
                nothing_to_lift = not pausers and member(action.target or "") == actor
                return actor == OPERATOR or actor in pausers or nothing_to_lift
        raise AssertionError(action)

    def witness(self, actor, action, result, now, locks_up):
        """`result` is None for a refusal."""
        assert (result is not None) == self.allows(actor, action, locks_up), f"{actor}: {action} gave {result}"
        if result is None:
            return
        job = self.jobs.get(getattr(action, "id", None))
        match action:
            case work.Offer():
                assert result["id"] not in self.jobs, "an id was used twice"
                terms = action.batch, action.to, action.lease * 1000, action.attempts, action.checker
                self.jobs[result["id"]] = Job(actor, *terms, writers={member(actor)})
            case work.AskForWork():
                self.asking.add((actor, action.batch))
            case work.Claim():
                expected = action.id or self.on_offer(actor, action)[0]
                assert result["id"] == expected, f"{action} was given other work: {result['id']}"
                self._unown(self.jobs[expected], "claimed")
                self._grant(actor, result, now)
            case work.Adopt():
                self._grant(actor, result, now)
            case work.Renew():
                job.good_until = now + job.lease_ms
            case work.Transfer():
                job.heir = action.to
            case work.Complete():
                self._unown(job, "unproven" if job.checker else "done")
            case work.Block():
                self._unown(job, "blocked")
                job.sent_back_to = actor if action.resume else None
            case work.Release() | work.Cancel():
                self._unown(job, "offered" if isinstance(action, work.Release) else "cancelled")
            case work.Retry():
                job.state = "offered"
            case work.Amend():
                job.to, job.sent_back_to = action.to, None
                job.writers.add(member(actor))
            case governed.Check(changes=True):
                job.state, job.sent_back_to = "offered", None if job.last_owner == NOBODY else job.last_owner
                job.writers.add(member(actor))
            case governed.Check():
                job.state = "done" if action.accept else "blocked"
            case governed.Reserve():
                self.jobs[action.handoff].locks.update(action.resources)
            case squad.Pause():
                self.pauses.add((_what(action), member(actor)))
            case squad.Resume():
                lifted = {(what, by) for what, by in self.pauses if what == _what(action) and actor in (by, OPERATOR)}
                paused = [job for job in self.jobs.values() if job.owner and self.is_paused(job.owner, job.batch)]
                self.pauses -= lifted
                self.fresh_leases(now, [job for job in paused if not self.is_paused(job.owner, job.batch)])

    def witness_lapse(self, id, now, locks_up):
        job = self.jobs[id]
        assert job.state == "claimed" and now >= job.good_until, f"{id} lapsed while its lease was good"
        assert locks_up and not self.is_paused(job.owner, job.batch), f"{id} lapsed in a pause or an outage"
        self._orphan(job)

    def witness_wakes(self, woken):
        """Each is an agent and a handoff."""
        assert len(woken) == len({agent for agent, _ in woken}) == len({id for _, id in woken}), "not one for each"
        for agent, id in woken:
            assert self.asking & {(agent, None), (agent, self.jobs[id].batch)}, f"{agent} did not ask for work"
            assert self.may_claim(agent, id), f"{agent} was woken for {id}, which it cannot claim"
            assert agent not in [job.owner for job in self.jobs.values()], f"{agent} was woken while it worked"

    def witness_revocation(self, name):
        self.revocations += 1
        self.pauses = {(what, f"{NOBODY} {self.revocations}" if by == name else by) for what, by in self.pauses}
        self.asking = {(agent, batch) for agent, batch in self.asking if member(agent) != name}
        for job in self.jobs.values():
            if member(job.owner or "") == name:
                self._orphan(job)
            if name in job.writers:
                job.writers = job.writers - {name} | {NOBODY}
            was_for_him = member(job.to or "") == name
            for role in ("offerer", "checker", "to", "last_owner", "heir", "sent_back_to"):
                if member(getattr(job, role) or "") == name:
                    setattr(job, role, None if role in ("heir", "sent_back_to") else NOBODY)
            if job.state == "offered" and was_for_him and not job.sent_back_to:
                job.state = "blocked"

    def fresh_leases(self, now, jobs=None):
        for job in self.jobs.values() if jobs is None else jobs:
            job.good_until = now + job.lease_ms

    def _grant(self, actor, result, now):
        assert self.highest_fence < result["fence"] < 2**53, "the fence did not rise"
        job = self.jobs[result["id"]]
        job.owner, job.good_until = actor, now + job.lease_ms
        self.highest_fence = job.fence = result["fence"]

    def _orphan(self, job):
        job.lives -= 1
        self._unown(job, "offered" if job.lives > 0 else "orphaned")

    def _unown(self, job, state):
        job.state, job.last_owner, job.owner, job.heir = state, job.owner or job.last_owner, None, None
        job.sent_back_to, job.locks = None, set()


def _what(action):
    return action.target or (("batch", action.batch) if action.batch else "squad")
