import subprocess
import sys
from pathlib import Path

import pytest

from squadbus.hub.run.binaries import NATS, REDIS, find_or_fetch
from tests.faults.machine import NAMESPACES


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["another_program_fills_it", "a_failed_write_freezes_a_stream", "agents_run_away"])
def test_a_full_disk_refuses_clearly_loses_nothing_and_recovers(tmp_path, how):
    for server in (NATS, REDIS):
        find_or_fetch(server)
    command = [*NAMESPACES, sys.executable, "-m", "tests.hub.full_disk", tmp_path, how]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
