"""Any other program's own report of its usage: lines shaped like `Spend`."""

import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from squadbus.base.growing_file import GrowingFile
from squadbus.vendors.transcripts import Feed, Source, Spend


class UsageFile(Feed):
    """When each line was first seen is kept, for after a restart."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._times_file = Path(source.path).with_suffix(".times")
        times = b"".join(GrowingFile(self._times_file).new_lines())
        self._times = [float(at) for at in re.findall(rb"\d+\.\d+", times)]
        self._lines = 0
        self._complaint = ""

    def poll(self) -> None:
        for line in self._file.new_lines():
            self._lines += 1
            self._complaint = self._count_line(self._lines, line) or self._complaint
        # A last line with no line break counts as it stands, and is read again in case it is still being written.
        last = self._file.unfinished
        self.complaint = (self._count_line(self._lines + 1, last) if last else "") or self._complaint

    def _count_line(self, number: int, line: bytes) -> str:
        """Returns why the line does not count, if it does not."""
        if number > len(self._times):
            self._times.append(time.time())
            with suppress(OSError), self._times_file.open("a") as file:  # A full disk must not hide what is spent.
                print(self._times[-1], file=file)
        at = self._times[number - 1]
        try:
            if text := line.decode("utf-8-sig").strip():
                spend = msgspec.json.decode(text, type=Spend)
                if not spend.input and not spend.output and spend.usd is None:
                    raise ValueError("It has no `input`, `output` or `usd`")
                self.spends[str(number)] = msgspec.structs.replace(spend, at=at)
        except (ValueError, RecursionError) as error:
            if line.endswith(b"\n"):
                self.spends[str(number)] = Spend(at=at)
            return f"Line {number} of its usage file is not counted: {error}"
        return ""
