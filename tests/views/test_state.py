from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from squadbus.base.text import UNSAFE_CHARACTER, printable
from squadbus.presence.model import Presence
from squadbus.tui import rows, styled_text
from squadbus.tui.page import page_of
from squadbus.views import listings, needs
from squadbus.views.items import key_of
from squadbus.views.source import Lookup
from squadbus.views.state import FEED_RECORDS, ViewState
from tests.tui.records import START, moved, offered, record


def picture_of(*records):
    state = ViewState("acme", "alice")
    for one in records:
        state.apply(one)
        state.show(one)
    return state


def test_the_board_puts_trouble_first_and_counts_by_batch():
    state = picture_of(
        *(offered(f"acme-{n}", batch="b") for n in (1, 2, 3)), moved("acme-1", "done"), moved("acme-3", "blocked")
    )
    heading, *listed = listings.handoffs(state)
    assert heading.counts == {"done": 1, "offered": 1, "blocked": 1}
    assert [handoff.id for handoff in listed] == ["acme-3", "acme-2", "acme-1"]


def test_a_batch_in_trouble_leads_and_the_latest_finished_work_comes_first():
    state = picture_of(
        *(offered(f"acme-{n}", batch=batch) for n, batch in enumerate("aabc")),
        moved("acme-0", "done"),
        moved("acme-1", "done", changed_at=START),
        moved("acme-3", "orphaned"),
    )
    listed = [key_of(item) for item in listings.handoffs(state)]
    assert listed == ["batch:c", "acme-3", "batch:b", "acme-2", "batch:a", "acme-1", "acme-0"]


def test_a_filter_wants_every_word_and_none_after_a_minus():
    state = picture_of(offered("acme-1", "Red fence"), offered("acme-2", "Red door"), offered("acme-3", "Blue door"))
    assert [one.id for one in listings.matching(state.handoffs.values(), "DOOR  red")] == ["acme-2"]
    assert [one.id for one in listings.matching(state.handoffs.values(), "door -red")] == ["acme-3"]


def test_a_note_cannot_pass_for_a_decision_or_for_presence():
    state = picture_of(
        offered("acme-1"),
        record("handoff", about=("acme-1",), data={"state": "done"}),
        record("presence", data={"name": "alice/x", "state": "waiting"}),
    )
    assert (state.handoffs["acme-1"].state, state.roster) == ("offered", {})


def test_memory_is_bounded_but_open_work_is_never_dropped():
    state = picture_of(offered("acme-0"), record("mail", to="#c", text="x" * 200_000, data=["y" * 1000]))
    assert len(state.feed[-1].text) <= 1000 and state.feed[-1].data is None
    for n in range(1, 3000):
        for one in (offered(f"acme-{n}"), moved(f"acme-{n}", "done")):
            state.apply(one)
            state.show(one)
    assert "acme-0" in state.handoffs and len(state.handoffs) == 501 and len(state.feed) == FEED_RECORDS


def test_rates_count_whole_seconds():
    state = picture_of(*(record("mail", time=START + offset, to="#c") for offset in (0, 999, 2000, 3000)))
    state.now = START + 3500
    assert state.rate("mail", 4) == [0, 2, 0, 1]


def test_one_members_pause_is_lifted_without_anothers():
    def pause(event, by):
        data = {"scope": "member:bob", "by": by, "at": START} if event == "paused" else None
        return record("pause", by, event=event, about=("member:bob", f"member:bob {by}"), data=data)

    state = picture_of(pause("paused", "alice"), pause("paused", "bob"), pause("resumed", "bob"))
    assert [one.by for one in state.pauses] == ["alice"]


@given(st.text(max_size=120), st.integers(20, 160))
def test_any_text_makes_one_safe_line_of_the_panes_width(text, width):
    state = picture_of(offered("acme-1", text), record("mail", to="alice", text=text), record("odd", text=text))
    mail = record("mail", to="alice", text=text)
    agent = Presence("bob/x", "waiting", vendor=text, activity=text)
    for item in (*state.feed, *state.handoffs.values(), agent, needs.of_mail(mail), needs.of_agent(agent, START)):
        spans = styled_text.fitted(rows.row(item, state, width), width)
        line = "".join(span.text for span in spans)
        assert sum(cell_len(span.text) for span in spans) == width
        assert not UNSAFE_CHARACTER.search(line) and "\n" not in line and "\t" not in line


@given(st.text(st.sampled_from("ab \n\t日\x1b"), min_size=1, max_size=400), st.integers(20, 100))
def test_a_page_loses_no_character_and_fits_its_width(text, width):
    lines = list(page_of(Lookup(record("odd", "x", text=text)), picture_of()).lines(width))
    assert all(styled_text.width_of(line) <= width for line in lines)
    shown = "".join(span.text for line in lines[1:] for span in line[1:])
    assert "".join(printable(text).split()) in "".join(shown.replace("│", "").split())
