"""What a 5 ms fsync does: the round trips again, with strace delaying each of nats-server's syncs. Linux only.

Usage: python -m benchmarks.slow_disk [mail|handoff [separate]]
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from squadbus.hub.run.binaries import NATS, find_or_fetch

# -D keeps the server as the process that the hub started, so that the hub can stop it.
STRACE = "strace -D -f --seccomp-bpf -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=5000"

WORK = (["mail"], ["mail", "separate"], ["handoff"], ["handoff", "separate"])

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        server = Path(folder, "nats-server")
        server.write_text(f'#!/bin/sh\nexec {STRACE} {shlex.quote(str(find_or_fetch(NATS)))} "$@"\n')
        server.chmod(0o755)
        for work in [sys.argv[1:]] if sys.argv[1:] else WORK:
            command = [sys.executable, "-m", "benchmarks.round_trips", *work]
            subprocess.run(command, env=os.environ | {NATS.variable: str(server)}, check=True)
