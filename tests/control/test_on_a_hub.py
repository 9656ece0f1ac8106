"""What takes a real hub to show: an outage, a damaged index, a clock that is set, checkpoints and Redis."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing
from datetime import date, timedelta

import pytest

from squadbus import Refused, Unreachable
from squadbus.base.clock import boot_id
from squadbus.bus.wire.frames import now_ms
from squadbus.control.audit.past import fold, state_at
from squadbus.control.checkpoints import GetCheckpoint
from squadbus.control.service.archive import Archive
from squadbus.control.service.locks import Lease, Locks
from tests.squad import SQUADBUS, eventually, receive

MONTH = 30 * 86_400_000


async def test_a_wait_for_approval_outlasts_an_outage(own_squad):
    command = [SQUADBUS, "approval", "request", "Deploy", "--wait", "300", "--as", "coder"]
    with subprocess.Popen(command, env=own_squad.alice.env, stdout=subprocess.PIPE, text=True) as asking:
        try:
            async with own_squad.alice.connect() as alice, own_squad.alice.connect("hasty", patience=1) as hasty:
                [approval] = await eventually(alice.approvals)
                deciding = asyncio.create_task(hasty.decision(approval.id))
                await asyncio.to_thread(own_squad.down)
                with pytest.raises(Unreachable, match="outcome is unknown"):
                    await hasty.status()
                await asyncio.to_thread(own_squad.up)
                await alice.approve(approval.id)
                assert (await deciding).granted
            assert "is approved" in asking.communicate(timeout=60)[0]
        finally:
            asking.kill()


async def test_a_damaged_index_is_rebuilt_and_never_acted_on(own_squad):
    own_squad.alice.json("handoff", "offer", "Pay invoice 1000")
    own_squad.alice.json("handoff", "list")
    own_squad.down()
    Archive(path := own_squad.folder.indexes / "control.sqlite").close()
    with closing(sqlite3.connect(path)) as db, db:
        [value] = db.execute("SELECT value FROM handoffs").fetchone()
        db.execute("UPDATE handoffs SET value = ?", (value[:20] + bytes([value[20] ^ 8]) + value[21:],))
    own_squad.up()
    assert own_squad.alice.json("handoff", "claim", "--as", "payer")[0]["title"] == "Pay invoice 1000"


@pytest.fixture
def wrong_clock(tmp_path, monkeypatch):
    """Sets the wall clock of the hub's Python processes, as often as the test likes."""
    (site := tmp_path / "site").mkdir()
    (offset := site / "offset").write_text("0")
    (site / "sitecustomize.py").write_text(
        "import pathlib, sys, time\n"
        "if 'controller' in sys.orig_argv:\n"
        f"    offset = pathlib.Path({str(offset)!r})\n"
        "    time.time_ns = lambda real=time.time_ns: real() + int(offset.read_text()) * 10**6\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))

    def set_to(milliseconds):
        (site / "next").write_text(str(milliseconds))
        (site / "next").rename(offset)

    return set_to


@pytest.mark.parametrize("while_down", [False, True])
async def test_durations_run_on_after_the_clock_was_a_month_fast(wrong_clock, own_squad, while_down):
    async with own_squad.alice.connect() as alice, own_squad.alice.connect("coder") as coder:
        lasting = await coder.request_approval("Asked before", seconds=600)
        await receive(alice)
        for offset, words in ((MONTH, "forward by 30 days"), (0, "back by 30 days")):
            if while_down:
                await alice.approvals()  # which saves the index
                await asyncio.to_thread(own_squad.down)
            wrong_clock(offset)
            if while_down:
                await asyncio.to_thread(own_squad.up)
            if while_down and offset and not boot_id():
                continue  # a month's downtime would look the same
            assert words in (await receive(alice))[0].text
            assert not boot_id() or lasting.id in [one.id for one in await alice.approvals()]
        short = await coder.request_approval("Drop a table", seconds=0.5)
        assert (await coder.decision(short.id, 60)).state == "expired"
        with pytest.raises(Refused, match=r"\[approval_expired]"):
            await alice.approve(short.id)
        await alice.offer("Soon", deadline=date.today() + timedelta(days=3))
        assert (await alice.health()).clock_jumped_by < 0 and (await alice.verify()).ok


async def test_a_past_moment_is_read_from_a_checkpoint_and_is_the_same_as_from_the_beginning(own_squad):
    bob = await own_squad.member("bob")
    async with own_squad.alice.connect("lead") as lead, bob.connect("coder") as coder:
        await coder.request_approval("A private command", kind="permission")
        await lead.offer("Early", batch="b")
        await (await coder.claim(batch="b")).complete()
        for _ in range(3):
            await lead.offer("Large", "x" * 300_000, batch="b")
        checkpoint = await eventually(lambda: lead.do(GetCheckpoint(now_ms())))
        assert "approval" not in [row.table for row in checkpoint.rows]
        await (await coder.claim(batch="b")).complete()
        await coder.claim(batch="b")
        at = (await coder.history(kind="ledger", limit=1))[0].time
        for batch in (None, "b"):
            past = await state_at(coder, "acme", at, batch, None)
            assert past == await fold("acme", coder.replay(kind="ledger", until=at), at, coder.name, batch)
            assert past.status == await coder.status(batch)


async def test_redis_lets_no_paused_lease_lapse(squad, monkeypatch):
    monkeypatch.chdir(squad.folder.path)  # where its socket is
    locks, lapsed = Locks(squad.folder.redis_url, "another-squad"), set()
    paused, free = Lease("a-1", 1, 1, ("squad", "batch:red")), Lease("a-2", 2, 50, ("squad", "batch:blue"))

    def refill():
        locks.flag("batch:red", paused=True)
        for lease in {paused, free} - lapsed:
            locks.hold(lease)

    async def has_lapsed(lease):
        await locks.tick(refill)
        lapsed.update(locks.lapsed)
        return lease in lapsed

    await eventually(lambda: has_lapsed(free))
    assert lapsed == {free}
    locks.flag("batch:red", paused=False)
    await eventually(lambda: has_lapsed(paused))
    await locks.close()


async def test_redis_confirms_no_renewal_for_a_deposed_controller(squad, monkeypatch):
    monkeypatch.chdir(squad.folder.path)
    old, new = (Locks(squad.folder.redis_url, "a-third-squad") for _ in range(2))
    old.first_record, new.first_record = 9, 10
    lease, confirmed = Lease("a-1", 1, 60_000, ("squad",)), []
    for locks in (old, new):
        await locks.tick(lambda locks=locks: locks.hold(lease))
    for locks in (old, new):
        locks.renew(lease, lambda locks=locks: confirmed.append(locks))
    with pytest.raises(Refused, match="Another controller"):
        await old.tick(list)
    await new.tick(list)
    assert confirmed == [new]
    await asyncio.gather(old.close(), new.close())
