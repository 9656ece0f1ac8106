"""No service manager runs here: stand-ins record what they are asked, and systemd's own parser reads the unit."""

import os
import plistlib
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from squadbus.hub.run.user_service import launchd_agent
from squadbus.hub.setup import founding
from squadbus.identity.home import Home
from tests.squad import Squad
from tests.upgrade.frozen import Frozen


@pytest.fixture
def calls(tmp_path, monkeypatch):
    tools, log = tmp_path / "tools", tmp_path / "calls"
    tools.mkdir()
    for name in ("systemctl", "loginctl"):
        (tools / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{log}"\nexit ${{STAND_IN_STATUS:-0}}\n')
        (tools / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return log


def read_unit(unit):
    lines = [line.replace("%%", "%").replace("$$", "$").partition("=") for line in unit.read_text().splitlines()]
    (command,) = (shlex.split(value) for name, _, value in lines if name == "ExecStart")
    return command, dict(shlex.split(value)[0].split("=", 1) for name, _, value in lines if name == "Environment")


@pytest.mark.heavy
def test_the_releases_unit_runs_the_hub_though_it_names_a_server_that_is_too_old(tmp_path):
    frozen, old = Frozen(tmp_path), tmp_path / "nats-server"
    old.write_text("#!/bin/sh\necho nats-server: v2.10.27\n")
    old.chmod(0o700)
    (unit,) = frozen.user.glob(".config/systemd/user/*.service")
    command, variables = read_unit(unit)
    assert "SQUADBUS_NATS_SERVER" in variables
    founding.prepare(Home(frozen.alice.home), listen="127.0.0.1:0")
    variables |= {"SQUADBUS_NATS_SERVER": str(old)}
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as hub:
        try:
            assert hub.stdout.readline() == b'"ready"\n'
            assert frozen.alice.json("who")
        finally:
            hub.terminate()


@pytest.mark.heavy
def test_the_unit_is_valid_and_its_command_runs_the_hub(tmp_path, calls, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "a hub")
    monkeypatch.setenv("SQUADBUS_PASSPHRASE", "")
    squad = Squad(tmp_path / "100% $odd")
    unit = Path(squad.alice.json("hub", "install")[0]["file"])
    assert calls.read_text().splitlines() == [f"systemctl --user enable --now {unit.name}", "loginctl enable-linger"]
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and unit.name not in checked.stderr, checked.stderr

    command, variables = read_unit(unit)
    assert variables["OTEL_SERVICE_NAME"] == "a hub" and "SQUADBUS_PASSPHRASE" not in variables
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as hub:
        try:
            assert hub.stdout.readline() == b'"ready"\n'
            assert squad.alice.json("who")
        finally:
            hub.send_signal(signal.SIGTERM)
    assert hub.returncode == 0  # so the manager does not restart it after `squadbus down`
    assert squad.alice.json("hub", "uninstall") == [{"removed": True}] and not unit.exists()


def test_a_manager_that_refuses_leaves_nothing_behind(tmp_path, calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_STATUS", "1")
    assert Squad(tmp_path).alice.json("hub", "install", status=1)[0]["code"] == "no_service_manager"
    assert not list(tmp_path.glob("config/**/*.service"))


def test_the_launchd_agent_keeps_its_arguments_whole():
    agent = plistlib.loads(launchd_agent("label", ["python", "a <b> & c"], {}, Path("log")))
    assert agent["ProgramArguments"] == ["python", "a <b> & c"] and agent["RunAtLoad"]
