import subprocess
import sys
from pathlib import Path

import pytest

from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch


@pytest.mark.heavy
def test_a_full_disk_refuses_clearly_loses_nothing_and_recovers(tmp_path):
    for server in (NATS, REDIS):
        find_or_fetch(server)
    # With a PID namespace too, nothing outlives a test that fails.
    namespaces = ["unshare", "--map-root-user", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    command = [*namespaces, sys.executable, "-m", "tests.hub.full_disk", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
