"""The milliseconds that the supervisor takes over one long transcript: `python -m benchmarks.transcripts`."""

import json
import tempfile
import time
import timeit
from datetime import UTC, datetime
from pathlib import Path

import psutil

from squadbus.base.process import ProcessId
from squadbus.supervisor.launch import WatchedProcess
from squadbus.supervisor.sessions import SessionRecords
from squadbus.supervisor.store import Folder
from squadbus.supervisor.usage import Span, Spend, price
from squadbus.vendors.transcripts import Source

MODEL = "claude-sonnet-4-5"


def reply(number):
    message = {"id": str(number), "model": MODEL, "content": [{"type": "text", "text": "word " * 400}]}
    message["usage"] = {"input_tokens": 2000 + number, "output_tokens": 200}
    return json.dumps({"type": "assistant", "timestamp": datetime.now(UTC).isoformat(), "message": message}) + "\n"


def measure(folder, replies):
    transcript, began = folder / "transcript.jsonl", time.time()
    transcript.write_text("".join(map(reply, range(replies))))
    record = WatchedProcess(1, "id", "name", "claude", str(folder), ProcessId.of(psutil.Process()))
    records = SessionRecords(record, Folder(folder), [Source(str(transcript))])

    def count_one_more():
        with transcript.open("a") as file:
            file.write(reply(replies))
        records.read()
        records.meter.by_handoff([Span("acme-1", began)])

    steps = {"count all": records.read, "count one more": count_one_more, "find the last words": records.last_words}
    times = [f"{name} {timeit.timeit(step, number=1) * 1000:.0f}" for name, step in steps.items()]
    assert records.usage.output_tokens == 200 * (replies + 1)
    print(f"{replies:,} replies, {transcript.stat().st_size / 1e6:.0f} MB: {', '.join(times)}")


if __name__ == "__main__":
    price(Spend(MODEL, input=1))  # loads the table of prices
    for size in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), size)
