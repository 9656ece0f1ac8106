"""A squad in the middle of a working day, played by scripts: something of every kind for the views to show."""

import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import segno

from squadbus.supervisor.spending import Totals, report_spending
from squadbus.supervisor.usage import Usage
from squadbus.work.log import TaskLog

BEFORE = '''def total(lines):
    """The sum of an invoice."""
    return sum(line.price * line.count for line in lines)


def is_overdue(invoice, today):
    return invoice.due < today
'''
AFTER = '''from decimal import ROUND_HALF_EVEN, Decimal

CENT = Decimal("0.01")


def total(lines):
    """The sum of an invoice, rounded once."""
    exact = sum(line.price * line.count for line in lines)
    return exact.quantize(CENT, ROUND_HALF_EVEN)


def is_overdue(invoice, today):
    return invoice.due < today
'''
REPORT = '<testsuite name="billing" tests="1" failures="0">\n  <testcase name="test_rounds_once"/>\n</testsuite>\n'
MERGED = ("Add a currency column", "Validate VAT numbers", "Cache exchange rates", "Drop the legacy export")


def commit(repository, text, message):
    (repository / "invoices.py").write_text(text)
    git = ["git", "-C", repository, "-c", "user.name=coder", "-c", "user.email=coder@example.org"]
    for arguments in (["init", "-q"], ["add", "invoices.py"], ["commit", "-qm", message]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@asynccontextmanager
async def working_day(squad, repository):
    """Gives the ids of what it made. The agents stay connected until it ends."""
    alice, bob = squad.alice, await squad.member("bob")
    repository.mkdir(exist_ok=True)
    commit(repository, BEFORE, "Add invoices")
    async with AsyncExitStack() as stack:
        person = await stack.enter_async_context(alice.connect(presence=False))
        cast = (alice, "coder", "claude"), (alice, "tester", "codex"), (bob, "docs", "gemini"), (bob, "ops", "opencode")
        coder, tester, docs, ops = [
            await stack.enter_async_context(member.connect(name, vendor=vendor, host="laptop", repository="shop"))
            for member, name, vendor in cast
        ]
        costs = {coder: {}, tester: {}, docs: {}}

        async def take(agent, title, dollars, text="", batch="billing", **terms):
            claim = await agent.claim((await person.offer(title, text, batch=batch, **terms)).id)
            costs[agent][claim.id] = Usage(round(dollars * 90_000), round(dollars * 9000), usd=dollars)
            return claim

        for number, title in enumerate(MERGED):
            claim = await take((coder, tester)[number % 2], title, 0.35 + number * 0.27)
            made = commit(repository, f"{BEFORE}# {title}\n", title)
            await claim.complete(
                "Done.", data={"schema": "squadbus.work/1", "branch": "squadbus/billing", "commit": made}
            )
        commit(repository, BEFORE, "Tidy up")
        task = "Totals are rounded line by line, so long invoices are off by a cent.\nRound once, half to even."
        fixed = await take(coder, "Round invoice totals once", 1.84, task, checker="alice")
        (report := repository / "junit.xml").write_text(REPORT)
        segno.make("invoice 1042").save(image := repository / "invoice.png", scale=6)
        made = commit(repository, AFTER, "Round invoice totals once")
        evidence = f"commit:{made}", f"test_report:{report}", f"screenshot:{image}"
        await fixed.complete("Totals are now rounded once, at the end. I added a test.", evidence=evidence)
        log = TaskLog(alice.home, "coder", fixed.id)
        for kind, text in (("prompt", task), ("tool", "pytest tests/test_invoices.py"), ("said", "The test passes.")):
            log(kind, text)
        stuck = await take(tester, "Test refunds against the sandbox", 0.62)
        await stuck.block("The sandbox key has expired. Can you make a new one?")
        await take(coder, "Email invoices as PDF", 0.91)
        await person.offer("Announce the new invoices", batch="billing", after=[fixed.id])
        await (await take(docs, "Describe the refund API", 0.18, batch="manual")).complete("Written.")
        await take(docs, "Rewrite the quick start", 0.24, batch="manual")
        for agent, by_task in costs.items():
            usage = Usage()
            for part in by_task.values():
                usage = usage.plus(part)
            vendor = agent.heartbeat.details.vendor
            await report_spending(agent, Totals(vendor, agent.name, usage, vendor, by_task), Usage())
        coder.report(activity="Installing a PDF library")
        docs.report(activity="Editing docs/start.md")
        await ops.send("#builds", "The nightly build is green.")
        first = await person.send(docs.name, "Please keep the quick start to one screen.")
        text = "It fits if I leave out Windows. Should I move that to its own page?"
        question = await docs.send("alice", text, reply_to=first.id, thread=first.id)
        prompt = await coder.request_approval("pip install weasyprint==66.0", {"tool": "Bash"}, kind="permission")
        yield SimpleNamespace(fixed=fixed.id, stuck=stuck.id, question=question.id, prompt=prompt.id, bob=bob)
