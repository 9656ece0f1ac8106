import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from squadbus.cli.demo_squad.agents import FIX
from squadbus.cli.demo_squad.checks import check_outcome
from tests.squad import SQUADBUS, eventually
from tests.tui.records import record
from tests.tui.terminal import Terminal


@pytest.fixture
def env(tmp_path):
    """The demo's temporary folder, and the home that it must not touch, are both under `tmp_path`."""
    return os.environ | {"TMPDIR": str(tmp_path), "SQUADBUS_HOME": str(tmp_path / "home")}


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def start(env):
    return subprocess.Popen([SQUADBUS, "demo", "--headless", "--json"], env=env, stdout=subprocess.PIPE)


def read_until(demo, words):
    """The lines so far, and the demo's processes at that moment."""
    lines = []
    while not lines or words not in lines[-1].get("narration", ""):
        line = demo.stdout.readline()
        assert line, lines[-3:]
        lines.append(json.loads(line))
    return lines, psutil.Process(demo.pid).children(recursive=True)


def test_headless_runs_the_scenario_checks_it_and_leaves_nothing(env, tmp_path):
    with start(env) as demo:
        lines, processes = read_until(demo, "They talk")
        lines += map(json.loads, demo.stdout)
    assert demo.returncode == 0, "\n".join(map(json.dumps, lines[-30:]))
    fix = [line["event"] for line in lines if line.get("kind") == "handoff" and FIX in line["text"]]
    assert fix[:5] == ["offered", "claimed", "orphaned", "retried", "claimed"] and fix[-1] == "done"
    assert [line["holds"] for line in lines if "check" in line] == [True] * 9
    assert [line["counts"] for line in lines if "counts" in line] == [{"merged": 6}]
    assert len(processes) >= 10 and not living(processes) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.heavy)], ids=lambda number: number.name
)
async def test_nothing_is_left_however_it_ends(env, tmp_path, ending):
    with start(env) as demo:
        _, processes = read_until(demo, "Three people" if ending == signal.SIGINT else "They talk")
        demo.send_signal(ending)
        demo.stdout.read()
    if ending == signal.SIGKILL:
        await eventually(lambda: not living(processes))
    else:
        assert demo.returncode == 130
    assert processes and not living(processes) and not list(tmp_path.iterdir())


def test_it_opens_the_live_view_and_sigterm_clears_it_away(env, tmp_path):
    with Terminal([SQUADBUS, "demo"], env) as terminal:
        terminal.expect("The agents are scripted")
        processes = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.process.terminate()
        assert terminal.wait() == 0
    assert processes and not living(processes) and not list(tmp_path.iterdir())


@pytest.mark.heavy
def test_the_backlog_is_merged_under_a_live_summary(env, tmp_path):
    with Terminal([SQUADBUS, "demo", "--work"], env) as terminal:
        for words in ("0 of 6 merged", "From what amount", "squadbus approval approve", "6 of 6 merged"):
            terminal.expect(words)
        assert terminal.wait() == 0
    assert not list(tmp_path.iterdir())


def test_the_checks_fail_on_a_scenario_that_went_otherwise():
    def event(name, by):
        return record("handoff", by, event=name, text=FIX)

    two_owners = [
        event("offered", "alice/planner"),
        record("pause", event="paused"),
        record("mail", to="#release"),
        event("claimed", "bob/coder"),
        event("claimed", "carol/coder"),
        record("pause", event="resumed"),
        event("done", "bob/coder"),
    ]
    assert not any(check.holds for check in check_outcome(two_owners, [2, 1]))
