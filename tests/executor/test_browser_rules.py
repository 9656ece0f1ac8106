"""The request guard and the label matcher, without a browser."""

import json
from base64 import b64encode

import pytest

from squadbus.executor.browser import chromium
from squadbus.executor.browser.fields import Field
from squadbus.executor.browser.guard import Activity, Guard
from squadbus.executor.browser.job import FormJob, RequestPattern, SiteStep
from squadbus.executor.browser.matching import assign, match_option
from squadbus.executor.browser.requests import Origin, Request
from squadbus.executor.browser.values import holds_text, why_not_held
from squadbus.executor.browser.worker import read_choice
from squadbus.executor.task.reading import Unusable

SITE = "https://forms.example"


def guard_holding_data(**job):
    guard = Guard(FormJob(f"{SITE}/form", **job), [Origin.of(SITE)])
    guard.begin(Activity("typing", "Email", "ada@example.com"))
    return guard


@pytest.mark.parametrize(
    ("sent", "admitted"),
    [
        (Request("GET", f"{SITE}/app.js?v=3", "Script"), True),
        (Request("GET", f"{SITE}:443/step-2", redirected=True), True),
        (Request("GET", f"{SITE}/done?e=ada%40example.com", redirected=True), False),
        (Request("GET", f"{SITE}/confirm"), False),
        (Request("GET", f"{SITE}/confirm", "Image"), False),
        (Request("GET", f"{SITE}/a.gif?v=YWRhQGV4YW1wbGUuY29t", "Image"), False),
        (Request("POST", f"{SITE}/app.js", "Script"), False),
        (Request("GET", f"{SITE}.other.example/app.js", "Script"), False),
        (Request("GET", "http://forms.example/app.js", "Script"), False),
        (Request("GET", "file:///app.js", "Script"), False),
    ],
)
def test_undeclared_requests(sent, admitted):
    assert guard_holding_data().admit(sent) is admitted


def test_a_step_passes_as_often_as_declared():
    guard = guard_holding_data(steps=(RequestPattern("/wizard/*", times=2),))
    assert [guard.admit(Request("POST", f"{SITE}/wizard/x")) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    ("typed", "sent"), [("/send", "/send"), ("/übermitteln jetzt", "/%C3%BCbermitteln%20jetzt"), ("/a[1]", "/a[1]")]
)
def test_a_wide_step_never_lets_the_submission_through(typed, sent):
    guard = guard_holding_data(steps=(RequestPattern("/*", times=9),), submission=RequestPattern(typed))
    assert not guard.admit(Request("POST", SITE + sent))


def test_a_form_that_submits_to_its_own_address_can_be_opened():
    guard = Guard(FormJob(f"{SITE}#form", submission=RequestPattern("", "GET")), [Origin.of(SITE)])
    assert guard.admit(Request("GET", f"{SITE}/"))
    assert not guard.admit(Request("GET", f"{SITE}/?email=prefilled"))


@pytest.mark.parametrize(
    "body", ["page={}", '{{"page": {}}}', '--x\r\nContent-Disposition: form-data; name="page"\r\n\r\n{}\r\n--x--']
)
def test_fields_tell_a_step_from_the_submission_at_one_address(body):
    guard = guard_holding_data(steps=(RequestPattern("", fields={"page": 1}),), submission=RequestPattern(""))
    assert not guard.admit(Request("POST", f"{SITE}/form", body=body.format(2)))
    assert guard.admit(Request("POST", f"{SITE}/form", body=body.format(1)))


def fetch(path, body=None, method="POST"):
    return Request("GET" if body is None else method, SITE + path, "Fetch", "" if body is None else json.dumps(body))


def multipart(*files):
    part = '--x\r\nContent-Disposition: form-data; name="part"; filename="{}"\r\n\r\n\r\n'
    return "".join(map(part.format, files)) + "--x--"


SEARCHING, UPLOADING = Activity("searching", "City", "Oslo"), Activity("uploading", "CV", "cv.pdf")
NEXT = Activity("pressing", "Next", page="one")
ENCODED = b64encode(b'{"email": "ada@example.com"}').decode()


@pytest.mark.parametrize(
    ("activity", "sent", "admitted"),
    [
        (SEARCHING, fetch("/places?q=Osl"), True),
        (SEARCHING, fetch("/places", {"prefix": "Osl"}), True),
        (SEARCHING, fetch("/graphql", {"query": "query Places { places }", "variables": {"text": "Oslo"}}), True),
        (SEARCHING, fetch("/graphql", {"query": "mutation Save { save }", "variables": {"city": "Oslo"}}), False),
        (SEARCHING, fetch("/places?q=Oslo&e=ADA%40example.com"), False),
        (SEARCHING, fetch("/places", {"q": "Oslo", "state": ENCODED}), False),
        (SEARCHING, fetch("/finish?q=Oslo"), False),
        (UPLOADING, fetch("/presign", {"name": "cv.pdf"}), True),
        (UPLOADING, fetch("/uploads/7/complete", {}), True),
        (UPLOADING, fetch("/o/1", {"content": b64encode(b"CV of ada@example.com").decode()}), True),
        (UPLOADING, fetch("/upload", {"file": "cv.pdf", "email": "ada@example.com"}), False),
        (UPLOADING, fetch("/applications", {"file": "cv.pdf"}), False),
        (UPLOADING, Request("POST", f"{SITE}/upload", "Fetch", multipart("cv.pdf"), streams=True), True),
        (UPLOADING, Request("POST", f"{SITE}/upload", "Fetch", multipart("cv.pdf", "blob"), streams=True), False),
        (NEXT, fetch("/pages/2"), True),
        (NEXT, fetch("/pages", {"number": 2}), True),
        (NEXT, fetch("/save", {"email": "ada@example.com"}), False),
        (NEXT, fetch("/save", {"data": ENCODED[::-1]}), False),
        (NEXT, Request("POST", f"{SITE}/page"), False),
        (NEXT, fetch("/confirm"), False),
        (NEXT, fetch("/save", {"text": "<p>ada@<b>example</b>.com</p>"}), False),
    ],
)
def test_what_passes_depends_on_what_is_being_done(activity, sent, admitted):
    guard = guard_holding_data()
    guard.entered.add_file("cv.pdf", b"CV of ada@example.com")
    guard.begin(activity)
    assert guard.admit(sent) is admitted


def test_apply_may_load_the_form_but_not_send_it():
    def admits(sent, has_fields=False):
        guard = Guard(FormJob(f"{SITE}/form", {"Name": "Ada"}), [Origin.of(SITE)])
        guard.begin(Activity("pressing", "Apply", has_fields=has_fields))
        return guard.admit(sent)

    assert admits(fetch("/definition", {"job": 7}))
    assert not admits(fetch("/jobs/7/apply", {}))
    assert not admits(fetch("/people", {"name": ""}), has_fields=True)


def test_an_empty_request_is_held_once_the_site_has_the_answers():
    guard = guard_holding_data(steps=(RequestPattern("/save"),))
    guard.begin(NEXT)
    assert guard.admit(fetch("/save", {"email": "ada@example.com"})) and guard.admit(fetch("/pages/2"))
    guard.begin(Activity("pressing", "Continue", page="two"))
    assert not guard.admit(fetch("/go")) and not guard.admit(fetch("/go", {}))


def test_an_allowed_step_does_not_cover_the_same_address_on_another_page_or_button():
    save = fetch("/wizard/4711", {"email": "ada@example.com"})
    (guard := guard_holding_data()).begin(NEXT)
    assert not guard.admit(save)
    step, _ = guard.blame(guard.held[0], "").needed

    def admits(activity):
        guard = Guard(FormJob(f"{SITE}/other-form"), [Origin.of(SITE)], [step])
        guard.begin(Activity("typing", "Email", "ada@example.com"))
        guard.begin(activity)
        return guard.admit(fetch("/wizard/815", {"email": "ada@example.com"}))

    assert admits(NEXT) and admits(Activity("pressing", "Next", page="two", steps_left=1))
    assert not admits(Activity("pressing", "Next", page="last"))
    assert not admits(Activity("pressing", "Submit", page="one"))


@pytest.mark.parametrize(("steps_left", "admitted"), [(None, True), (0, False)])
def test_an_allowed_save_covers_each_page_but_the_last(steps_left, admitted):
    step = SiteStep(SITE, "POST", f"{SITE}/save", trigger="pressing 'Next'", page="one")
    guard = Guard(FormJob(f"{SITE}/form"), [Origin.of(SITE)], [step])
    guard.begin(Activity("pressing", "Next", page="two", steps_left=steps_left))
    assert guard.admit(fetch("/save", {})) is admitted


def test_a_declared_submission_waits_for_approval_once():
    guard, sent = guard_holding_data(submission=RequestPattern("/in")), Request("POST", f"{SITE}/in")
    assert not guard.needs_approval(sent)
    guard.begin(Activity("submitting", "Send"))
    assert guard.needs_approval(sent)
    guard.released(sent)
    assert not guard.needs_approval(sent) and not guard.admit(sent)


@pytest.mark.parametrize(
    ("label", "key", "fits"),
    [
        ("Legal name (as on passport) *", "Legal name", True),
        ("3. E-Mail address (required):", "email", True),
        ("Surname", "Last name", True),
        ("Location (City)", "Location (City)", True),
        ("Why us? Tell us in a few words.", "Why us", True),
        ("Company name", "Name", False),
        ("Name of referee", "Name", False),
        ("Your phone", "Work phone", False),
        ("C++ experience", "C experience", False),
    ],
)
def test_a_key_must_say_the_same_as_the_label(label, key, fits):
    assert list(assign([Field(0, "text", (label,))], [key], []).values()) == [key] * fits


def test_fields_with_one_label_need_their_heading():
    own, referee = Field(0, "text", ("Name *",), "You"), Field(1, "text", ("Name",), "Referee")
    assert assign([own, referee], ["Name", "Referee / Name"], []) == {
        own.identity: "Name",
        referee.identity: "Referee / Name",
    }
    assert assign([own, referee], ["Name"], []) == {}


def test_options_are_not_guessed():
    labels = ["< 5", "Five  or more", "London, Ontario", "London, England", "Norway (+47)"]
    answers = ["five or more", "> 5", "London", "Norway"]
    assert [match_option(labels, answer) for answer in answers] == ["Five  or more", None, None, "Norway (+47)"]


@pytest.mark.parametrize(
    ("answer", "held", "details", "holds"),
    [
        ("1234.5", "$1,234.50", {}, True),
        ("12.5", "125", {}, False),
        ("+442079460123", "020 7946 0123", {"type": "tel", "hint": "United Kingdom: +44"}, True),
        ("+442079460123", "020 7946 0123", {"type": "tel", "hint": "United States: +1"}, False),
        ("+442079460123", "(442) 079-4601", {"type": "tel"}, False),
        ("2030-03-01", "01/03/2030", {"hint": "DD/MM/YYYY"}, True),
        ("2030-03-01", "01/03/2030", {"hint": "MM/DD/YYYY"}, False),
        ("2030-03-01", "01/03/2030", {}, False),
        ("Ada Example", "Ada", {}, False),
    ],
)
def test_a_page_may_reformat_an_answer_but_not_change_it(answer, held, details, holds):
    assert holds_text(Field(0, "text", ("Field",), value=held, **details), answer) is holds


def test_only_a_date_field_gets_advice_on_dates():
    assert "2030" in why_not_held(Field(0, "text", ("Start",), type="date"), "1/3/30")
    assert "2030" not in why_not_held(Field(0, "combobox", ("Country",)), "Norway")


def test_the_advisers_answer_is_read_as_chat_models_give_it():
    assert (
        read_choice('Sure!\n```json\n{"choice": "work phone", "why": "It fits."}\n```', ("Work phone",)) == "Work phone"
    )
    assert read_choice('{"schema": "choice/1", "choice": null}', ("a",)) is None
    for text in ("a", '{"choice": "b"}', '{"choice": "a"} or {"choice": null}', '{"pick": "a"}'):
        with pytest.raises(Unusable):
            read_choice(text, ("a",))


def test_chrome_is_found_where_macos_keeps_it(tmp_path, monkeypatch):
    chrome = tmp_path / "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    chrome.parent.mkdir(parents=True)
    chrome.touch(0o755)
    monkeypatch.delenv("SQUADBUS_CHROMIUM", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert chromium.find_chromium().endswith("/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
