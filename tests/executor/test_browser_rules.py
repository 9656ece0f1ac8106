"""The request guard and the label matcher, without a browser."""

import pytest

from squadbus.executor.browser.fields import Field, Match, Option, match_label, match_option
from squadbus.executor.browser.guard import Guard, Origin, Request
from squadbus.executor.browser.job import FormJob, RequestPattern

SITE = "https://forms.example"


def guard_holding_data(**job):
    guard = Guard(FormJob(f"{SITE}/form", **job), [Origin.of(SITE)])
    guard.entering("ada@example.com")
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


def test_a_permitted_submission_passes_once():
    guard = guard_holding_data(submission=RequestPattern("/send"))
    guard.permit_submission({"email": "a"})
    bodies = ["email=b", "email=a&token=1", "email=a&token=1"]
    assert [guard.admit(Request("POST", f"{SITE}/send", body=body)) for body in bodies] == [False, True, False]


def test_labels():
    own, referee = Field(0, "text", "Name *", "You"), Field(1, "text", "Name", "Referee")
    email, phone = Field(2, "text", "E-Mail (required):"), Field(3, "text", "Your phone")
    page = [own, referee, email, phone]
    keys = ["Name", "Referee / Name", "email", "Work phone", "Your age"]
    assert [match_label(field, page, keys, ()) for field in page] == [
        Match("Name"),
        Match("Referee / Name"),
        Match("email"),
        Match(candidates=("Work phone",)),
    ]
    assert match_label(referee, page, ["Name"], ()) == Match(candidates=("Name",))


def test_options_are_not_guessed():
    field = Field(0, "select", "Years", options=(Option("< 5", 0), Option("Five  or more", 1)))
    assert match_option(field, "five or more").certain == "Five  or more"
    assert match_option(field, "> 5").certain is None
