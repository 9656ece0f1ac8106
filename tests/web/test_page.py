"""The web page in Chromium: on a phone by touch, and on a wide screen by mouse and keyboard."""

import asyncio
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.squad import PATIENCE, Squad, eventually, receive, unique
from tests.views.working_day import REPORT, working_day
from tests.web.browser import PHONE, WIDE, axe_source, chromium, served

pytestmark = [pytest.mark.heavy, pytest.mark.asyncio(loop_scope="module")]
expect.set_options(timeout=PATIENCE * 1000)

FIVE_LINES = "one\n  two\nthree\n\nfive"
NASTY = '<img src=x onerror="document.title=1"><b>bold</b> \x1b[2J \u202e'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def day(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("web")
    with Squad(folder) as squad:
        async with working_day(squad, folder / "code") as made, served(squad.alice, cwd=folder / "code") as started:
            async with visiting(browser, started["link"], WIDE) as page:
                await expect(page.get_by_role("heading", name="Needs you", exact=True)).to_be_visible()
                login = await page.context.storage_state()

            def visit(path="/", device=WIDE, **options):
                return visiting(browser, started["url"] + path, device, storage_state=login, **options)

            async with squad.alice.connect(presence=False) as alice:
                yield SimpleNamespace(**vars(made), squad=squad, alice=alice, visit=visit, url=started["url"])


@asynccontextmanager
async def visiting(browser, url, device, **options):
    """Any script error, blocked resource or request to elsewhere fails the test."""
    context, faults = await browser.new_context(**device, **options), []
    origin = re.match(r"https?://[^/]+", url)[0]
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    context.on("request", lambda asked: asked.url.removeprefix("blob:").startswith(origin) or faults.append(asked.url))
    context.set_default_timeout(PATIENCE * 1000)
    try:
        page = await context.new_page()
        await page.goto(url)
        yield page
        assert faults == []
    finally:
        await context.close()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, words):
    return page.locator("li.need", has_text=words)


async def sees(page, words):
    await expect(page.get_by_text(words).first).to_be_visible()


@pytest.mark.parametrize(("device", "scheme"), [(PHONE, "light"), (WIDE, "dark")], ids=["phone", "wide"])
async def test_every_page_has_an_address_fits_the_screen_and_passes_an_accessibility_check(day, device, scheme):
    pages = {
        "/": "pip install weasyprint",
        "/board": "Cache exchange rates",
        "/batches/billing": "Announce the new invoices",
        "/agents": "Editing docs/start.md",
        "/agents/alice/coder": "Email invoices as PDF",
        f"/handoffs/{day.fixed}": "$1.84",
        f"/handoffs/{day.fixed}?open=diff": "exact.quantize",
        f"/handoffs/{day.fixed}?open=log": "pytest tests/test_invoices.py",
        f"/approvals/{day.prompt}": "Bash",
        "/mail": "its own page",
        f"/mail/{day.question}": "keep the quick start",
        "/search?q=sandbox": "key has expired",
        "/report": "Cost by vendor",
        "/hub": "Redis",
    }

    async def check(page):
        await page.evaluate(axe_source())
        found = (await page.evaluate("axe.run()"))["violations"]
        assert [(one["id"], [node["html"] for node in one["nodes"]]) for one in found] == [], page.url
        assert await page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"], page.url

    async with day.visit(device=device, color_scheme=scheme) as page:
        for path, words in pages.items():
            await page.goto(day.url + path)
            await sees(page, words)
            await check(page)
        await page.goto(day.url)
        await button(card(page, "sandbox"), "Retry").click()
        await expect(page.get_by_label("Answer")).to_be_visible()
        await check(page)
        await page.evaluate("localStorage.clear()")
        await page.reload()
        await sees(page, "squadbus web pair")
        await check(page)


async def test_a_phone_is_told_approves_and_answers_by_touch(day):
    async with day.squad.alice.connect(unique("coder")) as coder, day.visit(device=PHONE) as page:
        await expect(page).to_have_title("(4) Needs you · acme")
        asked = await coder.request_approval("make deploy", kind="permission")
        await expect(page).to_have_title("(5) Needs you · acme")
        for control in await page.locator("button:visible, nav a").all():
            assert min((box := await control.bounding_box())["width"], box["height"]) >= 44
        await button(card(page, "make deploy"), "Approve for this run").tap()
        await button(page.get_by_role("dialog"), "Approve").tap()
        assert (await coder.decision(asked.id, PATIENCE)).lasting
        await expect(card(page, "make deploy")).to_have_count(0)
        sent = await coder.send("alice", "Red or blue?")
        await card(page, "Red or blue?").get_by_role("link").tap()
        await eventually(lambda: _is_shown(coder, sent.id))
        await expect(page).to_have_title("(5) Mail · acme")
        await page.get_by_label(f"Reply to {coder.name}").fill(FIVE_LINES)
        await button(page, "Send").tap()
        replies = await receive(coder)
        assert [(reply.text, reply.reply_to) for reply in replies] == [(FIVE_LINES, sent.id)]
        await expect(page).to_have_title("(4) Mail · acme")
        await coder.alert("run_finished", "20 merged")
        await page.get_by_role("navigation").get_by_text("Needs you").tap()
        await button(card(page, "20 merged"), "Dismiss").tap()
        await expect(card(page, "20 merged")).to_have_count(0)


async def _is_shown(agent, id):
    return (await agent.delivery(id)).shown


async def test_the_keyboard_alone_searches_offers_pauses_and_resumes(day):
    async def tab_to(page, name):
        for _ in range(60):
            await page.keyboard.press("Tab")
            if await page.evaluate("document.activeElement.textContent") == name:
                return await page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {name}")

    async with day.visit() as page:
        await sees(page, "weasyprint")
        await page.keyboard.press("/")
        await expect(page.get_by_role("searchbox")).to_be_focused()
        await page.keyboard.type("nightly\n")
        await expect(page.get_by_role("heading", name="History")).to_be_visible()
        await expect(page.get_by_role("searchbox")).to_be_focused()
        await tab_to(page, "Board")
        await expect(page.get_by_role("heading", name="Board")).to_be_focused()
        await tab_to(page, "Offer work")
        await expect(page.get_by_label("Title")).to_be_focused()
        await page.keyboard.insert_text(FIVE_LINES)
        await page.keyboard.press("Control+Enter")
        await expect(page.get_by_role("status").first).to_contain_text("Offered")
        await expect(button(page, "Offer work")).to_be_focused()
        offered = await day.alice.handoff(re.search(r"acme-\d+", await page.inner_text("#toast"))[0])
        assert (offered.title, offered.text) == ("one", "  two\nthree\n\nfive")
        await day.alice.cancel(offered.id)
        await tab_to(page, "Pause all")
        await expect(page.get_by_role("dialog")).to_be_visible()
        await tab_to(page, "Pause")
        await sees(page, "The squad is paused by alice")
        await tab_to(page, "Resume all")
        await expect(page.get_by_role("dialog")).to_be_visible()
        await tab_to(page, "Resume")
        await eventually(lambda: not day.alice.squad.pauses)


async def test_evidence_opens_and_downloads_by_mouse(day):
    async with day.visit(f"/handoffs/{day.fixed}") as page:
        await page.get_by_role("link", name="junit.xml").click()
        await sees(page, "test_rounds_once")
        async with page.expect_download() as started:
            await button(page, "Download").click()
        assert (await (await started.value).path()).read_text() == REPORT
        await page.go_back()
        await page.get_by_role("link", name="invoice.png").click()
        await expect(page.get_by_alt_text("invoice.png")).to_have_js_property("naturalWidth", 126)


async def test_news_disturbs_neither_typing_nor_its_target_nor_a_selection(day):
    async with day.bob.connect(unique("first")) as first, day.bob.connect(unique("second")) as second:
        sent = await first.send("alice", "From the first")
        async with day.visit() as page:
            await card(page, "sandbox").locator(".prose").select_text()
            await second.send("alice", "From the second?")
            await sees(page, "From the second?")
            assert "key has expired" in await page.evaluate("getSelection().toString()")
            await button(card(page, "From the first"), "Reply").click()
            await page.get_by_label("Text").fill("Half of")
            await expect(card(page, "From the first")).to_have_count(0)  # it is read, and leaves the list
            await page.keyboard.type(" it")
            await button(page.get_by_role("dialog"), "Reply").click()
            assert [(one.text, one.reply_to) for one in await receive(first)] == [("Half of it", sent.id)]
            await button(card(page, "From the second?"), "Dismiss").click()
            await expect(card(page, "From the second?")).to_have_count(0)


async def test_a_form_whose_answer_was_lost_offers_once_even_after_a_reload(day):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    batch = unique("once")
    async with day.visit("/board") as page:
        await page.route("**/api/act", lose_the_answer, times=1)
        await button(page, "Offer work").click()
        await page.get_by_label("Title").fill("Paint")
        await page.get_by_label("Batch").fill(batch)
        await button(page, "Offer").click()
        await sees(page, "did not answer")
        await page.reload()
        await button(page, "Offer work").click()
        await expect(page.get_by_label("Title")).to_have_value("Paint")
        await button(page, "Offer").click()
        await expect(page.locator("#toast")).to_contain_text("Offered")
    [offered] = [one async for one in day.alice.handoffs(batch=batch)]
    await day.alice.cancel(offered.id)


async def test_an_approval_shows_its_task_and_all_its_details_as_text(day):
    async with day.bob.connect(unique("planner")) as planner, day.visit() as page:
        gated = await planner.offer("Clean up", f"Drop the table of users {NASTY}", approval=True)
        await button(card(page, gated.id), "Approve").click()
        form = page.get_by_role("dialog")
        await expect(form).to_contain_text(r'users <img src=x onerror="document.title=1"><b>bold</b> \x1b[2J \u202e')
        await expect(form.locator("img, b")).to_have_count(0)
        await button(form, "Back").click()
        await planner.cancel(gated.id)
        asked = await planner.request_approval("Run this", {"script": "echo\n" * 900 + "rm -rf data"})
        await button(card(page, "Run this"), "Deny").click()
        await expect(form).to_contain_text("rm -rf data")
        await button(form, "Deny").click()
        assert (await planner.decision(asked.id, PATIENCE)).state == "denied"


async def test_old_and_long_things_can_be_found_and_read_to_their_ends(day):
    async with day.bob.connect(unique("talker")) as talker:
        await talker.send("#talk", "Old " + "padding\n" * 3000 + "zebras escaped", thread="long")
        await talker.send("#talk", "Old rumour of zebras, denied")
        await asyncio.gather(*(talker.send("#talk", f"part {n}.", thread="long") for n in range(330)))
        fresh = await talker.send("#talk", "Fresh " + "padding " * 200 + "zebras came back", thread="long")
    async with day.visit("/search?q=zebr+-denied") as page:
        await sees(page, "zebras escaped")
        await expect(page.get_by_text("rumour")).to_have_count(0)
        await page.get_by_text("zebras came back").click()
        await expect(page).to_have_url(f"{day.url}/mail/{fresh.id}")
        for count in (50, 200):
            await expect(page.locator(".thread > li")).to_have_count(count)
            await page.get_by_role("link", name="Show earlier").click()
        await expect(page.locator(".thread > li").first).to_contain_text("zebras escaped")


async def test_a_tab_out_of_sight_keeps_its_count(day):
    async with day.bob.connect(unique("asker")) as asker, day.visit("/board") as page:
        await expect(page).to_have_title("(4) Board · acme")
        await page.evaluate(
            "Object.defineProperty(document, 'hidden', {value: true});"
            "document.dispatchEvent(new Event('visibilitychange'))"
        )
        asked = await asker.request_approval("Deploy")
        await expect(page).to_have_title("(5) Board · acme")
        await asker.withdraw_approval(asked.id)
        await expect(page).to_have_title("(4) Board · acme")


async def test_a_redacted_secret_leaves_an_open_page_and_form(day):
    secret = "sk-very-secret-key"
    async with day.bob.connect(unique("leaky")) as leaky, day.visit() as page, day.visit("/search") as feed:
        await leaky.send("alice", f"Is {secret} right?")
        await button(card(page, secret), "Reply").click()
        await page.get_by_label("Text").fill("Mind your keys")
        await sees(feed, secret)
        await day.alice.redact(secret)
        for open_page in (feed, page):
            await expect(open_page.locator("main")).to_contain_text("Is ***")
            await expect(open_page.locator("body")).not_to_contain_text(secret)
        await expect(page.get_by_label("Text")).to_have_value("Mind your keys")


async def test_a_tab_loaded_while_the_hub_is_down_comes_to_life_and_ends_when_revoked(browser, own_squad):
    async with own_squad.alice.connect(presence=False) as alice:
        await asyncio.to_thread(own_squad.down)
        async with served(own_squad.alice) as started, visiting(browser, started["link"], PHONE) as page:
            await sees(page, "Waiting for the hub")
            await expect(page).to_have_title(re.compile(r"^\(\?\)"))
            await asyncio.to_thread(own_squad.up)
            await sees(page, "no agents or work yet")
            await alice.cancel((await alice.offer("Finished before the flood")).id)
            await asyncio.gather(*(alice.send("#busy", f"filler {n}") for n in range(400)))
            await asyncio.to_thread(own_squad.down)
            await sees(page, "Connection lost")
            await asyncio.to_thread(own_squad.up)
            await page.get_by_role("navigation").get_by_text("Board").tap()
            await expect(page.locator(".status")).to_contain_text("live")
            await sees(page, "Finished before the flood")
            await asyncio.to_thread(own_squad.alice.json, "web", "revoke", "--all")
            await sees(page, "was revoked")
            await expect(page.get_by_text("Finished before the flood")).to_have_count(0)
