import struct

from hypothesis import given
from hypothesis import strategies as st

from squadbus.hub.run.stored_sequences import mend_sequences

ERASED, TOMBSTONE = 1 << 63, 1 << 62


def records(sequences):
    return b"".join(struct.pack("<IQ", 40, sequence).ljust(40, b"x") for sequence in sequences)


def after_mending(hub, content):
    stream = hub / "jetstream/account/streams/CHANNELS/msgs"
    stream.mkdir(parents=True, exist_ok=True)
    (stream / "index.db").touch()
    (stream / "1.blk").write_bytes(content)
    mend_sequences(hub)
    return (stream / "1.blk").read_bytes(), (stream / "index.db").exists()


@given(
    first=st.integers(1, 2**40),
    steps=st.lists(st.integers(0, 250_000), min_size=3, max_size=9, unique=True),
    which=st.integers(0, 2),
    bit=st.integers(24, 61),
)
def test_a_high_bit_is_put_right_and_a_sound_block_is_left_alone(tmp_path_factory, first, steps, which, bit):
    hub, sequences = tmp_path_factory.mktemp("hub"), [first + step for step in sorted(steps)]
    sequences[-1] |= ERASED
    sound = records([*sequences, 1 | TOMBSTONE])
    assert after_mending(hub, sound) == (sound, True)
    sequences[which] ^= 1 << bit
    if sequences[which] & ~ERASED:  # the server passes over a sequence of 0
        assert after_mending(hub, records([*sequences, 1 | TOMBSTONE])) == (sound, True)


def test_of_two_that_disagree_the_server_must_check_both(tmp_path):
    content = records([1, 2 + 2**40])
    assert after_mending(tmp_path, content) == (content, False)
