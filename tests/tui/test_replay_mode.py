from squadbus import Refused
from squadbus.tui.replay import Player, ReplayApp
from tests.tui.records import START, moved, offered, record
from tests.tui.viewer import showing


async def stream(*records):
    for one in records:
        if isinstance(one, Exception):
            raise one
        yield one


async def test_step_speed_and_play():
    day = 86_400_000
    records = stream(
        moved("acme-1", "claimed", owner="bob/coder"),
        record("mail", time=START + day, to="#c", text="a day later"),
        moved("acme-1", "done", START + day + 5000, owner=None),
    )
    player = Player("acme", records, stream(offered("acme-1", "Before the range")))
    player.toggle()
    async with showing(ReplayApp(player)) as viewer:
        await viewer.sees("Before the range", "for anyone")
        assert not player.state.feed
        viewer.press("n")
        await viewer.sees("Before the range", "bob/coder")
        assert len(player.state.feed) == 1
        viewer.press(*"++++++-")
        await viewer.sees("■ 32x")
        viewer.press("space")
        await viewer.sees("a day later")
        await viewer.sees("end 32x")
        viewer.press("3")
        await viewer.sees("done by bob/coder")


async def test_a_pane_that_nobody_has_touched_keeps_its_first_rows_in_sight():
    earlier = stream(offered("acme-0", "At first", batch="z"))
    player = Player("acme", stream(*(offered(f"acme-{n}", f"Job {n}.", batch="a") for n in range(1, 30))), earlier)
    player.toggle()
    async with showing(ReplayApp(player)) as viewer:
        await viewer.sees("At first")
        viewer.press("space")
        await viewer.sees("end 1x")
        await viewer.sees("Job 1.", "for anyone")


async def test_it_offers_no_way_to_act_and_says_when_it_was_cut_short():
    player = Player("acme", stream(offered("acme-1"), Refused("bad_signature", "Record 2 was altered.")))
    async with showing(ReplayApp(player)) as viewer:
        await viewer.sees("The replay stopped early. Record 2 was altered.")
        viewer.press(*"3xoPm2")
        await viewer.sees("by member")
        assert viewer.app.screen is viewer.app.main and "offer " not in viewer.lines[-1]
