"""Forms made of real libraries, given only the address and the answers, and scored by what page and site hold."""

import pytest

from tests.executor.real_forms import serve_real_forms
from tests.executor.visiting import Overseer, visit

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

NAME, EMAIL, LETTER = "Ngozi Eze", "ngozi@example.com", "Dear team,\nI build engines."
CV = f"%PDF-1.4 {NAME} {EMAIL}".encode()
# For each form: the key that a person would write, the answer, and its name in the page's state.
FORMS = {
    "board": [
        ("Full name", NAME, "name"),
        ("Email", EMAIL, "email"),
        ("Phone", "+442079460123", "phone"),
        ("City", "Lagos, Portugal", "city"),
        ("Languages", "English, Hausa", "languages"),
        ("Notice period", "3 months", "notice"),
        ("Available from", "2030-03-01", "start"),
        ("Cover letter", LETTER, "letter"),
        ("CV", "cv.pdf", "cv"),
    ],
    "mui": [
        ("Legal name", NAME, "name"),
        ("Email", EMAIL, "email"),
        ("Country", "Niger", "country"),
        ("Seniority", "Senior", "level"),
        ("Skills", ["Python", "Rust"], "skills"),
        ("Start date", "2030-03-01", "start"),
        ("Date of birth", "1990-12-05", "born"),
        ("Willing to relocate", True, "relocate"),
        ("Do you need a visa?", "No", "visa"),
        ("Python", "4 Stars", "python"),
        ("Years of experience", 7, "years"),
        ("CV", "cv.pdf", "cv"),
    ],
    "headless": [
        ("Name", NAME, "name"),
        ("Team", "Platform", "team"),
        ("Shift", "Night", "shift"),
        ("Remote only", False, "remote"),
        ("I accept the terms", True, "terms"),
        ("Office", "Oslo", "office"),
        ("School", "University of Oslo", "school"),
        ("Contract", "Freelance", "contract"),
        ("Tell me of other jobs", True, "alerts"),
        ("First day", "2030-03-01", "start"),
    ],
    "survey": [
        ("Full name", NAME, "name"),
        ("Country", "Niger", "country"),
        ("Highest degree", "Master", "degree"),
        ("Which days can you work?", ["Monday", "Friday"], "days"),
        ("Do you need a visa?", False, "visa"),
        ("Skills", ["Python", "Rust"], "skills"),
        ("English", 4, "english"),
        ("Level / Rust", "High", "level"),
        ("Why us?", LETTER, "why"),
        ("CV", "cv.pdf", "cv"),
    ],
    "formio": [
        ("Full name", NAME, "name"),
        ("Phone", "2025550123", "phone"),
        ("Expected salary", 65000, "salary"),
        ("Country", "Nigeria", "country"),
        ("Do you need a visa?", False, "visa"),
        ("Days", "Friday", "days"),
        ("I agree", True, "terms"),
        ("CV", "cv.pdf", "cv"),
    ],
}
REQUIRED = ("Full name", "Email", "City", "CV")  # on the job board
HELD_OTHERWISE = {
    "mui": {"python": 4},
    "survey": {"level": {"Rust": "High"}},
    "board": {"cookies": "necessary", "languages": ["English", "Hausa"]},
    "formio": {
        "phone": "(202) 555-0123",
        "country": "nigeria",
        "visa": "no",
        "days": {"monday": False, "friday": True},
    },
}


@pytest.fixture
def site():
    with serve_real_forms() as site:
        yield site


@pytest.fixture
def fill(site, tmp_path):
    async def fill(form, overseer=None, *, only=None, content=CV, **options):
        (cv := tmp_path / "cv.pdf").write_bytes(content)
        answers = {key: answer for key, answer, _ in FORMS[form] if only is None or key in only}
        uploads = {"CV": answers.pop("CV")} if "CV" in answers else {}
        data = {"url": f"{site.url}/{form}", "answers": answers, "uploads": uploads}
        return await visit(site, data, overseer, {"cv.pdf": cv}, **{"origins": [site.storage.url]} | options)

    return fill


def wanted(form):
    return {name: answer for _, answer, name in FORMS[form]} | HELD_OTHERWISE.get(form, {})


@pytest.mark.parametrize("form", ["board", "headless", "survey", "formio"])
async def test_ready_means_that_the_page_holds_every_answer(site, fill, form):
    report = await fill(form, overseer := Overseer())
    assert (report.outcome, report.detail) == ("READY", "")
    assert {name: overseer.page_holds.get(name) for name in wanted(form)} == wanted(form)
    assert (site.storage.stored, site.submissions) == ([CV] * (form in ("board", "survey")), [])


async def test_a_save_between_pages_is_held_until_it_is_allowed(site, fill):
    report = await fill("mui")
    assert (report.cause, str(report.needed_step), site.drafts) == (
        "undeclared_request",
        f"POST {site.url}/api/draft",
        [],
    )

    report = await fill("mui", overseer := Overseer(), allowed=[report.needed_step])
    assert (report.outcome, report.detail) == ("READY", "")
    assert (overseer.page_holds, len(site.drafts), site.submissions) == (wanted("mui"), 1, [])


@pytest.mark.parametrize("approves", [False, True])
async def test_the_approver_sees_the_request_that_the_site_gets(site, fill, approves):
    report = await fill("board", overseer := Overseer(approves=approves), only=REQUIRED, submit=True)
    [shown] = overseer.requests
    assert (report.outcome, len(site.submissions)) == (("SUBMITTED", 1) if approves else ("BLOCKED", 0))
    assert shown.fields["variables.city"] == "Lagos, Portugal"
    for got in site.submissions:
        assert shown.fields == {"query": got["query"]} | {f"variables.{n}": v for n, v in got["variables"].items()}


async def test_a_file_that_the_site_does_not_hold_is_never_ready(site, fill):
    report = await fill("board", only=REQUIRED, origins=[])
    assert (report.cause, site.storage.url in report.detail) == ("origin_not_allowed", True)

    report = await fill("board", only=REQUIRED, content=CV * 100)  # The drop zone turns it down without a word.
    assert (report.cause, "cv.pdf" in report.detail) == ("rejected", True)

    site.storage.upload_status = 500  # The page shows the file all the same.
    report = await fill("board", only=REQUIRED)
    assert (report.cause, "500" in report.detail) == ("rejected", True)


async def test_an_empty_widget_that_only_its_star_calls_required_is_not_ready(fill):
    report = await fill("board", only=("Full name", "Email", "CV"))
    assert (report.cause, "City" in report.detail) == ("missing_answer", True)
