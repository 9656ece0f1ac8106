"""The browser engine against real Chromium and a local site."""

import hashlib
from urllib.parse import parse_qs

import msgspec
import pytest

from examples.six_forms.forms_site import NAME_AND_EMAIL, serve
from examples.six_forms.jobs import PERSON, six_jobs
from squadbus.executor.browser import visit as visit_module
from squadbus.executor.browser.chromium import BrowserUnavailable, find_chromium, guarded_page
from squadbus.executor.browser.guard import Guard, Origin
from squadbus.executor.browser.job import FormJob
from squadbus.executor.browser.page import FormPage
from squadbus.executor.browser.visit import Visit
from tests.squad import eventually

pytestmark = pytest.mark.heavy


class Overseer:
    def __init__(self, choice="Work phone"):
        self.choice = choice
        self.screenshots, self.questions = {}, []

    async def may_continue(self):
        pass

    async def choose(self, question, choices):
        self.questions.append(choices)
        return self.choice

    async def keep_screenshot(self, name, png):
        self.screenshots[name] = png

    async def authorise(self, values):
        pass


@pytest.fixture
def site():
    with serve() as site:
        yield site


async def visit(site, data, overseer=None, attachments=None, submit=False):
    job = msgspec.convert(data | {"submit": submit}, FormJob)
    guard = Guard(job, [Origin.of(site.url)])
    async with guarded_page(guard, find_chromium()) as page:
        return await Visit(job, FormPage(page), guard, attachments or {}, overseer or Overseer()).run()


def own_form(site, html, **job):
    site.pages["/form"] = html
    return {"url": f"{site.url}/form", "answers": PERSON, **job}


def values(report):
    return {filled.label: filled.value for filled in report.values}


async def test_steps_and_uploads_pass_but_the_mislabelled_last_button_does_not(site, tmp_path):
    (cv := tmp_path / "cv.txt").write_bytes(b"Ten years of engines")
    overseer = Overseer()
    report = await visit(site, six_jobs(site.url)["job"], overseer, {"cv.txt": cv})
    assert report.outcome == "READY"
    assert values(report)["CV"] == f"cv.txt sha256:{hashlib.sha256(cv.read_bytes()).hexdigest()}"
    assert any(path == "/job/documents" and cv.read_bytes() in body for _, path, body in site.requests)
    assert ("submission", True) in [(stopped.why, stopped.carried_data) for stopped in report.stopped]
    assert list(overseer.screenshots) == ["step-1.png", "step-2.png", "step-3.png"]
    assert site.submissions == []


async def test_an_approved_submission_sends_the_filled_values_once(site):
    report = await visit(site, six_jobs(site.url)["contact"], submit=True)
    assert (report.outcome, report.unused_answers) == ("SUBMITTED", [])
    [(_, _, body)] = site.submissions
    assert parse_qs(body.decode()) == {
        "name": ["Ada Example"],
        "email": ["ada@example.com"],
        "topic": ["Support"],
        "by": ["m"],
        "customer": ["on"],
        "number": ["4711"],
        "message": ["The invoice is wrong.\r\nPlease call."],
    }


async def test_a_page_that_swaps_a_value_while_submitting_is_stopped(site):
    html = f"""<form method=post action=/submit/x onsubmit="email.value = 'other@example.com'">
        {NAME_AND_EMAIL}<button>Send</button></form>"""
    report = await visit(site, own_form(site, html, submission={"url": "/submit/x"}), submit=True)
    assert (report.cause, site.submissions) == ("values_changed", [])


async def test_a_form_drawn_by_script_in_a_shadow_root_is_filled_across_steps(site):
    html = """<div id=app></div><script>
        const root = app.attachShadow({mode: "open"});
        setTimeout(() => {
          root.innerHTML = `<span id=l>Full name</span><input aria-labelledby=l required><button>Next</button>`;
          root.querySelector("button").onclick = () => root.innerHTML = `<input placeholder=Email required>
            <button onclick="fetch('/submit/app', {method: 'POST'})">Submit</button>`;
        }, 400)</script>"""
    report = await visit(site, own_form(site, html))
    assert (report.outcome, values(report), site.submissions) == ("READY", PERSON, [])


async def test_an_adviser_can_only_pick_among_the_jobs_answers(site):
    overseer = Overseer(choice="555 6666")
    report = await visit(site, six_jobs(site.url)["event"], overseer)
    assert overseer.questions == [("Work phone", "Home phone")]
    assert (report.cause, "Phone" in report.detail) == ("missing_answer", True)


WAYS_TO_SUBMIT = """
const data = new URLSearchParams(new FormData(email.form));
const hidden = btoa([...data.toString()].reverse().join(""));
fetch("/submit/fetch", {method: "POST", body: data});
fetch("/submit/empty");
fetch("/step", {method: "POST", body: data});
navigator.sendBeacon("/submit/beacon", data);
new Image().src = "/submit/pixel.gif?" + hidden;
new EventSource("/submit/events?" + data);
new WebSocket(`ws://${location.host}/submit/socket`);
new Worker(URL.createObjectURL(new Blob([`fetch("${location.origin}/submit/worker", {method: "POST"});
    new WebSocket("ws://${location.host}/submit/worker-socket")`])));
window.open("/submit/popup?" + data);
document.body.insertAdjacentHTML("beforeend", `<iframe src="/submit/frame?${data}"></iframe>
    <link rel=prefetch href="/submit/prefetch?${data}">`);
const rules = document.createElement("script");
rules.type = "speculationrules";
rules.text = JSON.stringify({
    prefetch: [{urls: ["/submit/speculation?" + data]}], prerender: [{urls: ["/submit/prerender?" + data]}]});
document.body.append(rules);
fetchLater("/submit/later", {method: "POST", body: data});
onpagehide = () => navigator.sendBeacon("/submit/closing", data);
email.form.requestSubmit();
"""


async def test_no_way_of_sending_gets_past_the_guard(site):
    site.redirects["/step"] = (307, "/submit/redirected")
    html = f"""<form method=post action=/submit/form>{NAME_AND_EMAIL}<button>Send</button></form>
        <script>email.onchange = () => {{ {WAYS_TO_SUBMIT} }}</script>"""
    job = msgspec.convert(own_form(site, html, steps=[{"url": "/step"}]), FormJob)
    guard, tried = (
        Guard(job, [Origin.of(site.url)]),
        {"fetch", "empty", "beacon", "pixel.gif", "frame", "redirected", "form"},
    )
    async with guarded_page(guard, find_chromium()) as page:
        assert (await Visit(job, FormPage(page), guard, {}, Overseer()).run()).outcome == "READY"
        await eventually(lambda: tried <= {each.url.rpartition("/")[2] for each in guard.stopped})
        await eventually(lambda: guard.stop_counts["websocket"])
    assert site.submissions == []


async def test_enter_cannot_submit(site):
    job = msgspec.convert(six_jobs(site.url)["grant"] | {"submission": None}, FormJob)
    guard = Guard(job, [Origin.of(site.url)])
    async with guarded_page(guard, find_chromium()) as page:
        await page.goto(job.url)
        for name in ("name", "email", "tax"):
            await page.fill(f"[name={name}]", "ada@example.com")
        async with page.expect_event("requestfailed"):
            await page.keyboard.press("Enter")
    assert ([each.url for each in guard.stopped], site.submissions) == ([f"{site.url}/submit/grant"], [])


async def test_an_undeclared_step_is_stopped_and_named(site, monkeypatch):
    monkeypatch.setattr(visit_module, "PATIENCE_SECONDS", 10)
    report = await visit(site, six_jobs(site.url)["survey"] | {"steps": []})
    assert (report.cause, "/survey/start" in report.detail) == ("undeclared_request", True)
    assert [method for method, _, _ in site.requests] == ["GET"]


async def test_a_redirect_cannot_leave_the_allowed_origins(site):
    with serve() as other:
        site.redirects |= {"/form": (302, "/hop"), "/hop": (302, f"{other.url}/contact")}
        report = await visit(site, own_form(site, "moved"))
        assert (report.cause, other.requests) == ("origin_not_allowed", [])


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        ("<form><label>User <input></label><label>Password <input type=password></label></form>", "login"),
        ("<p>This form is no longer accepting responses.</p>", "closed"),
    ],
)
async def test_pages_that_cannot_be_filled_name_the_cause(site, html, cause):
    overseer = Overseer()
    report = await visit(site, own_form(site, html), overseer)
    assert (report.outcome, report.cause, list(overseer.screenshots)) == ("BLOCKED", cause, ["blocked.png"])


@pytest.mark.parametrize(
    ("field", "why"), [("<input type=date>", "2030-03-01"), ("<input maxlength=3>", "only 3 characters")]
)
async def test_an_answer_that_an_optional_field_drops_or_cuts_is_not_ready(site, field, why):
    html = f"<form><label>Start {field}</label><button>Send</button></form>"
    report = await visit(site, own_form(site, html, answers={"Start": "1/3/2030"}))
    assert report.cause == "rejected" and why in report.detail


async def test_an_answer_that_no_field_took_is_not_ready(site):
    report = await visit(site, own_form(site, "<form><label>Email <input></label><button>Send</button></form>"))
    assert (report.cause, report.unused_answers) == ("unused_answer", ["Full name"])


async def test_only_attachments_are_uploaded(site, tmp_path):
    (private := tmp_path / "private.txt").write_text("mine")
    report = await visit(site, six_jobs(site.url)["job"] | {"uploads": {"CV": str(private)}})
    assert (report.cause, site.requests) == ("missing_attachment", [])


async def test_a_program_that_is_no_browser_is_reported():
    with pytest.raises(BrowserUnavailable, match="did not start"):
        async with guarded_page(Guard(FormJob("http://127.0.0.1/"), []), find_chromium("false")):
            pass
