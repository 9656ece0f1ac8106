from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.cli.moments import parse_moment

NOW = datetime(2027, 3, 10, 12, 30)  # a Wednesday


def milliseconds(moment):
    return round(moment.timestamp() * 1000)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", NOW),
        ("2h", NOW - timedelta(hours=2)),
        (" 1h30m ", NOW - timedelta(minutes=90)),
        ("1.5 Hours ago", NOW - timedelta(minutes=90)),
        ("an hour ago", NOW - timedelta(hours=1)),
        ("2 days, 3 hrs", NOW - timedelta(days=2, hours=3)),
        ("today", datetime(2027, 3, 10)),
        ("Yesterday", datetime(2027, 3, 9)),
        ("yesterday at 3pm", datetime(2027, 3, 9, 15)),
        ("yesterday noon", datetime(2027, 3, 9, 12)),
        ("9:15", datetime(2027, 3, 10, 9, 15)),
        ("23:00", datetime(2027, 3, 9, 23)),
        ("monday 9am", datetime(2027, 3, 8, 9)),
        ("friday", datetime(2027, 3, 5)),
        ("last wednesday", datetime(2027, 3, 3)),
        ("last week", NOW - timedelta(weeks=1)),
        ("5 March", datetime(2027, 3, 5)),
        ("5 mar", datetime(2027, 3, 5)),
        ("Dec 24th", datetime(2026, 12, 24)),
        ("February", datetime(2027, 2, 1)),
        ("2027-02", datetime(2027, 2, 1)),
        ("25/02/2027", datetime(2027, 2, 25)),
        ("02/25/2027 2:05 PM", datetime(2027, 2, 25, 14, 5)),
        ("2027-03-04", datetime(2027, 3, 4)),
        ("2027/03/04 08:00:01.250", datetime(2027, 3, 4, 8, 0, 1, 250_000)),
        ("2030-01-01", datetime(2030, 1, 1)),
        ("2027-03-04T08:00Z", datetime(2027, 3, 4, 8, tzinfo=UTC)),
        ("2027-03-04T08:00:00+02:00", datetime(2027, 3, 4, 6, tzinfo=UTC)),
        ("2027-03-04 08:00 UTC+2", datetime(2027, 3, 4, 6, tzinfo=UTC)),
        ("1804147200", datetime.fromtimestamp(1804147200)),
        ("1804147200500", datetime.fromtimestamp(1804147200.5)),
    ],
)
def test_times_as_people_type_them(typed, meant):
    assert parse_moment(typed, NOW) == milliseconds(meant)


@pytest.mark.parametrize(
    ("typed", "next_one"),
    [
        ("yesterday", datetime(2027, 3, 10)),
        ("2027-03-04", datetime(2027, 3, 5)),
        ("friday", datetime(2027, 3, 6)),
        ("february", datetime(2027, 3, 1)),
        ("9:15:07", datetime(2027, 3, 10, 9, 15, 8)),
    ],
)
def test_the_end_of_a_range_takes_in_all_of_a_day_or_second(typed, next_one):
    assert parse_moment(typed, NOW, end=True) == milliseconds(next_one) - 1


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("03/04/2027", "month"), ("90", "unit"), ("soon", "Try"), ("", "Try"), ("3pm XYZT", "Try"), ("2027-02-30", "Try")],
)
def test_what_is_unclear_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(typed, NOW)


@given(st.text("0123456789 -/:.+hmdTZ", max_size=25) | st.text(max_size=10), st.booleans())
def test_any_text_gives_a_time_or_a_clear_refusal(typed, end):
    try:
        assert 0 <= parse_moment(typed, NOW, end=end) < 2**53
    except ValueError as error:
        assert "Try 2h" in str(error)
