"""Records that earlier rules wrote still replay, and are still checked."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.redaction import open_stand_in
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import LINE, Kept
from squadbus.bus.wire.frames import Trust
from squadbus.control import upgrades
from squadbus.control.audit.ledger_check import Audit
from squadbus.control.core.transaction import command, outside_input
from squadbus.control.handoff_actions import Claim, Complete, Offer, Show
from squadbus.control.ledger import RECORD_FRAME, RULES_VERSION, Entry
from squadbus.control.rows import TABLES
from squadbus.control.service.archive import Archive
from tests.control.tabletop import Tabletop
from tests.upgrade.frozen import FACTS, RELEASE


def test_every_released_field_is_still_there_or_listed_as_moved():
    released = json.loads(Path(__file__).with_name("released_fields.json").read_text())
    commands = {model.__struct_config__.tag: model for model in (*command, *outside_input)}
    for models, names in ((TABLES, released["rows"]), (commands, released["commands"])):
        for name, fields in names.items():
            assert set(upgrades.renamed(name, dict.fromkeys(fields.split()))) <= set(models[name].__struct_fields__)


def test_records_replay_after_fields_are_renamed_and_removed(monkeypatch):
    table = Tabletop("bob/coder")
    id = table.do("alice", Offer("Work")).id
    table.do("bob/coder", Complete(id, table.do("bob/coder", Claim()).fence, evidence=(f"commit:{'a' * 40}",)))
    expected = table.do("alice", Show(id))
    as_then = {b'"title":': b'"colour":"red","headline":', b'"digest":"aaaa': b'"hash":"aaaa'}
    for new, old in as_then.items():
        table.ledger = [wire.replace(new, old) for wire in table.ledger]
    monkeypatch.setattr("squadbus.control.core.engine.check_follows", lambda *_: None)
    with pytest.raises(msgspec.ValidationError):
        table.restart(lose_archive=True)
    monkeypatch.setitem(upgrades.MOVED, "handoff", {"headline": "title", "colour": None, "proof.hash": "digest"})
    table.restart(lose_archive=True)
    assert table.do("alice", Show(id)) == expected


def test_a_ledger_that_is_too_new_says_so():
    table = Tabletop()
    table.ledger[-1] = table.ledger[-1].replace(b'"rules":%d' % RULES_VERSION, b'"rules":99')
    with pytest.raises(Refused, match=r"Upgrade squadbus here.*\[ledger_too_new]"):
        table.restart(lose_archive=True)


def audit_the_release(old=b"", new=b""):
    """As if its hub had written `new` for `old` in its decisions."""
    trust = Trust(FACTS["root"])
    audit = Audit("acme", trust, Archive())
    for line in map(LINE.decode, (RELEASE / "acme.jsonl").read_bytes().splitlines()):
        if isinstance(line, Kept) and line.stream == subjects.LEDGER:
            wire = bytes(line.frame)
            wire = bytes(open_stand_in(trust, wire, line.stream, line.sequence).frame) if line.redacted else wire
            record = trust.open(wire, line.subject, RECORD_FRAME, line.redacted)[0].items[0].body
            entries = msgspec.json.decode(msgspec.json.encode(record.entries).replace(old, new), type=list[Entry])
            audit.check(replace(record, entries=entries), wire, line.sequence)
    return audit


def test_the_releases_decisions_are_made_again():
    audit = audit_the_release()
    assert audit.decisions > 50 and audit.taken_on_trust <= 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"owner":"bob/coder"', b'"owner":"alice/planner"'),
        (b'"state":"blocked"', b'"state":"done"'),
        (b'"fields":{"state":"claimed"', b'"fields":{"priority":9,"state":"claimed"'),
        (b'"receipt":{"digest"', b'"receipt":{"code":"paused","digest"'),
    ],
)
def test_a_wrong_decision_in_a_released_record_is_caught(old, new):
    with pytest.raises(Refused, match=r"\[wrong_decision]"):
        audit_the_release(old, new)
