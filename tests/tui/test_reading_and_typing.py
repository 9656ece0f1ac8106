"""Nothing that a person types is lost or sent astray, and nothing that they must read is out of reach."""

import asyncio

import platformdirs
import pytest

from tests.squad import Squad, eventually, receive, unique
from tests.tui.viewer import watching

FIVE_LINES = "one\n  two\nthree\n\nfive"


@pytest.fixture(scope="module")
def squad(tmp_path_factory):
    """Its own, because these tests read whole screens, redact and hold servers up."""
    with Squad(tmp_path_factory.mktemp("read")) as own:
        yield own


async def test_an_empty_squad_says_what_to_do_next(squad):
    async with watching(squad.alice) as viewer:
        await viewer.sees("no agents or work yet")
        await viewer.sees("squadbus work")


async def test_pasted_lines_arrive_whole_whether_or_not_the_terminal_marks_the_paste(squad):
    bob = await squad.member()
    async with bob.connect("asker") as asker, watching(bob) as viewer:
        for marked in (True, False):
            await asker.send(bob.name, f"What now, {marked}?")
            await viewer.sees("▌", f"What now, {marked}?")
            viewer.press("m")
            await viewer.sees("─ Reply")
            if marked:
                viewer.paste(FIVE_LINES.replace("\n", "\r"))
            else:
                viewer.press(*("enter" if key == "\n" else key for key in FIVE_LINES))
            await viewer.sees("five")
            viewer.press("ctrl+j", "6", "enter")
            assert [message.text for message in await receive(asker)] == [f"{FIVE_LINES}\n6"]
            await viewer.back_at_the_view()
        viewer.press("o")
        await viewer.sees("Offer work")
        viewer.paste(FIVE_LINES)
        viewer.press("tab", "tab")
        await eventually(lambda: getattr(viewer.app.focused, "placeholder", "") == "anyone")
        viewer.paste(f"{asker.name}\n")
        await eventually(lambda: viewer.app.focused.value == asker.name)
        viewer.press("enter")
        claim = await asker.claim(mine=True, wait=60)
        assert (claim.title, claim.text) == ("one", "  two\nthree\n\nfive")
        await claim.complete()


async def test_a_reply_goes_to_the_mail_that_was_opened_though_it_has_left_the_list(squad):
    bob = await squad.member()
    async with bob.connect("first") as first, bob.connect("second") as second:
        sent = await first.send(bob.name, "From the first")
        await second.send(bob.name, "From the second")
        async with watching(bob) as viewer:
            await viewer.sees("▌", "From the first")
            viewer.press("enter")
            await viewer.sees("Details")
            viewer.press("escape")
            await viewer.sees("▌", "settled", "From the first")
            await viewer.fill("m", "Reply", "Thanks")
            assert [message.reply_to for message in await receive(first)] == [sent.id]
            await viewer.sees_no("settled")


async def test_a_new_row_in_the_feed_does_not_take_the_cursor(own_squad):
    """On a shared hub, the news that an earlier test's agents have left could come last."""
    bob = await own_squad.member()
    async with bob.connect("first") as first, bob.connect("second") as second, watching(bob) as viewer:
        await first.send(bob.name, "From the first")
        await viewer.sees("→", "From the first")
        viewer.press("4")
        await viewer.sees("▌", "From the first")
        await second.send(bob.name, "From the second")
        await viewer.sees("From the second")
        await viewer.sees("▌", "From the first")
        await asyncio.gather(*(second.send("#busy", f"filler {n}") for n in range(30)))
        await viewer.sees("filler 29")
        assert viewer.app.main.selected is None
        viewer.press("up")
        await viewer.sees("▌", "filler 29")


async def test_sending_again_after_an_unknown_outcome_offers_once(squad):
    batch = unique("once")
    async with watching(squad.alice, (100, 30)) as viewer:
        person = viewer.app.source.agent
        patience, person.session.patience = person.session.patience, 0.5
        (controller := squad.process("controller")).suspend()
        try:
            await viewer.fill("o", "Offer work", "Paint", "", "", batch)
            await viewer.sees("the outcome is unknown")
        finally:
            controller.resume()
            person.session.patience = patience

        async def offers():
            return [handoff.id async for handoff in person.handoffs(batch=batch)]

        [first] = await eventually(offers)
        viewer.press("enter")
        await viewer.sees(f"Offered {first}.")
        assert await offers() == [first]
        await person.cancel(first)


async def test_an_approval_shows_its_task_and_every_line_of_its_details(squad):
    async with squad.alice.connect(unique("planner")) as planner, watching(squad.alice) as viewer:
        gated = await planner.offer("Clean up", "Drop the table of users", approval=True)
        await viewer.sees("▌", "approval", gated.id)
        viewer.press("a")
        await viewer.sees("task", "Drop the table of users")
        await viewer.click("Approve")
        await viewer.back_at_the_view()
        assert (await planner.handoff(gated.id)).state == "offered"
        await planner.cancel(gated.id)
        asked = await planner.request_approval("Run this", {"script": "echo\n" * 900 + "rm -rf data"})
        await viewer.sees("▌", "Run this")
        viewer.press("a")
        await viewer.sees('"script":')
        viewer.press("end")
        await viewer.sees("rm -rf data")
        await planner.withdraw_approval(asked.id)


async def test_a_permission_can_be_given_for_the_run_and_an_alert_dismissed(squad):
    bob = await squad.member()
    async with bob.connect("coder") as coder, watching(bob) as viewer:
        asked = await coder.request_approval("make test", kind="permission")
        await coder.alert("run_finished", "All merged")
        await viewer.sees("All merged")
        await viewer.point_at("permission", "make test")
        await viewer.fill("A", "for this run")
        assert (await coder.decision(asked.id, 60)).lasting
        await viewer.back_at_the_view()
        await viewer.sees("▌", "All merged")
        await viewer.fill("z", "Dismiss")
        await viewer.sees("Nothing needs you")


async def test_long_mail_and_a_long_thread_can_be_read_to_their_ends(own_squad):
    bob = await own_squad.member()
    async with bob.connect("talker") as talker, watching(bob) as viewer:
        await talker.send(bob.name, "Well?\n" + "a line of forty characters, more or less\n" * 1000 + "the end")
        await viewer.sees("▌", "Well?")
        viewer.press("enter")
        await viewer.sees("Details")
        await eventually(lambda: viewer.app.screen.view.max_scroll_y > 900)
        viewer.press("G")
        await viewer.sees("the end")
        viewer.press("escape")
        for n in range(60):
            await talker.send("#talk", f"{'word ' * 100}part {n}." if n == 0 else f"part {n}.", thread="long")
        await viewer.sees("part 59.")
        viewer.press("4", "enter")
        await viewer.sees("There are earlier ones")
        await viewer.click("There are earlier ones")
        await viewer.sees("part 0.")


async def test_finished_work_is_there_after_a_restart_however_much_was_said_since(squad):
    title = unique("Finished")
    async with squad.alice.connect(unique("worker")) as worker:
        await (await worker.claim((await worker.offer(title)).id)).complete("Did it")
        await asyncio.gather(*(worker.send("#busy", f"filler {n}") for n in range(400)))
    async with watching(squad.alice, (100, 40)) as viewer:
        viewer.press("3")
        await viewer.sees("done", title)
        viewer.press("4", "g")
        await viewer.sees("G follows")
        await eventually(lambda: any(title in row.text for row in viewer.app.focused.rows))


async def test_search_has_one_rule_for_recent_and_old_mail_and_hides_no_approval(squad):
    async with squad.alice.connect(unique("chatter")) as chatter:
        await chatter.send("#busy", "Old news " + "padding " * 200 + "Zébras escaped")
        await chatter.send("#busy", "Old rumour of zebras, denied")
        await asyncio.gather(*(chatter.send("#busy", f"filler {n}") for n in range(400)))
        async with watching(squad.alice, (100, 30)) as viewer:
            await chatter.send("#busy", "Fresh news " + "padding " * 200 + "zebras escaped")
            await chatter.send("#busy", "Fresh rumour " + "padding " * 200 + "zebras, denied")
            await viewer.filter("zebr -denied")
            await viewer.sees("Old news")
            await viewer.sees("Fresh news")
            assert "rumour" not in viewer.text
            asked = await chatter.request_approval("Deploy to production")
            await viewer.sees("◆ approval", "Deploy to production")
            await chatter.withdraw_approval(asked.id)


async def test_the_mouse_reaches_tabs_hints_rows_buttons_and_evidence(squad, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_downloads_path", lambda: tmp_path / "downloads")
    (log := tmp_path / "build.log").write_text("compiled 12 files")
    (image := tmp_path / "page.png").write_bytes(b"\x89PNG\0")
    title = unique("Proven")
    async with squad.alice.connect(unique("worker")) as worker, watching(squad.alice, (100, 30)) as viewer:
        claim = await worker.claim((await worker.offer(title)).id)
        await claim.complete(evidence=[f"log:{log}", f"screenshot:{image}"])
        await viewer.click("5 Hub")
        await viewer.sees("Redis", "up")
        await viewer.click("o offer")
        await viewer.click("Back")
        await viewer.back_at_the_view()
        await viewer.select("3", title)
        await viewer.click(f"✓ done      {claim.id}", times=2)
        await viewer.sees("Details")
        await viewer.click("f files  P pause all   ")
        await viewer.click("build.log  log")
        await viewer.sees("compiled 12 files")
        await viewer.click("esc close")
        await viewer.back_at_the_view()
        viewer.press("f")
        await viewer.click("page.png  screenshot")
        await viewer.sees("Saved as")
        assert (tmp_path / "downloads" / "page.png").read_bytes() == image.read_bytes()


async def test_a_redacted_secret_leaves_the_feed_the_list_the_board_and_an_open_window(squad):
    secret = "sk-very-secret-key"
    async with squad.alice.connect(unique("leaky")) as leaky, watching(squad.alice, (140, 60)) as viewer:
        await leaky.offer(f"Use {secret}")
        await leaky.send("alice", f"Is {secret} right?")
        await viewer.sees(f"Use {secret}")
        await viewer.point_at("question", secret)
        viewer.press("enter")
        await viewer.sees("text", secret)
        await viewer.app.source.agent.redact(secret)
        await viewer.sees("text", "Is ***")
        viewer.press("escape")
        await viewer.back_at_the_view()
        await viewer.sees("question", "Is ***")
        await viewer.sees("Use ***")
        await viewer.sees_no(secret)
