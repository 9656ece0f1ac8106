"""The real rules and archive on a table top: no network, and a clock that the test moves."""

import itertools

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.rpc.calls import LIFETIME_MS, SCHEMA, Call, result_type
from squadbus.bus.rpc.server import Request
from squadbus.bus.wire.frames import Item, session_tag
from squadbus.control.core.engine import Engine
from squadbus.control.core.transaction import command
from squadbus.control.inputs import Admit, Found
from squadbus.control.ledger import RULES_VERSION, LedgerRecord
from squadbus.control.service.archive import Archive
from squadbus.control.squad_actions import Invite, Register
from squadbus.identity.certificates import Credential, certificate
from squadbus.identity.invites import DeviceKeys, JoinRequest
from squadbus.identity.keys import SecretKey

ROOT = SecretKey(b"r" * 32)
KEY = SecretKey(b"k" * 32)
HUB = Credential.of(KEY, certificate(ROOT, "hub", "acme", KEY.public), ROOT.public)


def device_keys(name):
    return DeviceKeys(*(KEY.derive(f"{name} {use}").public for use in ("device", "person", "login")))


def credential(address, member_id):
    member, _, agent = address.partition("/")
    key = KEY.derive(address)
    if not agent:
        return Credential.of(key, HUB.certify("person", f"{member}.{member_id}", key.public), ROOT.public)
    device = Credential.of(KEY, HUB.certify("device", f"{member}.{member_id}", KEY.public), ROOT.public)
    return Credential.of(key, device.certify("agent", agent, key.public), ROOT.public)


class Tabletop:
    """`alice` is the operator, and `bob` a plain member."""

    def __init__(self, *agents, archive=None):
        self.now = 1_800_000_000_000
        self.locks_up = True
        self.ledger = []
        self.rules = RULES_VERSION
        self.archive = archive or Archive()
        self.engine = Engine("acme", self.archive)
        self._numbers = itertools.count(1)
        self._signers = {}
        self._events = []
        self.give(Found("alice", device_keys("alice")))
        self.admit("bob")
        for agent in agents:
            self.do(agent, Register())

    def admit(self, name):
        self._signers = {address: one for address, one in self._signers.items() if one.member != name}
        secret = KEY.derive(f"invite {next(self._numbers)}")
        self.do("alice", Invite(name, secret.public))
        return self.give(Admit(JoinRequest.signed(secret, device_keys(name))))

    def request(self, address, action, request_id=None, mode="now", numbered=False):
        """With `numbered`, its id is one that the SDK would make."""
        if address not in self._signers:
            member = self.engine.state.members[address.partition("/")[0]]
            self._signers[address] = credential(address, member.id).signer
        n = next(self._numbers)
        if numbered:
            request_id = f"{session_tag(self._signers[address].key_ids[-1], 'session')}-{n}"
        call = Call(SCHEMA, request_id or f"r{n}", self.now + LIFETIME_MS, Raw(msgspec.json.encode(action)), mode)
        return Request(self._signers[address], "session", Item(n, call), action, b"%d" % n, 0)

    def begin(self):
        round = self.engine.begin(self.now, self.locks_up)
        round.rules = self.rules
        return round

    def commit(self, round):
        self.engine.serve_waiting(round)
        self.engine.wake(round, lambda address: True)
        if round.entries:
            record = self.engine.record(round)
            self._events += [event for entry in round.entries for event in entry.events]
            self.ledger.append(msgspec.json.encode(record))
            self.engine.commit(record, self.ledger[-1], len(self.ledger))
        return round.replies

    def take_events(self):
        """Those since it was last called."""
        events, self._events = self._events, []
        return events

    def submit(self, *requests):
        round = self.begin()
        for request in requests:
            self.engine.submit(round, request)
        return self.commit(round)

    def give(self, action):
        round = self.begin()
        receipt = self.engine.give(round, action)
        self.commit(round)
        return _result(action, receipt)

    def do(self, address, action, request_id=None):
        request = self.request(address, action, request_id)
        if type(action) not in command:
            return self.engine.ask(request, self.now)
        return _result(action, next(reply for asked, reply in self.submit(request) if asked is request))

    def refusal(self, address, action, request_id=None):
        """The refusal's code; None if it succeeded."""
        try:
            self.do(address, action, request_id)
        except Refused as refusal:
            return refusal.code
        return None

    def restart(self, lose_archive=False):
        if lose_archive:
            self.archive = Archive()
        self.engine = Engine("acme", self.archive)
        for sequence in range(self.engine.position.sequence + 1, len(self.ledger) + 1):
            wire = self.ledger[sequence - 1]
            self.engine.replay(msgspec.json.decode(wire, type=LedgerRecord), wire, sequence)


def _result(action, answer):
    if answer.code is not None:
        raise Refused(answer.code, answer.message)
    return msgspec.json.decode(answer.result, type=result_type(type(action)))
