import subprocess
import sys

import pytest

from tests.faults.harness import run
from tests.faults.plants import PLANTS
from tests.faults.stages import ROOT, STAGES, SingleHub

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.mark.parametrize("name", STAGES)
async def test_every_kind_of_fault_breaks_no_promise(tmp_path, name):
    stage = STAGES[name](tmp_path, seed=1)
    report = await run(stage, len(stage.choices))
    assert report.violations == []
    assert len(report.faults) == len(stage.choices)


def test_a_failing_machine_loses_nothing_without_saying_so():
    command = [sys.executable, "-m", "tests.faults", "--on", "machine", "--faults", "13"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "13 faults" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("plant", PLANTS)
async def test_a_planted_bug_is_found(tmp_path, plant):
    report = await run(SingleHub(tmp_path, seed=1), 0, plant)
    assert plant in {violation.kind for violation in report.violations}
