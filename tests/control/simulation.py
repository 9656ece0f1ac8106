"""Drives the real rules through random races, duplicates, expiries, restarts and Redis wipes.

An independent auditor checks every decision. A run is a function of its seed:
    python -m tests.control.simulation SEED [STEPS]
"""

import hashlib
import random
import sys
from collections import Counter

import msgspec

from squadbus.control import governance_actions as governed
from squadbus.control import handoff_actions as work
from squadbus.control import squad_actions as squad
from squadbus.control.core.engine import receipt_key
from squadbus.control.rows import Handoff, PauseRow, Reservation
from squadbus.control.service.leases import Leases
from tests.control.auditor import NOBODY, Auditor
from tests.control.tabletop import Tabletop

AGENTS = ["alice/a", "alice/b", "bob/c", "bob/d"]
PEOPLE = ["alice", "bob"]
BATCHES = [None, "red", "blue"]
VERDICTS = [(True,), (False,), (False, "Add a test", True)]


class SimulatedLocks:
    """Redis's part: it times the leases that it is given, and lets none lapse whose scope is flagged as paused."""

    def __init__(self, table):
        self.table, self.deadlines, self.lapsed, self.paused = table, {}, [], set()

    def hold(self, lease):
        self.deadlines[lease] = self.table.now + lease.milliseconds

    def drop(self, lease):
        self.deadlines.pop(lease, None)

    def flag(self, scope, paused):
        (self.paused.add if paused else self.paused.discard)(scope)

    def tick(self):
        for lease in [lease for lease, deadline in self.deadlines.items() if deadline <= self.table.now]:
            if self.paused.isdisjoint(lease.scopes):
                self.lapsed.append(lease)
                self.drop(lease)
            else:
                self.hold(lease)


class Simulation:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.table, self.auditor = Tabletop(*AGENTS), Auditor()
        self.sent = []  # (actor, action, request id)
        self.first = {}  # receipt key -> (the command that was decided, its receipt)
        self.grants = []
        self.seen = Counter()
        self._rebuild_locks()

    def run(self, steps):
        """Returns a digest of the ledger."""
        for _ in range(steps):
            self.table.now += self.random.choice([0, 1, 50, 400, 1500])
            self._maybe_fault()
            self._round()
            self._compare()
        return hashlib.sha256(b"".join(self.table.ledger)).hexdigest()

    def _maybe_fault(self):
        fault = self.random.choices(
            [None, "restart", "rebuild", "wipe", "outage", "save", "new bob"], [80, 3, 1, 3, 2, 10, 1]
        )[0]
        self.seen[fault] += 1
        if fault in ("restart", "rebuild"):
            self._restart(lose_archive=fault == "rebuild")
        elif fault == "new bob":
            self._replace_bob()
        elif fault == "outage":
            self.table.locks_up = False
        elif fault == "save":
            self.table.engine.save()
        elif fault == "wipe" or (not self.table.locks_up and self.random.random() < 0.4):
            self.table.locks_up = True
            self.table.engine.waiting.try_all_again()
            self._rebuild_locks()

    def _restart(self, lose_archive=False):
        self.table.restart(lose_archive)
        self._rebuild_locks()

    def _rebuild_locks(self):
        self.locks = SimulatedLocks(self.table)
        self.leases = Leases(self.table.engine.state, self.locks)
        self.leases.refill()
        self.auditor.fresh_leases(self.table.now)

    def _round(self):
        table = self.table
        round = table.begin()
        if table.locks_up:
            self.locks.tick()
        for lapse in self.leases.take_lapses():
            table.engine.give(round, lapse)
        for _ in range(self.random.randint(1, 6)):
            table.engine.submit(round, self._request())
        if self.random.random() < 0.02:
            self.seen["record lost"] += 1
            self._restart()
            return
        replies = table.commit(round)
        self._follow_events()
        inputs = [(msgspec.json.decode(entry.input), entry) for entry in round.entries if entry.key is None]
        for given, entry in inputs:
            if given["action"] == "lapse":
                self._audit_lapse(given["id"], entry)
        recorded = {entry.key for entry in round.entries} - {None}
        for request, reply in replies:
            if not reply.replayed and reply.code != "request_id_reused":
                assert bool(reply.record) == (receipt_key(request) in recorded), "a receipt names no record"
                assert reply.record or not request.item.body.request.removeprefix("id").isdigit(), (
                    "a receipt was not kept"
                )
                recorded.discard(receipt_key(request))
                self._audit(request, reply)
            self._audit_reply(request, reply)
        assert not recorded, "a command was decided without a reply"
        for given, entry in inputs:
            if given["action"] == "wake":
                self.seen["wake"] += 1
                self.auditor.witness_wakes([(event.tell[0], event.fields["woken_for"]) for event in entry.events])

    def _follow_events(self):
        for event in self.table.take_events():
            self.leases.follow(event)

    def _replace_bob(self):
        """A new member takes his name."""
        self._restart()  # his waiting claims end with his connections
        self.table.do("alice", squad.Revoke("bob"))
        self.auditor.witness_revocation("bob")
        self.table.now += 1
        self.table.admit("bob")
        for agent in AGENTS[2:]:
            self.table.do(agent, squad.Register())
        self._follow_events()

    def _audit_lapse(self, id, entry):
        self.seen["lapse"] += 1
        self.auditor.witness_lapse(id, self.table.now, self.table.locks_up)
        assert entry.events[0].kind == "orphaned"
        assert self.auditor.jobs[id].offerer in (*entry.events[0].tell, NOBODY), "the offerer was not told"

    def _audit(self, request, reply):
        assert receipt_key(request) not in self.first, "a command was decided twice"
        actor, action = request.signer.address, request.action
        self.first[receipt_key(request)] = action, reply
        self.seen[reply.code or type(action).__name__] += 1
        result = None if reply.code else msgspec.json.decode(reply.result) or {}
        self.auditor.witness(actor, action, result, self.table.now, self.table.locks_up)
        if result and isinstance(action, work.Claim | work.Adopt):
            self.grants.append((actor, result["id"], result["fence"]))
        if result and isinstance(action, work.Renew):
            for lease in [lease for lease in self.locks.deadlines if lease[:2] == (action.id, action.fence)]:
                self.locks.hold(lease)

    def _audit_reply(self, request, reply):
        action, receipt = self.first.get(receipt_key(request), (None, None))
        if action == request.action and reply.code != "request_id_reused":
            assert (reply.code, bytes(reply.result)) == (receipt.code, bytes(receipt.result)), (
                "a repeat got another receipt"
            )
            self.seen["repeat"] += reply.replayed
        else:
            commands = {msgspec.json.encode(sent) for _, sent, id in self.sent if id == request.item.body.request}
            assert reply.code == "request_id_reused" and len(commands) > 1
            self.seen[reply.code] += 1

    def _compare(self):
        state = self.table.engine.state
        for id, job in self.auditor.jobs.items():
            handoff = state.get(Handoff, id)
            assert (handoff.state, handoff.owner) == (job.state, job.owner), f"{id}: {handoff} is not {job}"
        assert set(state.open(Handoff)) <= set(self.auditor.jobs)
        assert len(state.open(PauseRow)) == len(self.auditor.pauses), "a pause was lost or made up"
        reserved = {name for row in state.open(Reservation).values() for name in row.resources}
        assert reserved == {name for job in self.auditor.jobs.values() for name in job.locks}, (
            "a lock outlived its task"
        )

    def _request(self):
        chance = self.random.random()
        if chance > 0.7:
            return self.table.request(*self._command(), numbered=True)
        if self.sent and chance < 0.15:
            actor, action, request_id = self.random.choice(self.sent[-30:])
            action = action if chance < 0.12 else work.Offer("Another")
        else:
            actor, action, request_id = *self._command(), f"id{len(self.sent)}"
        self.sent.append((actor, action, request_id))
        waits = isinstance(action, work.Claim) and self.random.random() < 0.2
        return self.table.request(actor, action, request_id, "wait" if waits else "now")

    def _command(self):
        pick = self.random.choice
        agent, anyone, batch = pick(AGENTS), pick(AGENTS + PEOPLE * 3), pick(BATCHES)
        id = pick([*list(self.auditor.jobs)[-8:], "acme-999999"])
        owner, owned, fence = pick(self.grants[-6:]) if self.grants else (agent, id, 1)
        owner = agent if self.random.random() < 0.1 else owner
        scope = pick([{}, {"batch": pick(BATCHES[1:])}, {"target": agent}, {"target": pick(PEOPLE)}])
        to, lease, attempts = pick([None, None, pick(AGENTS)]), pick([1.0, 3.0]), pick([1, 1, 2])
        checker, only_from, verdict = (
            pick([None, "alice/b", "bob/d"]),
            pick([None] * 3 + [("alice",), ("bob",)]),
            pick(VERDICTS),
        )
        choices = [
            (14, agent, work.Offer("Work", to=to, batch=batch, lease=lease, attempts=attempts, checker=checker)),
            (14, agent, work.Claim(id, only_from=only_from)),
            (2, agent, work.AskForWork(batch)),
            (3, anyone, work.Amend(id, text="Otherwise", to=agent)),
            (8, checker or agent, governed.Check(owned, *verdict)),
            (2, owner, work.Adopt(owned, fence)),
            (1, owner, work.Progress(owned, fence, "Half way")),
            (3, owner, governed.Reserve(resources=(f"db{self.random.getrandbits(40)}",), handoff=owned)),
            (4, agent, work.Claim(owned)),
            (12, agent, work.Claim(batch=batch, only_from=only_from)),
            (8, owner, work.Renew(owned, fence)),
            (8, owner, work.Complete(owned, fence)),
            (3, owner, work.Block(owned, fence, "Stuck", resume=pick([False, True]))),
            (3, owner, work.Release(owned, fence)),
            (5, owner, work.Transfer(owned, fence, agent)),
            (5, anyone, work.Retry(pick([id, owned]))),
            (2, anyone, work.Cancel(id)),
            (2, anyone, squad.Pause(**scope)),
            (16, anyone, squad.Resume(**scope)),
        ]
        return self.random.choices(choices, [weight for weight, *_ in choices])[0][1:]


if __name__ == "__main__":
    simulation = Simulation(int(sys.argv[1]))
    print(simulation.run(int(sys.argv[2]) if sys.argv[2:] else 300), dict(simulation.seen))
