"""Runs squadbus and its peers side by side: `make bench`, or `make bench ARGS="autogen celery"` for only some peers.

The figures are also written to build/bench.json.
"""

import json
import subprocess
import sys

from benchmarks import peers

RUNS = {
    "Message and reply": {
        "squadbus": ("squadbus", "mail"),
        "squadbus, 64 pairs": ("squadbus", "mail", "separate"),
        "AutoGen gRPC": ("autogen",),
        "SLIM": ("slim", "plain", "nodelay"),
        "a2a-sdk, in memory": ("a2a", "memory"),
        "a2a-sdk, SQLite": ("a2a", "sqlite"),
    },
    "Whole handoff": {
        "squadbus": ("squadbus", "handoff"),
        "squadbus, 64 workers": ("squadbus", "handoff", "separate"),
        "Celery": ("celery", "prefork"),
        "Celery, fsync and signing": ("celery", "prefork", "fsync", "signed"),
        "DBOS, 1 ms polls": ("dbos", "0.001", "wal"),
        "DBOS, 10 ms polls": ("dbos", "0.01", "wal"),
        "Temporal": ("temporal", "activity", "wal", "fast"),
    },
}


def run(system, *arguments):
    if system == "squadbus":
        command, variables = [sys.executable, "-m", "benchmarks.round_trips", *arguments], None
    else:
        command, variables = peers.command(system, *arguments)
    done = subprocess.run(command, env=variables, cwd=peers.ROOT, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(f"{system} {' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main(chosen):
    if unknown := set(chosen) - {"squadbus", *peers.PACKAGES}:
        sys.exit(f"No such peer: {', '.join(unknown)}. Choose from {', '.join(peers.PACKAGES)}.")
    wanted = {"squadbus", *(chosen or peers.PACKAGES)}
    for peer in sorted(wanted - {"squadbus"}):
        peers.install(peer)
    results = {}
    for work, runs in RUNS.items():
        print(f"\n{work:<28}{'one at a time, p50':>20}{'64 in flight':>16}")
        for name, command in runs.items():
            if command[0] in wanted:
                figures = results.setdefault(work, {})[name] = run(*command)
                latency = f"{figures['1']['p50_ms']:.2f} ms" if "1" in figures else ""
                print(f"  {name:<26}{latency:>20}{figures['64']['per_second']:>14,.0f}/s", flush=True)
    (peers.ROOT / "build").mkdir(exist_ok=True)
    (peers.ROOT / "build" / "bench.json").write_text(json.dumps(results, indent=2))


main(sys.argv[1:])
