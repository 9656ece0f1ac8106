from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from squadbus.base.text import UNSAFE_CHARACTER
from squadbus.presence.model import Presence
from squadbus.tui import listings, rows, styled_text
from squadbus.tui.picture import FEED_RECORDS, Picture
from squadbus.tui.row_models import key_of
from tests.tui.records import START, moved, offered, record


def picture_of(*records):
    picture = Picture("acme", "alice")
    for one in records:
        picture.apply(one)
        picture.show(one)
    return picture


def alert(sender, state, kind="alert"):
    return record(kind, sender, data={"id": "p1", "agent": "bob/coder", "state": state})


def test_the_board_puts_trouble_first_and_counts_by_batch():
    picture = picture_of(
        *(offered(f"acme-{n}", batch="b") for n in (1, 2, 3)), moved("acme-1", "done"), moved("acme-3", "blocked")
    )
    heading, *listed = listings.handoffs(picture)
    assert heading.counts == {"done": 1, "offered": 1, "blocked": 1}
    assert [handoff.id for handoff in listed] == ["acme-3", "acme-2", "acme-1"]
    assert [handoff.id for handoff in listings.needs(picture)] == ["acme-3"]


def test_a_batch_in_trouble_leads_and_the_latest_finished_work_comes_first():
    picture = picture_of(
        *(offered(f"acme-{n}", batch=batch) for n, batch in enumerate("aabc")),
        moved("acme-0", "done"),
        moved("acme-1", "done", changed_at=START),
        moved("acme-3", "orphaned"),
    )
    listed = [key_of(thing) for thing in listings.handoffs(picture)]
    assert listed == ["batch:c", "acme-3", "batch:b", "acme-2", "batch:a", "acme-1", "acme-0"]


def test_a_filter_wants_every_word_and_none_after_a_minus():
    picture = picture_of(offered("acme-1", "Red fence"), offered("acme-2", "Red door"), offered("acme-3", "Blue door"))
    assert [one.id for one in listings.matching(picture.handoffs.values(), "DOOR  red")] == ["acme-2"]
    assert [one.id for one in listings.matching(picture.handoffs.values(), "door -red")] == ["acme-3"]


def test_an_alert_is_believed_only_from_the_agents_own_member():
    assert listings.needs(picture_of(alert("eve/supervisor", "dead"))) == []
    picture = picture_of(alert("bob/supervisor", "dead"), alert("eve/supervisor", "working", "supervision"))
    assert [report.state for report in listings.needs(picture)] == ["dead"]
    picture.apply(alert("bob/supervisor", "working", "supervision"))
    assert listings.needs(picture) == []


def test_the_alert_for_a_dead_process_ends_when_the_agent_is_back_or_after_an_hour():
    picture = picture_of(record("alert", data={"id": "1", "agent": "bob/x", "state": "dead", "since": START / 1000}))
    picture.now = START + 60_000
    assert listings.needs(picture)
    picture.roster["bob/x"] = Presence("bob/x", "idle", last_heartbeat=START + 1000)
    assert not listings.needs(picture)
    picture.roster, picture.now = {}, START + 3_700_000
    assert not listings.needs(picture)


def test_a_note_cannot_pass_for_a_decision_or_for_presence():
    picture = picture_of(
        offered("acme-1"),
        record("handoff", about=("acme-1",), data={"state": "done"}),
        record("presence", data={"name": "alice/x", "state": "waiting"}),
    )
    assert (picture.handoffs["acme-1"].state, picture.roster) == ("offered", {})


def test_memory_is_bounded_but_open_work_is_never_dropped():
    picture = picture_of(offered("acme-0"), record("mail", to="#c", text="x" * 200_000, data=["y" * 1000]))
    as_backed_up = picture.handoffs["acme-0"]
    picture.apply(moved("acme-0", "done"))
    picture.set_open_handoffs([as_backed_up])
    assert len(picture.feed[-1].text) <= 1000 and picture.feed[-1].data is None
    for n in range(1, 3000):
        for one in (offered(f"acme-{n}"), moved(f"acme-{n}", "done")):
            picture.apply(one)
            picture.show(one)
    assert "acme-0" in picture.handoffs and len(picture.handoffs) == 501 and len(picture.feed) == FEED_RECORDS


def test_rates_count_whole_seconds():
    picture = picture_of(*(record("mail", time=START + offset, to="#c") for offset in (0, 999, 2000, 3000)))
    picture.now = START + 3500
    assert picture.rate("mail", 4) == [0, 2, 0, 1]


def test_one_members_pause_is_lifted_without_anothers():
    def pause(event, by):
        data = {"scope": "member:bob", "by": by, "at": START} if event == "paused" else None
        return record("pause", by, event=event, about=("member:bob", f"member:bob {by}"), data=data)

    picture = picture_of(pause("paused", "alice"), pause("paused", "bob"), pause("resumed", "bob"))
    assert [one.by for one in picture.pauses] == ["alice"]


@given(st.text(max_size=120), st.integers(20, 160))
def test_any_text_makes_one_safe_line_of_the_panes_width(text, width):
    picture = picture_of(offered("acme-1", text), record("mail", to="alice", text=text), record("odd", text=text))
    things = [*picture.feed, *picture.handoffs.values(), Presence("bob/x", "waiting", vendor=text, activity=text)]
    for thing in things:
        for draw in (rows.row, rows.need_row):
            spans = styled_text.fitted(draw(thing, picture, width), width)
            line = "".join(span.text for span in spans)
            assert sum(cell_len(span.text) for span in spans) == width
            assert not UNSAFE_CHARACTER.search(line) and "\n" not in line and "\t" not in line


_JSON = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=5), st.lists, max_leaves=3)


@given(_JSON, _JSON, _JSON)
def test_no_report_breaks_the_view(since, detail, usage):
    data = {"id": "p", "agent": "bob/x", "state": "dead", "since": since, "usage": {"usd": usage}}
    picture = picture_of(record("alert", data=data), record("alert", data=data | {"id": "q", "detail": detail}))
    for report in listings.needs(picture):
        assert "dead" in rows.need_row(report, picture, 80)[0].text
