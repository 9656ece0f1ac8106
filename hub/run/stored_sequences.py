"""Mending a damaged sequence number in a stopped nats-server's files.

The server indexes a block before it looks at any checksum, and makes room for every sequence up to the one that it
reads. One changed high bit so has it take all memory. The number is the only part that its neighbours can tell us, and
the record's checksum covers it: a wrong guess counts as a lost frame, like any other damage.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median_low

_HEADER = struct.Struct("<IQ")  # a record begins with its length and its sequence
_SHORTEST_RECORD = 30
_HAS_HEADERS = 1 << 31
_ERASED, _TOMBSTONE = 1 << 63, 1 << 62
_FAR = 1 << 24  # a block holds 8 MB, so its sequences are never half so far apart


def blocks_by_stream(hub: Path) -> Iterator[list[Path]]:
    """Oldest first, for each stream that has any."""
    for stream in hub.glob("jetstream/*/streams/*/msgs"):
        if blocks := sorted(stream.glob("[0-9]*.blk"), key=lambda block: (len(block.name), block.name)):
            yield blocks


def mend_sequences(hub: Path, *, newest_only: bool = False) -> None:
    """The server reads each stream's newest block as it starts, and the others when asked."""
    for blocks in blocks_by_stream(hub):
        for block in blocks[-1:] if newest_only else blocks:
            with suppress(OSError):  # a file that cannot be read is the server's to report
                _mend(block)


def _mend(block: Path) -> None:
    records = list(_records(block.read_bytes()))
    sequences = [sequence & ~_ERASED for _, _, sequence in records]
    if not records or max(sequences) < _FAR // 2:
        return
    usual = median_low(sequences)
    far = [index for index, sequence in enumerate(sequences) if abs(sequence - usual) >= _FAR // 2]
    if len(far) == 1 and len(records) > 2:
        offset, length, sequence = records[far[0]]
        mended = usual + (sequence - usual + _FAR // 2) % _FAR - _FAR // 2
        with block.open("r+b") as file:
            file.seek(offset)
            file.write(_HEADER.pack(length, max(mended, 0) | sequence & _ERASED))
    elif far or len(records) == 1:
        # Nothing tells which is right. Without its summary the server checks each record, and stops at a bad one.
        block.with_name("index.db").unlink(missing_ok=True)


def _records(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's offset, length and sequence, as stored. A tombstone's sequence may be another block's."""
    offset = 0
    while offset + _SHORTEST_RECORD <= len(content):
        length, sequence = _HEADER.unpack_from(content, offset)
        if not _SHORTEST_RECORD <= (size := length & ~_HAS_HEADERS) <= len(content) - offset:
            return
        if sequence & ~_ERASED and not sequence & _TOMBSTONE:
            yield offset, length, sequence
        offset += size
