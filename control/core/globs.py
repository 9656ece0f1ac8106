"""Path globs, and whether two of them could ever name the same file.

`*` and `?` stay within one segment, and `**` spans any number of them. Brackets are plain characters, since folders
such as `[id]` are common. A glob also covers everything below what it matches. Letter case is ignored, because on
many machines it does not tell files apart.
"""

import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

LONGEST_GLOB = 300
MOST_WILDCARDS = 8
WILDCARDS = frozenset("*?")


def normal_glob(glob: str) -> str:
    """The one spelling of a glob relative to a repository's root. Raises `ValueError`."""
    normal = posixpath.normpath(unicodedata.normalize("NFC", glob))
    if not glob or normal.startswith("/") or normal.split("/")[0] == "..":
        raise ValueError(f"{glob!r} is not inside the repository. Give a path relative to its root.")
    if len(normal) > LONGEST_GLOB or normal.count("*") + normal.count("?") > MOST_WILDCARDS:
        raise ValueError(f"A path is limited to {LONGEST_GLOB} characters, {MOST_WILDCARDS} of them wildcards.")
    if "{" in normal and "," in normal:
        raise ValueError(f"{glob!r}: braces are not expanded. Give each alternative as a path of its own.")
    return "**" if normal == "." else normal


def overlap(first: str, second: str) -> bool:
    """Whether two normal globs could match one file, or one matches a folder that the other goes through."""
    if not (_head(first).startswith(_head(second)) or _head(second).startswith(_head(first))):
        return False
    one, other = _segments(first), _segments(second)
    return _matches_part(one, other) or _matches_part(other, one)


def covers(glob: str, path: str) -> bool:
    """Whether `glob` covers the file at `path`, in which no character is special."""
    literal = path.replace("*", "\0").replace("?", "\0")
    return _head(literal).startswith(_head(glob).rstrip("/")) and _matches_part(_segments(glob), _segments(literal))


@lru_cache(maxsize=16_384)
def _head(glob: str) -> str:
    """What comes before the first wildcard, which tells most pairs apart at once."""
    return "/".join(_segments(glob)).partition("*")[0].partition("?")[0]


def _segments(glob: str) -> list[str]:
    return unicodedata.normalize("NFC", glob).lower().split("/")


def _matches_part(glob: list[str], other: list[str]) -> bool:
    # A folder that only `**` stands for does not count, or `main.py` would overlap `**/*.md` through `main.py/x.md`.
    lengths = [length for length in range(1, len(other)) if other[length - 1] != "**"]
    return any(_intersect(glob, other[:length], "**", _segments_meet) for length in (*lengths, len(other)))


def _segments_meet(first: str, second: str) -> bool:
    if first == second or WILDCARDS.isdisjoint(first + second):
        return first == second
    return _intersect(first, second, "*", lambda one, other: one == other or "?" in (one, other))


def _intersect(first: Sequence[str], second: Sequence[str], star: str, meet: Callable[[str, str], bool]) -> bool:
    """Whether two patterns, of characters or of segments, have a match in common. Never backtracks."""

    def agree(one: Sequence[str], other: Sequence[str]) -> bool:
        return all(map(meet, one, other))

    if star not in first:
        first, second = second, first
    if star not in first:
        return len(first) == len(second) and agree(first, second)
    head, *middle, tail = _split(first, star)
    if star in second:
        # Each one's star can absorb the other's middle, so only the ends can disagree.
        pieces = _split(second, star)
        return agree(head, pieces[0]) and agree(tail[::-1], pieces[-1][::-1])
    start, end = len(head), len(second) - len(tail)
    if start > end or not agree(head, second) or not agree(tail, second[end:]):
        return False
    for piece in middle:
        places = (place for place in range(start, end - len(piece) + 1) if agree(piece, second[place:]))
        if (found := next(places, None)) is None:
            return False
        start = found + len(piece)
    return True


def _split(pattern: Sequence[str], star: str) -> list[Sequence[str]]:
    stars = [place for place, part in enumerate(pattern) if part == star]
    return [pattern[after + 1 : before] for after, before in pairwise((-1, *stars, len(pattern)))]
