import asyncio
import itertools
from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from squadbus.base.errors import Unreachable
from squadbus.bus.nats.replica_reads import is_whole, read_from_all


class Message(NamedTuple):
    sequence: int
    pending: int


def answer(stored, position, most, damaged=(), miscount=0):
    """As nats-server's: a replica's count may leave out its damaged messages, or count some too many."""
    later = [sequence for sequence in stored if sequence > position]
    given = [sequence for sequence in later if sequence not in damaged][:most]
    return [Message(sequence, max(len(later) + miscount - sent, 0)) for sent, sequence in enumerate(given, 1)]


@given(
    stored=st.sets(st.integers(1, 30)).map(sorted),
    damaged=st.sets(st.integers(1, 30), max_size=4),
    miscount=st.integers(-4, 4),
    most=st.integers(1, 30),
    order=st.permutations(["sound", "damaged", "gone"]),
)
def test_one_sound_replica_is_enough_to_read_everything(stored, damaged, miscount, most, order):
    replicas = itertools.cycle(order)

    async def read(position, count):
        if (replica := next(replicas)) == "gone":
            raise Unreachable("no_reply", "")
        return answer(stored, position, count, *((damaged, miscount) if replica == "damaged" else ()))

    async def read_to_the_end():
        got = [0]
        while True:
            batch = answer(stored, got[-1], most, damaged, miscount)
            if not await is_whole(read, got[-1], batch):
                batch, disputed = await read_from_all(read, got[-1], most)
                assert disputed is None or disputed in damaged
            if not batch:
                return got[1:]
            got += [message.sequence for message in batch]

    assert asyncio.run(read_to_the_end()) == stored
