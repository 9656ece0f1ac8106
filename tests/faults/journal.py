"""What each client saw, in its own words. The checker reads nothing else.

Times are the machine's monotonic clock, which every process shares. An operation took effect, if at all, between its
`began` and its `ended`.
"""

import os
import time

import msgspec


class Fact(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    by: str
    began: float
    ended: float
    key: str = ""  # a message's text, a handoff's id or a pause's scope
    fence: int = 0
    detail: str = ""


class Journal:
    """One write for each fact, so `kill -9` loses none that was noted."""

    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self._file = os.open(folder / f"{name.replace('/', '.')}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def note(self, kind, began=None, key="", fence=0, detail=""):
        now = time.monotonic()
        fact = Fact(kind, self.name, now if began is None else began, now, key, fence, detail)
        os.write(self._file, msgspec.json.encode(fact) + b"\n")

    def close(self):
        os.close(self._file)


class Reader:
    """Follows every journal in a folder."""

    def __init__(self, folder):
        self._folder, self._offsets, self._facts = folder, {}, []

    def read(self):
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                lines = file.read().rpartition(b"\n")
            self._offsets[path] = self._offsets.get(path, 0) + len(lines[0] + lines[1])
            self._facts += msgspec.json.Decoder(Fact).decode_lines(lines[0])
        return self._facts
