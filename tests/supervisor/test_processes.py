"""Real processes, in a PID namespace of their own."""

import asyncio
import subprocess
import sys

import msgspec
import psutil
import pytest

from squadbus.base.errors import Refused
from squadbus.supervisor.launch import Spec
from squadbus.supervisor.lifecycle import recycle, spawn, stop
from tests.supervisor.rig import watching
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Shell
from tests.vendors.sandbox import until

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
        failing = rig.python("failing", "raise SystemExit('no such ' + os.environ['SQUADBUS_MODEL'])", model="model")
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
        stop(rig.store, msgspec.structs.replace(stubborn, id="reused", process=stranger))
        assert sleepers() == {"601", "602", "603"}
        await asyncio.to_thread(stop, rig.store, stubborn)
        assert sleepers() == {"603"}

        assert (await rig.reports(failing, "dead"))["detail"] == "exit status 1"
        assert rig.status(failing).quote == "no such model"
        await rig.reports(hung, "stalled")
        await rig.reports(asking, "at_prompt")
        assert rig.status(asking).quote == "Delete it? [y/N]"
        assert (await rig.reaches(quick, "exited")) and (rig.sandbox.project / "a b; $(c)").exists()
        rig.restart()
        await rig.samples(2)
        assert rig.status(hung).state == "stalled"
        assert [len(rig.alerts(each)) for each in (asking, failing, quick, stubborn)] == [1, 1, 0, 0]


@isolated
async def test_a_burst_of_cpu_refuses_nobody_and_recycling_keeps_an_agents_room():
    async with watching() as rig:
        rig.store.daemon.take_over()
        busy = rig.spawn("busy", command=(sys.executable, "-c", "while True: pass"))
        await rig.until(busy, lambda status: status.cpu_percent and status.load)
        rig.status(busy).cpu_percent = 100 * psutil.cpu_count()
        rig.store.snapshot.write_bytes(msgspec.json.encode({busy.id: rig.status(busy)}))
        second = rig.spawn("second", command=("sleep", "600"))

        rig.status(busy).load = psutil.cpu_count()
        rig.store.snapshot.write_bytes(msgspec.json.encode({busy.id: rig.status(busy)}))
        with pytest.raises(Refused, match="no_room"):
            rig.spawn("third", command=("sleep", "600"))
        assert recycle(rig.store, second, "alice").process.find()


@isolated
async def test_an_end_is_judged_by_its_exit_status_however_late_and_by_who_stopped_it():
    async with watching() as rig:
        slow = rig.python("slow", "while not os.path.exists('finish'): time.sleep(0.05)")
        slow.shell.find().suspend()
        (rig.sandbox.project / "finish").touch()
        await until(lambda: not slow.process.find())
        await rig.samples(1)
        slow.shell.find().resume()
        await rig.reaches(slow, "exited")

        rig.sandbox.models["claude"].script(Shell("sleep 600"))
        script = rig.spawn("script", command=("sh", "-c", "claude -p go --dangerously-skip-permissions; exit"))
        [inner] = await until(lambda: [each for each in rig.store.records() if each.parent == script.id])
        await rig.reaches(inner, "in_tool")
        await asyncio.to_thread(stop, rig.store, script)
        await rig.reaches(inner, "stopped")
        assert not rig.alerts(slow)
