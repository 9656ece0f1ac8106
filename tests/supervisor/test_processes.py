"""Real processes, in a PID namespace of their own."""

import asyncio
import subprocess

import msgspec
import psutil
import pytest

from squadbus.identity.errors import Refused
from squadbus.supervisor.launch import Spec
from squadbus.supervisor.lifecycle import spawn, stop
from tests.supervisor.rig import watching
from tests.vendors.desk import until
from tests.vendors.isolation import isolated

STUBBORN = """
import signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.run(["sh", "-c", "setsid sleep 601 &"])
subprocess.Popen(["sleep", "602"], env={})
time.sleep(600)
"""


def sleepers():
    found = psutil.process_iter(["cmdline"])
    return {each.info["cmdline"][1] for each in found if (each.info["cmdline"] or [""])[0] == "sleep"} - {"0.05"}


@isolated
async def test_any_command_is_launched_diagnosed_and_stopped_exactly():
    async with watching() as rig:
        bystander = subprocess.Popen(["sleep", "603"])
        hung = rig.python("hung", "time.sleep(600)", stall_seconds=2)
        asking = rig.python("asking", "input('Delete it? [y/N] ')", tmux=True)
        failing = rig.python("failing", "raise SystemExit('no such table')")
        quick = rig.spawn("quick", command=("touch", "a b; $(c)"))
        stubborn = rig.python("stubborn", STUBBORN)

        for spec, code in [
            (Spec("hung", "/", command=("true",)), "name_taken"),
            (Spec("big", "/", command=("true",), memory_mb=1e9), "no_room"),
            (Spec("wide", "/", command=("true",), cpus=1e4), "no_room"),
            (Spec("lost", "/nowhere", command=("true",)), "bad_launch"),
            (Spec("absent", "/", command=("no-such-program",)), "not_installed"),
        ]:
            with pytest.raises(Refused, match=code):
                spawn(rig.store, spec, "alice")

        await until(lambda: sleepers() == {"601", "602", "603"})
        await rig.reaches(stubborn, "in_tool")
        stranger = msgspec.structs.replace(stubborn.process, pid=bystander.pid, started=1.0, since_boot=1.0)
        assert stop(rig.store, msgspec.structs.replace(stubborn, id="reused", process=stranger)) == 0
        await asyncio.to_thread(stop, rig.store, stubborn)
        assert sleepers() == {"603"}

        assert (await rig.reports(failing, "dead"))["detail"] == "exit status 1"
        await rig.reports(hung, "stalled")
        await rig.reports(asking, "at_prompt")
        assert rig.status(asking).quote == "Delete it? [y/N]"
        assert (await rig.reaches(quick, "exited")) and (rig.desk.project / "a b; $(c)").exists()
        rig.restart()
        await rig.samples(2)
        assert rig.status(hung).state == "stalled"
        assert [len(rig.alerts(each)) for each in (asking, failing, quick, stubborn)] == [1, 1, 0, 0]
