"""The browser executor on a real hub."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from examples.six_forms.forms_site import serve
from examples.six_forms.jobs import PERSON, six_jobs
from squadbus.executor.browser.worker import BrowserWorker
from tests.squad import eventually, unique

pytestmark = pytest.mark.heavy


@pytest.mark.timeout(600)
def test_the_example():
    command = [sys.executable, "-m", "examples.six_forms", "--json"]
    results = json.loads(
        subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    )
    for result in results.values():
        outcomes = [outcome for figure, outcome in result.items() if figure.startswith("form: ")]
        assert outcomes == ["READY", "READY", "READY", "READY", "missing_answer", "captcha"]
        assert (result["submissions at the site"], result["older handoff untouched"]) == (0, True)
        assert result["recoveries"] >= result["workers killed"] == 1
    assert results["dispatching"]["bytes read"] < results["rereading"]["bytes read"]


async def test_a_pause_stops_it_between_steps_and_submitting_needs_an_approval_of_the_values(squad, tmp_path):
    (cv := tmp_path / "cv.txt").write_text("Engines")
    name, loop = unique("browser"), asyncio.get_running_loop()
    with serve() as site:
        async with squad.alice.connect() as alice, squad.alice.connect(name) as agent:

            async def pause():
                await alice.pause(name)
                await agent.session.directory.refresh()

            async def is_stopped():
                return (await alice.who(name))[0].stop == "stopped"

            async def approval():
                return next((one for one in await alice.approvals() if one.asker == agent.name), None)

            async def submission():
                [offered] = await asyncio.to_thread(squad.alice.json, "run", "submit", ready.id)
                return asyncio.create_task(worker.work(await agent.claim(offered["id"])))

            site.on_request = lambda path: path == "/job/2" and asyncio.run_coroutine_threadsafe(pause(), loop).result()
            worker = BrowserWorker(agent, [site.url])
            ready = await alice.offer("Apply", data=six_jobs(site.url)["job"], attachments=[cv], to=name)
            filling = asyncio.create_task(worker.work(await agent.claim(ready.id)))
            await eventually(is_stopped)
            assert "/job/documents" not in [path for _, path, _ in site.requests]
            site.on_request = lambda path: None
            await alice.resume(name)
            filled = await filling
            assert [one.kind for one in (await ready.outcome()).proof] == ["screenshot"] * 3 + ["log"]

            submitting = await submission()
            await alice.deny((await eventually(approval)).id)
            assert ((await submitting).cause, site.submissions) == ("not_approved", [])

            submitting = await submission()
            asked = await eventually(approval)
            assert [one["value"] for one in asked.details["values"]] == [one.value for one in filled.values]
            await alice.approve(asked.id)
            assert (await submitting).outcome == "SUBMITTED"
            assert site.submissions == [("POST", "/submit/job", b"start=2030-03-01")]


async def test_a_person_allows_a_step_for_the_site_from_then_on(squad):
    with serve() as site:
        site.pages["/survey/2"] = "<form method=post action=/submit/survey><button>Submit</button></form>"
        job = {"url": f"{site.url}/survey", "answers": PERSON}
        async with squad.alice.connect() as alice, squad.alice.connect(unique("browser")) as agent:

            async def fill(seconds, id=None):
                id = id or (await alice.offer("Survey", data=job, to=agent.name)).id
                return id, await BrowserWorker(agent, [site.url], ask_seconds=seconds).work(await agent.claim(id))

            async def approval():
                return next((one for one in await alice.approvals() if one.asker == agent.name), None)

            filling = asyncio.create_task(fill(600))
            asked = await eventually(approval)
            assert asked.details["request"]["fields"] == {"name": "Ada Example", "email": "ada@example.com"}
            assert "POST" not in [method for method, _, _ in site.requests]
            await alice.approve(asked.id)
            assert (await filling)[1].outcome == "READY"
            [step] = squad.alice.json("run", "steps")[0]["steps"]
            assert (step["url"], step["trigger"]) == (f"{site.url}/survey/start", "pressing 'Next'")

            assert squad.alice.json("run", "steps", "--forget", site.url) == [{"steps": []}]
            id, unanswered = await fill(0.5)
            assert unanswered.cause == "undeclared_request" and f"squadbus run allow {id}" in unanswered.detail
            assert squad.alice.json("run", "allow", id, "--as", "helper", status=1)[0]["code"] == "not_a_person"
            squad.alice.json("run", "allow", id)
            assert (await fill(0, id))[1].outcome == "READY"

            site.pages["/survey/2"] = "Thank you"
            assert (await fill(0))[1].cause == "submission_unknown"
            assert squad.alice.json("run", "steps") == [{"steps": []}]
        assert site.submissions == []


async def test_it_refuses_before_the_browser_goes_anywhere(squad):
    with serve() as site, serve() as other:
        async with squad.alice.connect(unique("browser")) as agent:
            worker = BrowserWorker(agent, [site.url])
            elsewhere = await agent.offer("Elsewhere", data=six_jobs(other.url)["contact"], to=agent.name)
            assert (await worker.work(await agent.claim(elsewhere.id))).cause == "origin_not_allowed"

            again = await agent.offer("Again", data=six_jobs(site.url)["contact"] | {"submit": True}, to=agent.name)
            crashed = await agent.claim(again.id)
            await crashed.add_step("submitting")
            await crashed.release()
            assert (await worker.work(await agent.claim(again.id))).cause == "submission_unknown"

            untouched = await agent.offer("Untouched", to=agent.name)
            arguments = "run", "browser", untouched.id, "--allow", site.url, "--chromium", "false"
            assert squad.alice.json(*arguments, status=1)[0]["code"] == "browser_unavailable"
            assert (await agent.handoff(untouched.id)).fence == 0
        assert site.requests == other.requests == []
