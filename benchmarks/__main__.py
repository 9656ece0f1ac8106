"""Runs squadbus and its peers side by side: `make bench`, or `make bench ARGS="autogen celery"` for only some peers.

The figures are also written to build/bench.json. A run that fails is tried once more, and then left out; the rest
carry on, and the exit status says so.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from benchmarks import peers
from benchmarks.measure import SECONDS, figures_in

OURS = {"squadbus": "benchmarks.round_trips", "floor": "benchmarks.floor"}
RUNS = {
    "Message and reply": {
        "squadbus": ("squadbus", "mail"),
        "squadbus, 64 pairs": ("squadbus", "mail", "separate"),
        "the floor, 64 pairs": ("floor", "mail"),
        "AutoGen gRPC": ("autogen",),
        "SLIM": ("slim", "plain", "nodelay"),
        "a2a-sdk, in memory": ("a2a", "memory"),
        "a2a-sdk, SQLite": ("a2a", "sqlite"),
    },
    "Whole handoff": {
        "squadbus": ("squadbus", "handoff"),
        "squadbus, 64 workers": ("squadbus", "handoff", "separate"),
        "the floor, 64 workers": ("floor", "handoff"),
        "Celery": ("celery", "prefork"),
        "Celery, fsync and signing": ("celery", "prefork", "fsync", "signed"),
        "DBOS, 1 ms polls": ("dbos", "0.001", "wal"),
        "DBOS, 10 ms polls": ("dbos", "0.01", "wal"),
        "Temporal": ("temporal", "activity", "wal", "fast"),
    },
}


class RunError(Exception):
    pass


def run(system, *arguments):
    if system in OURS:
        command, variables = [sys.executable, "-m", OURS[system], *arguments], None
    else:
        command, variables = peers.command(system, *arguments)
    # Into a file, since a pipe stays open for as long as any process that the run has left behind.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, env=variables, cwd=peers.ROOT, stdout=output, stderr=subprocess.STDOUT, process_group=0
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(300 + 20 * SECONDS)
        finally:
            _end(process)
        output.seek(0)
        printed = output.read()
    # Figures come only after every result was checked, so they stand even if a library then crashes on its way out.
    if (figures := figures_in(printed)) is None:
        raise RunError(printed[-2000:])
    return figures


def _end(process):
    for way in (signal.SIGINT, signal.SIGKILL):  # the first lets it stop its servers
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, way)
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)


def try_twice(command):
    for _ in range(2):
        try:
            return run(*command)
        except (RunError, OSError, subprocess.CalledProcessError) as error:
            print(f"{' '.join(command)} failed:\n{error}", file=sys.stderr)
    return None


def main(chosen):
    if unknown := set(chosen) - {*OURS, *peers.PACKAGES}:
        sys.exit(f"No such peer: {', '.join(unknown)}. Choose from {', '.join(peers.PACKAGES)}.")
    wanted, results, failed = {*OURS, *(chosen or peers.PACKAGES)}, {}, []
    (peers.ROOT / "build").mkdir(exist_ok=True)
    for work, runs in RUNS.items():
        print(f"\n{work:<28}{'one at a time, p50':>20}{'64 in flight':>16}{'CPU for each':>16}")
        for name, command in runs.items():
            if command[0] not in wanted:
                continue
            if (figures := try_twice(command)) is None:
                failed.append(name)
                continue
            latency, wide = f"{figures['1']['p50_ms']:.2f} ms" if "1" in figures else "", figures["64"]
            cpu = sum(wide["cpu_us"].values())
            print(f"  {name:<26}{latency:>20}{wide['per_second']:>14,.0f}/s{cpu:>13,} µs", flush=True)
            results.setdefault(work, {})[name] = figures
            (peers.ROOT / "build" / "bench.json").write_text(json.dumps(results, indent=2))
    if failed:
        sys.exit(f"Left out: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
