"""An independent model of the promises. It shares no logic with the rules, and sees only commands and their answers."""

from dataclasses import dataclass

from squadbus.control import handoff_actions as work
from squadbus.control import squad_actions as squad

OPERATOR = "alice"


@dataclass
class Job:
    offerer: str
    batch: str | None
    to: str | None
    lease_ms: int
    lives: int
    state: str = "offered"
    owner: str | None = None
    last_owner: str | None = None
    heir: str | None = None
    fence: int = 0
    good_until: int = 0


def member(address):
    return address.split("/")[0]


class Auditor:
    def __init__(self):
        self.jobs = {}
        self.pauses = set()  # (what, the member that paused it)
        self.highest_fence = 0

    def is_paused(self, agent, batch):
        return any(what in ("squad", agent, member(agent), ("batch", batch)) for what, _ in self.pauses)

    def may_claim(self, agent, id):
        job = self.jobs.get(id)
        if job is None or self.is_paused(agent, job.batch):
            return False
        allowed = {"offered": job.to or agent, "orphaned": job.last_owner, "claimed": job.heir}
        return allowed.get(job.state) == agent

    def on_offer(self, agent, claim):
        """Transfers first."""
        return [
            id
            for state in ("claimed", "offered")
            for id, job in self.jobs.items()
            if job.state == state and claim.batch in (None, job.batch) and self.may_claim(agent, id)
        ]

    def owns(self, agent, action):
        job = self.jobs.get(action.id)
        return job is not None and (job.state, job.owner, job.fence) == ("claimed", agent, action.fence)

    def allows(self, actor, action, locks_up):
        match action:
            case work.Offer():
                return True
            case work.Claim(id=None):
                return locks_up and bool(self.on_offer(actor, action))
            case work.Claim():
                return locks_up and self.may_claim(actor, action.id)
            case work.Transfer():
                return self.owns(actor, action) and action.to != actor
            case work.Renew() | work.Complete() | work.Block() | work.Release():
                return self.owns(actor, action)
            case work.Retry() | work.Cancel():
                job = self.jobs.get(action.id)
                states = {"blocked", "orphaned"} | (
                    {"offered", "claimed"} if isinstance(action, work.Cancel) else set()
                )
                return job is not None and job.state in states and actor in (job.offerer, member(job.offerer), OPERATOR)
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
                self.jobs[result["id"]] = Job(actor, action.batch, action.to, action.lease * 1000, action.attempts)
            case work.Claim():
                self._grant(actor, action, result, now)
            case work.Renew():
                job.good_until = now + job.lease_ms
            case work.Transfer():
                job.heir = action.to
            case work.Complete() | work.Block() | work.Release() | work.Retry() | work.Cancel():
                ends = {work.Complete: "done", work.Block: "blocked", work.Cancel: "cancelled"}
                self._unown(job, ends.get(type(action), "offered"))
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
        job.lives -= 1
        self._unown(job, "offered" if job.lives > 0 else "orphaned")

    def fresh_leases(self, now, jobs=None):
        for job in self.jobs.values() if jobs is None else jobs:
            job.good_until = now + job.lease_ms

    def _grant(self, actor, action, result, now):
        expected = action.id or self.on_offer(actor, action)[0]
        assert result["id"] == expected, f"{action} was given other work: {result['id']}"
        assert self.highest_fence < result["fence"] < 2**53, "the fence did not rise"
        job = self.jobs[expected]
        self._unown(job, "claimed")
        job.owner, job.good_until = actor, now + job.lease_ms
        self.highest_fence = job.fence = result["fence"]

    def _unown(self, job, state):
        job.state, job.last_owner, job.owner, job.heir = state, job.owner or job.last_owner, None, None


def _what(action):
    return action.target or (("batch", action.batch) if action.batch else "squad")
