"""A feature in four parts, done through the tools alone by a planner, two coders and a checker."""

import json
import re
import subprocess
from contextlib import AsyncExitStack

from tests.adapters.model import handoff_id, model_of
from tests.squad import eventually, unique

TASKS = [
    {"key": "model", "title": "Add the invoice model", "text": "An amount and a currency."},
    {"key": "api", "title": "Serve invoices", "after": ["model"]},
    {"key": "page", "title": "Show invoices", "after": ["model"]},
    {"key": "docs", "title": "Describe invoices", "after": ["api", "page"]},
]


async def test_it_takes_under_fifty_calls_with_a_question_and_a_request_for_changes(squad, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    results, batch = [], unique("invoices")

    async def call(model, tool, refused=False, **arguments):
        results.append(await (model.refused(tool, **arguments) if refused else model(tool, **arguments)))
        return results[-1]

    async def hears(model, words):
        while words not in (mail := await call(model, "read_mail", wait=25)):
            assert mail != "No unread mail."
        return mail

    async def deliver(coder, id, name, code):
        (tmp_path / name).write_text(code)
        git("add", name)
        git("commit", "-m", f"Write {name}")
        assert "waits for" in await call(coder, "finish_work", id=id, text=f"Wrote {name}", evidence=["commit:HEAD"])
        await hears(checker, id)
        assert f"+{code}" in json.loads((await call(checker, "show_work", id=id)).splitlines()[1])["diff"]

    git("init", "-b", "invoices")
    git("commit", "--allow-empty", "-m", "Start")
    async with AsyncExitStack() as stack:
        planner, ann, ben, checker = [
            await stack.enter_async_context(model_of(squad.alice, folder=tmp_path)) for _ in range(4)
        ]
        offered = await call(planner, "offer_work", batch=batch, tasks=TASKS, checker=checker.name, evidence=["commit"])
        model, api, page, docs = re.findall(r"acme-\d+", offered)

        assert handoff_id(await call(ann, "claim_work", batch=batch)) == model
        assert "Mail will say" in await call(ben, "claim_work", refused=True, batch=batch)
        assert "ends with your task" in await call(ann, "reserve", paths=["*.py"])
        await deliver(ann, model, "model.py", "amount = 0.0\n")
        await call(checker, "check_work", id=model, accept=False, reason="Use Decimal")
        await hears(ann, "Use Decimal")
        assert "Use Decimal" in await call(ann, "claim_work", batch=batch)
        await deliver(ann, model, "model.py", "amount = Decimal()\n")
        await call(checker, "check_work", id=model, accept=True, reason="Good")

        for coder in (ann, ben):
            await hears(coder, '"wake"')
        claimed = await call(ann, "claim_work", batch=batch)
        assert handoff_id(claimed) == api and git("rev-parse", "HEAD")[:12] in claimed and "Wrote model.py" in claimed
        assert handoff_id(await call(ben, "claim_work", batch=batch)) == page
        await call(ann, "reserve", paths=["api.py"])
        await call(ann, "finish_work", id=api, outcome="progress", text="Half way")
        await call(ben, "finish_work", id=page, outcome="blocked", text="Which currency?")
        await hears(planner, "Which currency?")
        board = await call(planner, "status", batch=batch, board=True)
        assert f'"by":"{ann.name}"' in board and "Half way" in board
        await call(planner, "manage_offer", id=page, action="retry", text="Euros")
        await hears(ben, page)
        assert "Euros" in await call(ben, "claim_work", batch=batch)

        for coder, id, name in ((ann, api, "api.py"), (ben, page, "page.py"), (ann, docs, "invoices.md")):
            if id == docs:
                assert handoff_id(await call(coder, "claim_work", batch=batch)) == docs
            await deliver(coder, id, name, f"# {name}\n")
            await call(checker, "check_work", id=id, accept=True)
        await hears(planner, f'"accepted","about":"{docs}"')
        assert all(one.holder != ann.name for one in await planner.agent.reservations())
    print(len(results), "calls,", len("".join(results).encode()), "bytes of results", *results, sep="\n")
    assert len(results) < 50


async def test_a_notice_that_comes_while_a_page_is_being_made_keeps_its_words(squad, monkeypatch):
    await squad.member()  # whom nobody has allowed, so each notice's handoff is looked up first
    async with model_of(squad.alice) as planner, squad.alice.connect(unique("coder")) as coder:
        first, second = [await coder.claim((await planner.agent.offer(title, to=coder.name)).id) for title in "AB"]
        await first.block("Which tax?")
        look_up, mailbox = planner.agent.handoff, await planner.agent.mailbox()

        async def look_up_slowly(id):
            if second.held:
                await second.block("Which currency?")
                await eventually(lambda: any("currency" in letter.item.body.text for letter in mailbox.unread))
            return await look_up(id)

        monkeypatch.setattr(planner.agent, "handoff", look_up_slowly)
        page = await planner("read_mail", wait=25)
        assert "Which tax?" in page and "Which currency?" in page
