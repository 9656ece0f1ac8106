"""Run a whole test in its own network and PID namespaces, where only loopback exists."""

import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.vendors.install import PROGRAMS, install, node

CLI_FOLDERS = "SQUADBUS_TEST_CLI_FOLDERS"
INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME", "SQUADBUS_NATS_SERVER", "SQUADBUS_REDIS_SERVER")
TEST_SECONDS = 480
INSTALL_SECONDS = 900  # for the first test on a new machine
# The shell is process 1: it reaps orphans, and the kernel ends everything left when it exits.
# The second unshare drops root, which Claude Code treats specially.
ENTER = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && unshare --map-user=1000 --map-group=1000 "$@"; exit $?', "sh"),
]


def is_inside():
    return CLI_FOLDERS in os.environ


def isolated(test):
    """Make pytest run this test, fixtures and all, in a second pytest inside the namespaces. Apply it outermost."""
    if is_inside():
        return pytest.mark.heavy(test)

    def run_inside(request, **_parameters):
        _rerun(request.node.nodeid, request.config)

    marks = getattr(test, "pytestmark", [])
    names = [name for mark in marks if mark.name == "parametrize" for name in _parameter_names(mark.args[0])]
    run_inside.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("request", *names)]
    )
    run_inside.pytestmark = list(marks)
    # Longer than the inner test may take, so that its own report of a time-out gets through.
    return pytest.mark.heavy(pytest.mark.timeout(INSTALL_SECONDS + TEST_SECONDS)(run_inside))


def _parameter_names(names):
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _rerun(node_id, config):
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    environment["PATH"] += ":/usr/sbin:/sbin"
    environment[CLI_FOLDERS] = os.pathsep.join(map(str, [*map(install, PROGRAMS), node()]))
    # A short path, because Unix sockets are created under it.
    with tempfile.TemporaryDirectory(prefix="sb", dir="/tmp") as folder, tempfile.TemporaryFile("w+") as output:
        environment |= {"TMPDIR": folder, "LANG": "C.UTF-8"}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", node_id]
        command += ["--basetemp", str(Path(folder, "t")), f"--capture={config.getoption('capture')}"]
        command += ["--timeout", str(TEST_SECONDS)]
        done = subprocess.run(
            [*ENTER, *command],
            cwd=config.rootpath,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        report = output.read()
    if done.returncode:
        pytest.fail(report, pytrace=False)
    print(report)
