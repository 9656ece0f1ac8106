"""Finding a hub's processes again."""

import os
import subprocess
import sys

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from squadbus import Refused
from squadbus.base.files import try_lock
from squadbus.base.process import ProcessId
from squadbus.hub.run import processes
from tests.squad import Squad, eventually

# The runner, on a machine whose clock is set a day ahead once the file named second exists.
RUNNER = """
import os, sys, psutil
from psutil import _psplatform as platform
from squadbus.hub import runner
true_boot = platform.boot_time
platform.boot_time = lambda: true_boot() + 86_400 * os.path.exists(sys.argv[2])
runner._CLOCK_SECONDS = 0.1
runner._main(sys.argv[1])
"""


def test_down_spares_a_process_that_has_a_number_from_an_earlier_boot(tmp_path):
    folder = Squad(tmp_path).folder
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        now = ProcessId.of(psutil.Process(bystander.pid))
        earlier = replace(now, started=now.started - now.since_boot - 60)
        folder.processes.write_bytes(msgspec.json.encode({"runner": earlier}))
        assert not processes.stop_all(folder) and bystander.poll() is None
        folder.processes.write_bytes(msgspec.json.encode({"runner": now}))
        assert processes.stop_all(folder) and bystander.poll() is not None


async def test_the_record_follows_a_clock_that_is_set(tmp_path):
    folder, step = Squad(tmp_path).folder, tmp_path / "step"

    def recorded_start():
        return msgspec.json.decode(folder.processes.read_bytes())["runner"]["started"]

    with subprocess.Popen([sys.executable, "-c", RUNNER, folder.path, step], stdout=subprocess.PIPE) as runner:
        try:
            assert runner.stdout.readline() == b'"ready"\n'
            before = recorded_start()
            step.touch()
            await eventually(lambda: recorded_start() > before + 86_000)
        finally:
            runner.terminate()


def test_the_hubs_lock_outwaits_a_look_but_not_a_holder(tmp_path, monkeypatch):
    folder = Squad(tmp_path).folder
    with processes.hub_lock(folder), pytest.raises(Refused, match="hub_running"), processes.hub_lock(folder):
        pass
    looking = try_lock(folder.lock)
    monkeypatch.setattr(processes.time, "sleep", lambda _: os.close(looking))
    with processes.hub_lock(folder):
        assert processes.is_running(folder)


def test_the_runner_does_not_load_the_nats_client():
    check = "import sys, squadbus.hub.runner; sys.exit('nats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
