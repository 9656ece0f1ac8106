"""A changed bit in the controller's index is noticed, or changes nothing that is read."""

import random
import sqlite3
from contextlib import closing

import pytest

from squadbus.control.core.state import IndexFailure
from squadbus.control.governance_actions import Approve, RequestApproval, UseApproval
from squadbus.control.handoff_actions import Claim, Complete, Offer
from squadbus.control.rows import Approval, Handoff
from squadbus.control.service.archive import Archive
from squadbus.control.squad_actions import Pause
from tests.control.tabletop import Tabletop


@pytest.fixture
def saved(tmp_path):
    """An index's path, and a function that reads all of it."""
    table = Tabletop("bob/coder", archive=Archive(path := tmp_path / "index"))
    for number in range(60):
        table.do("alice", Offer(f"Pay invoice {number}000", batch="bills"), f"offer-{number}")
        if number % 2:
            grant = table.do("bob/coder", Claim(), f"claim {number}")
            table.do("bob/coder", Complete(grant.id, grant.fence))
    approval = table.do("bob/coder", RequestApproval("Pay")).id
    table.do("alice", Approve(approval))
    table.do("bob/coder", UseApproval(approval, "Pay"))
    table.do("alice", Pause())
    keys = list(table.engine._receipts)
    table.engine.save()
    table.archive.close()

    def read_all():
        with closing(Archive(path)) as archive:
            return (
                archive.position(),
                list(archive.open_rows()),
                [archive.receipt(key) for key in keys],
                [archive.row(Handoff, f"acme-{number}") for number in range(1, 62)],
                archive.handoffs("bills", ["done"], 0, 100),
                archive.row(Approval, approval),
                archive.counts("bills"),
            )

    return path, read_all


def test_no_changed_bit_is_believed(saved):
    path, read_all = saved
    truth, content, dice, noticed = read_all(), path.read_bytes(), random.Random(1), 0
    for place in dice.sample([place for place, byte in enumerate(content) if byte], 400):
        damaged = bytearray(content)
        damaged[place] ^= 1 << dice.randrange(8)
        path.write_bytes(damaged)
        try:
            assert read_all() == truth, f"byte {place}"
        except IndexFailure:
            noticed += 1
            assert not path.exists()
    assert noticed > 300


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM rows WHERE kind = 'pause'",
        "DELETE FROM receipts WHERE n = 7",
        "DELETE FROM handoffs WHERE number = 1",
        "PRAGMA user_version = 1",
    ],
)
def test_what_is_missing_or_of_another_version_is_noticed(saved, damage):
    path, read_all = saved
    with closing(sqlite3.connect(path)) as other, other:
        other.execute(damage)
    with pytest.raises(IndexFailure):
        read_all()
    assert read_all()[0].number == 0
