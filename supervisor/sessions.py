"""One process's records: finding them, following them, and metering what they say was spent."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from squadbus.base.process import command_of, environment_of
from squadbus.supervisor.launch import WatchedProcess
from squadbus.supervisor.store import Folder
from squadbus.supervisor.usage import Meter, Usage
from squadbus.supervisor.usage_file import UsageFile
from squadbus.vendors.transcripts import TRANSCRIPTS, Feed, Search, Source

START_TIME_ERROR_SECONDS = 1  # The system rounds the time of boot, from which it counts start times.
UNCOUNTED_REPLIES_MAX = 3  # In a row. One can be lost to a broken connection.

# Given an agent's record and the sessions that might be its own: those that it may take.
SourceChooser = Callable[[WatchedProcess, list[Source]], list[Source]]


class SessionRecords:
    def __init__(self, record: WatchedProcess, folder: Folder, sources: list[Source]) -> None:
        """What it finds is added to `sources`."""
        self._record, self._sources = record, sources
        self.transcripts = TRANSCRIPTS[record.vendor] if record.vendor else None
        self._since = record.process.started - START_TIME_ERROR_SECONDS  # A resumed session's old turns are over.
        self.meter = Meter(self._since)
        self.ids = {record.session} if record.session else set()
        self.latest = Feed(Source(""))  # The one that made progress last.
        self.has_worked = False  # Whether anything but its transcripts shows that it has called a model.
        self.are_off: bool | None = None  # Whether it was told to keep no records, once that is known.
        self._feeds = {source: self._open(source) for source in sources}
        prints_json = self.transcripts and record.is_headless
        self.output = self.transcripts.output(Source(str(folder.output))) if self.transcripts and prints_json else None
        if record.vendor is None:
            self.follow([Source(str(folder.usage))])

    @property
    def usage(self) -> Usage:
        total = self.meter.total
        return Usage(uncounted=1) if not total and self._is_unrecorded else total

    @property
    def is_uncountable(self) -> bool:
        """Whether a vendor's CLI works, and what it spends now cannot be counted."""
        return bool(self.transcripts) and (self._is_unrecorded or self.meter.has_lost_count(UNCOUNTED_REPLIES_MAX))

    @property
    def complaint(self) -> str:
        return next(filter(None, (feed.complaint for feed in self._feeds.values())), "")

    @property
    def _is_unrecorded(self) -> bool:
        return self.has_worked and not self.latest.progress_at and not self.meter.has_replies

    def follow(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if source not in self._feeds:
                self._feeds[source] = self._open(source)
                self._sources.append(source)

    def search(self, processes: Sequence[psutil.Process], choose: SourceChooser | None = None) -> None:
        """With `choose`, it also guesses from the folder and the time."""
        record, transcripts = self._record, self.transcripts
        if transcripts is None:
            return
        if self.output:
            self.output.poll()
            self.ids |= {self.output.session} if self.output.session else set()
            self.has_worked |= self.output.has_replied
        if processes and self.are_off is None:
            self.are_off = transcripts.are_off(command_of(processes[0]), environment_of(processes[0]))
            self.has_worked |= self.are_off  # Nothing would show that it had not.
        folder, is_launched = Path(record.data_folder), record.spec is not None
        search = Search(folder, record.cwd, self._since, self.ids, self._sources, processes, is_launched)
        with suppress(OSError):
            self.follow(list(transcripts.certain(search)))
            if choose and not record.is_headless and not self.are_off:
                self.follow(choose(record, [each for each in transcripts.likely(search) if each not in self._feeds]))

    def read(self) -> None:
        for feed in self._feeds.values():
            feed.poll()
            if feed.spends:
                self.meter.record(feed.spends)
                feed.spends = {}
        totals = [spend for feed in self._feeds.values() for spend in feed.totals if spend.at >= self._since]
        # A printed total includes a resumed session's past, which cannot be told apart, so it comes second.
        if not totals and self.output and not (self._feeds and self._record.spec and self._record.spec.command):
            totals = self.output.totals
        self.meter.prefer(totals, self._record.spec.model if self._record.spec else None)
        current = [feed for feed in self._feeds.values() if feed.progress_at >= self._since]
        self.latest = max(current, key=lambda feed: feed.progress_at, default=self.latest)

    def last_words(self) -> str:
        with suppress(OSError):
            spoken = self.transcripts.utterances(self.latest.source) if self.transcripts else ()
            return "".join([each.text for each in spoken if each.kind == "said" and each.text.strip()][-1:])
        return ""

    def _open(self, source: Source) -> Feed:
        return self.transcripts.feed(source) if self.transcripts else UsageFile(source)
