"""The contract of a vendor's `transcripts` part: where its records of a session are, and what they say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
import psutil

from squadbus.base.growing_file import GrowingFile
from squadbus.vendors.catalog import Folder, Parts

Phase = Literal["idle", "model", "tool"]
Row = dict[str, Any]
Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**12)]

# The formats are the vendors' to change. A row that no longer fits is passed over, and the rest are still read.
MISFIT = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Spend(msgspec.Struct, frozen=True):
    """One model reply, as its vendor recorded it. With neither tokens nor dollars, its usage is unknown."""

    model: str = ""
    at: float = 0
    input: Tokens = 0  # Includes what was read from or written to the cache.
    output: Tokens = 0
    cache_read: Tokens = 0
    cache_write: Tokens = 0
    cache_write_1h: Tokens = 0
    usd: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    price_factor: Annotated[float, msgspec.Meta(gt=0, le=1e3)] = 1  # For a tier that costs more than the list price.


class Source(msgspec.Struct, frozen=True):
    path: str
    session: str | None = None  # Where one file holds many sessions.


class Search(NamedTuple):
    """What is known of a process whose records are sought."""

    folder: Path  # The vendor's data folder.
    cwd: str
    started: float
    sessions: set[str]
    known: Sequence[Source] = ()
    processes: Sequence[psutil.Process] = ()
    is_launched: bool = False  # With the flags of the vendor's `launch` part.


class SelfReport(NamedTuple):
    """What a process says of itself, where its vendor keeps such a file."""

    session: str | None = None
    state: Literal["idle", "busy", "waiting"] | None = None
    waiting_for: str | None = None


class Utterance(NamedTuple):
    at: float
    kind: Literal["prompt", "said", "tool", "output"]
    text: str


class Feed:
    """Follows one record as it grows, and holds what it says so far."""

    def __init__(self, source: Source) -> None:
        self.source, self._file = source, GrowingFile(Path(source.path))
        self.phase: Phase | None = None
        self.progress_at = self.tools_since = 0.0
        self.tools: dict[str, str] = {}  # The name of each call that has no result yet.
        self.error: str | None = None  # Why the last model call failed, until there is progress.
        self.complaint = ""  # Why a row was not counted.
        self.spends: dict[str, Spend] = {}  # By reply, since they were last collected.
        self.totals: list[Spend] = []  # The vendor's own sums for the latest process, its subagents included.

    def poll(self) -> None:
        for line in self._file.new_lines():
            with suppress(*MISFIT):
                self.read(msgspec.json.decode(line))

    def read(self, row: Row) -> None:
        raise NotImplementedError

    def advance(self, phase: Phase, at: float) -> None:
        if phase == "idle":
            self.tools.clear()
        self.tools_since = (self.tools_since or at) if self.tools else 0
        self.phase, self.progress_at, self.error = "tool" if self.tools else phase, at, None

    def count(self, reply: str, at: float, spend: Callable[[], Spend]) -> None:
        """A reply whose usage cannot be read still happened."""
        try:
            self.spends[reply] = msgspec.convert(msgspec.to_builtins(spend()), Spend)
        except MISFIT:
            self.spends[reply] = Spend(at=at)


class Output(Feed):
    """Follows what a headless launch prints, which is there also when no transcript is kept."""

    session: str | None = None
    has_replied = False  # Whether a model has.
    reached_cap = False  # Whether the vendor stopped at the cap that it was given.


class Transcripts:
    """A vendor with no `launch` part is not watched, and needs only `folder`, `certain` and its utterances."""

    folder: ClassVar[Folder]  # of its records
    feed: ClassVar[type[Feed]]
    output: ClassVar[type[Output]]
    # These tools start a process or finish at once. Any other may wait quietly, on a server or another agent.
    prompt_tools: ClassVar[frozenset[str]]

    def are_off(self, argv: Sequence[str], environment: Mapping[str, str]) -> bool:
        """Whether such a process has been told to keep none."""
        return False

    def certain(self, search: Search) -> Iterator[Source]:
        """Records that are the process's beyond doubt, those of its subagents among them. Called often."""
        raise NotImplementedError

    def likely(self, search: Search) -> list[Source]:
        """Other sessions of its folder that were written to since it started, oldest first."""
        return []

    def is_named(self, source: Source, session: str) -> bool:
        """Whether this is that session's own record."""
        return session in (source.session or Path(source.path).name)

    def self_report(self, folder: Path, pid: int) -> SelfReport | None:
        return None

    def utterances(self, source: Source) -> Iterator[Utterance]:
        """What was said and done, in order."""
        for row in rows(source):
            with suppress(*MISFIT):
                yield from self.utterances_in(row)

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        raise NotImplementedError


TRANSCRIPTS = Parts[Transcripts]("transcripts")


def rows(source: Source) -> Iterator[Row]:
    for line in GrowingFile(Path(source.path)).new_lines():
        with suppress(*MISFIT):
            yield msgspec.json.decode(line, type=Row)


def time_of(row: Row) -> float:
    return datetime.fromisoformat(row["timestamp"]).timestamp()


def text_of(content: Any) -> str:
    """The words in a string, or in a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    return str((content.get("text") if isinstance(content, dict) else content) or "")


def call_text(tool: str, arguments: Any) -> str:
    """A shell call as its command, and any other with all its arguments."""
    command = (arguments.get("command") or arguments.get("cmd")) if isinstance(arguments, dict) else arguments
    return f"{tool}: {command if isinstance(command, str) else msgspec.json.encode(arguments).decode()}"


def read_object(path: Path, *, first_line: bool = False) -> Row:
    """Somebody else's JSON file, which may be missing or half written."""
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.readline() if first_line else file.read(), type=Row)
    except (OSError, ValueError):
        return {}
