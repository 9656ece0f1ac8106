"""Having a starting nats-server check its files, and keeping a node whose copy then has a hole out of its cluster.

A server that starts without a current summary of a stream checks each record, and cuts a block off at the first bad
one. It says nothing, never fetches those records again, and tells readers that they were deleted.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.bus.wire import subjects
from squadbus.hub.run.stored_sequences import blocks_by_stream

_MARK = "damaged"  # in the stream's folder, so that it goes when the copy does
# These keep one message for each subject, and a node that must replace a damaged one loops for ever.
_ALWAYS_CHECKED = (subjects.DIRECTORY, subjects.LINK_CURSORS)


def is_in_a_cluster(node: Path) -> bool:
    return any(node.glob("jetstream/*/_js_"))


def require_unmarked(node: Path) -> None:
    node = node.absolute()
    if marks := sorted(node.glob(f"jetstream/*/streams/*/{_MARK}")):
        raise Refused(
            "node_damaged",
            f"This node's copy of {' and '.join(mark.parent.name for mark in marks)} is damaged, so it stays out "
            f"of the cluster. Check its disk. If the other nodes are running, delete {node / 'jetstream'} "
            f"and start it again: it copies everything from them. If they are damaged too, delete only "
            f"{' and '.join(map(str, marks))}, start it, and run `squadbus repair` on the hub.",
        )


class CopyCheck:
    """Make it before the server starts. If it is `thorough`, the server will check every record."""

    def __init__(self, node: Path, *, thorough: bool) -> None:
        self._links = node / "blocks-before-start"
        self._before: list[tuple[Path, Path, int]] = []  # a stream's folder, a link to one of its blocks, and its size
        self._remove_links()
        if not is_in_a_cluster(node):  # no other server has what this one would cut off
            return
        for blocks in blocks_by_stream(node):
            if thorough or blocks[0].parents[1].name in _ALWAYS_CHECKED:
                blocks[0].with_name("index.db").unlink(missing_ok=True)
            # A crash can leave half a record at the end, and the server does fetch a missing end again.
            for block in blocks if thorough else blocks[:-1]:
                with suppress(OSError):  # a full disk must not keep the node from starting
                    self._links.mkdir(exist_ok=True)
                    (link := self._links / str(len(self._before))).hardlink_to(block)
                    self._before.append((block.parents[1], link, link.stat().st_size))

    def mark_if_cut(self) -> bool:
        """Once the server has read its streams. A link shows a cut even if the server then deleted the empty block,
        and keeps its size if the server compacted or purged it."""
        cut = {stream for stream, link, size in self._before if link.stat().st_size < size and stream.exists()}
        for stream in cut:
            (stream / _MARK).touch()
        self._remove_links()
        return bool(cut)

    def _remove_links(self) -> None:
        self._before = []
        shutil.rmtree(self._links, ignore_errors=True)
