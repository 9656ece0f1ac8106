"""The measuring loop that squadbus and its peers share. It needs only psutil, so it runs in each peer's environment.

Closed loop, 256 bytes of text, every result checked. A warm-up, then the median of three runs, one at a time and with
64 in flight. BENCH_SECS sets a run's length. The CPU time of each process is given too, since a busy machine bends
that far less than it does the clock.
"""

import asyncio
import collections
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

HOST = "127.0.0.1"
PAYLOAD = ("the quick brown fox " * 13)[:256]
SECONDS = float(os.environ.get("BENCH_SECS", 4))
WIDE = 64
FIGURES = "figures: "  # marks the one line of a run's output that is ours, among whatever its libraries print
os.environ.update(DO_NOT_TRACK="1", OTEL_SDK_DISABLED="true", NO_PROXY=HOST, no_proxy=HOST)


def shared_port(name="BENCH_PORT"):
    """A free port, which the processes that this one starts will also be given."""
    if name not in os.environ:
        with socket.create_server((HOST, 0)) as server:
            os.environ[name] = str(server.getsockname()[1])
    return int(os.environ[name])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.05)


def wait_file(path):
    wait_until(Path(path).exists)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def sandbox():
    """Gives a temporary folder and `spawn`, and on the way out stops everything that `spawn` started."""
    children = []
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:

        def spawn(*command, port=None):
            children.append(subprocess.Popen([str(part) for part in command], cwd=folder, stdout=sys.stderr))
            if port:
                wait_until(lambda: _is_listening(port))

        try:
            yield folder, spawn
        finally:
            for child in reversed(children):
                with contextlib.suppress(psutil.Error):
                    for process in [psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)]:
                        with contextlib.suppress(psutil.Error):
                            process.kill()
                child.wait()


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def _check(result):
    if result != PAYLOAD:
        raise AssertionError(f"wrong result: {result!r}")


async def _run_async(operation, width, seconds):
    latencies, ends = [], time.perf_counter() + seconds

    async def lane():
        while (started := time.perf_counter()) < ends:
            _check(await operation())
            latencies.append(time.perf_counter() - started)

    await asyncio.wait_for(asyncio.gather(*(lane() for _ in range(width))), seconds + 60)
    return latencies


async def _run_blocking(pair, width, seconds):
    """For blocking clients: one thread keeps `width` tasks open and waits for the oldest."""
    submit, result = pair
    latencies, window, ends = [], collections.deque(), time.perf_counter() + seconds
    while True:
        while len(window) < width and time.perf_counter() < ends:
            window.append((time.perf_counter(), submit()))
        if not window:
            return latencies
        started, handle = window.popleft()
        _check(result(handle))
        latencies.append(time.perf_counter() - started)


def _cpu_seconds(named):
    """Of this process, all that it has started, and the named ones."""
    me, spent = psutil.Process(), collections.Counter()
    names = dict.fromkeys(me.children(recursive=True), "others") | {me: "caller"}
    for process, name in (names | {process: name for name, process in named.items()}).items():
        with contextlib.suppress(psutil.Error):
            spent[name] += sum(process.cpu_times()[:2])
    return spent


async def _measure(run, operation, name, packages, widths, extra, processes):
    figures = {"name": name, "versions": {package: version(package) for package in packages}, **extra}
    for width in widths:
        await run(operation, width, min(2, SECONDS))
        runs, count, before = [], 0, _cpu_seconds(processes)
        for _ in range(3):
            started = time.perf_counter()
            latencies = await run(operation, width, SECONDS)
            rate, count = len(latencies) / (time.perf_counter() - started), count + len(latencies)
            runs.append((rate, percentile(latencies, 0.5) * 1000, percentile(latencies, 0.99) * 1000))
        medians = (round(statistics.median(column), 2) for column in zip(*runs, strict=True))
        figures[str(width)] = dict(zip(("per_second", "p50_ms", "p99_ms"), medians, strict=True))
        spent = _cpu_seconds(processes) - before
        figures[str(width)]["cpu_us"] = {name: round(seconds / count * 1e6) for name, seconds in spent.items()}
    print(f"\n{FIGURES}{json.dumps(figures)}", flush=True)


def figures_in(output):
    """None if the run printed none."""
    _, found, rest = output.rpartition(FIGURES)
    return json.JSONDecoder().raw_decode(rest)[0] if found else None


async def measure(operation, name, packages, widths=(1, WIDE), processes=None, **extra):
    await _measure(_run_async, operation, name, packages, widths, extra, processes or {})


def measure_blocking(submit, result, name, packages, **extra):
    with contextlib.suppress(StopIteration):  # it never suspends, so it needs no event loop
        _measure(_run_blocking, (submit, result), name, packages, (1, WIDE), extra, {}).send(None)
