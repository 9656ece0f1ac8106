import pytest

from tests.faults.checker import check
from tests.faults.journal import Fact
from tests.faults.nemesis import schedule


def story(*lines):
    """Each line is (kind, by, key, fence, detail), and ends before the next begins."""
    return [Fact(kind, by, 2.0 * at, 2.0 * at + 1, *rest) for at, (kind, by, *rest) in enumerate(lines)]


SENT, GOT = ("sent", "ann", "m1", 0, "bob"), ("received", "bob", "m1")
FIRST, SECOND = ("granted", "ann", "h", 1, "left"), ("granted", "bob", "h", 2, "left")
DONE = ("completed", "ann", "h", 1, "r"), ("finished", "ann", "h", 0, "r")
PAUSE, LIFT = ("paused", "op", "batch:left"), ("resuming", "op", "batch:left")


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        ([SENT, GOT], []),
        ([SENT], ["lost_write"]),
        ([("offered", "ann", "h", 0, "t")], ["lost_write"]),
        ([FIRST, DONE[0]], ["lost_write"]),
        ([SENT, GOT, GOT], ["duplicate"]),
        ([SENT, GOT, (*GOT, 0, "repeat")], []),
        ([("listed", "ann", "h", 0, "t"), ("listed", "ann", "i", 0, "t")], ["duplicate"]),
        ([FIRST, DONE[0], *DONE], ["duplicate"]),
        ([SENT, ("sent", "ann", "m2", 0, "bob"), ("received", "bob", "m2"), GOT], ["out_of_order"]),
        ([FIRST, ("worked", "ann", "h", 1), SECOND], []),
        ([FIRST, SECOND, ("worked", "ann", "h", 1)], ["two_owners"]),
        ([FIRST, ("granted", "bob", "h", 1)], ["two_owners"]),
        ([SECOND, FIRST], ["two_owners"]),
        ([FIRST, SECOND, ("renewed", "ann", "h", 1)], ["stale_fence"]),
        ([FIRST, SECOND, *DONE], ["stale_fence"]),
        ([FIRST, *DONE, SECOND], ["stale_fence"]),
        ([PAUSE, FIRST, LIFT], ["broken_pause"]),
        ([PAUSE, (*LIFT, 0, "missing")], ["broken_pause"]),
        ([FIRST, PAUSE, ("granted", "bob", "i", 3, "right"), LIFT, SECOND], []),
    ],
)
def test_the_checker_judges_small_histories(lines, kinds):
    assert [violation.kind for violation in check(story(*lines))] == kinds


def test_a_seed_gives_one_schedule_with_every_fault_in_it():
    choices = [("kill", "redis"), ("freeze", "redis"), ("cut", "ann")]
    assert schedule(7, 20, choices) == schedule(7, 20, choices) != schedule(8, 20, choices)
    assert {fault[:2] for fault in schedule(7, 3, choices)} == set(choices)
