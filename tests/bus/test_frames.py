import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus import Refused
from squadbus.base.text import one_line, printable
from squadbus.bus.mailbox.read_progress import Progress, letters_in
from squadbus.bus.nats.streams import Stored
from squadbus.bus.wire.frames import Author, Item, Trust, encode
from squadbus.bus.wire.limits import MAX_FRAME_BYTES, check_nesting
from squadbus.bus.wire.mail import INBOX, MAIL_FRAME, START, Mail
from tests.control.tabletop import ROOT, credential

SUBJECT = "mail.aaaaaaaaaa.coder.abcdefghij"
AUTHOR = Author(credential("bob/coder", "abcdefghij"))
WIRE = AUTHOR.seal_one(SUBJECT, Mail("hello", {"n": 1}))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def opened(wire):
    return Trust(ROOT.public).open(wire, SUBJECT, MAIL_FRAME)[0]


@given(st.text(), JSON)
def test_any_mail_comes_back_as_it_was_sent(text, data):
    assert opened(AUTHOR.seal_one(SUBJECT, Mail(text, data))).items[0].body == Mail(text, data)


def test_every_byte_of_a_frame_is_covered():
    for place in range(len(WIRE)):
        with pytest.raises(Refused):
            opened(WIRE[:place] + bytes([WIRE[place] ^ 1]) + WIRE[place + 1 :])


@given(st.integers(0, len(WIRE)), st.binary(min_size=1))
def test_junk_in_a_frame_is_refused_and_nothing_worse(place, junk):
    with pytest.raises(Refused):
        opened(WIRE[:place] + junk + WIRE[place:])


@given(st.lists(st.sampled_from([1, 1000, 300_000, 500_000]), max_size=8))
def test_items_are_split_over_frames_that_fit(sizes):
    wires = list(AUTHOR.seal_all(SUBJECT, [encode(Item(n, Mail("x" * size))) for n, size in enumerate(sizes)]))
    assert all(len(wire) <= MAX_FRAME_BYTES for wire in wires)
    assert [len(item.body.text) for wire in wires for item in opened(wire).items] == sizes


def test_data_that_contains_itself_is_refused():
    loop = []
    loop += [loop] * 100
    with pytest.raises(Refused, match="too_deep"):
        check_nesting(loop)


@given(st.text(st.characters()))
def test_shown_text_cannot_drive_a_terminal(text):
    assert not set(printable(text)) & set("\x1b\x07\r\x08\x9b\u202e")
    assert len(one_line(text).splitlines()) <= 1


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=8), st.data())
def test_however_retries_regroup_items_and_readers_restart_each_is_shown_once_in_order(frames, data):
    """Each frame repeats some items that were sent already, as a retry after a lost ack does."""
    stream, sent = [], 0
    for sequence, (new, repeated) in enumerate(frames, 1):
        numbers = range(max(sent - repeated, 0), sent := sent + new)
        stream.append(
            Stored(sequence, SUBJECT, AUTHOR.seal(SUBJECT, [encode(Item(n, Mail(str(n)))) for n in numbers]), b"")
        )
    position, marks, shown = START, {}, []
    while len(shown) < sent:
        progress, unread = Progress(position, marks), []
        for stored in stream[max(position[0] - 1, 0) :]:
            letters = letters_in(stored, INBOX, Trust(ROOT.public))
            unread += [letter for letter in letters if not progress.is_behind_cursor(letter) and progress.admit(letter)]
            progress.scanned(stored.sequence)
        for letter in unread[: data.draw(st.integers(1, len(unread)))]:
            shown.append(letter.item.n)
            progress.pass_over(letter)
        position, marks = progress.position, progress.marks
    assert shown == list(range(sent))
