import subprocess
import sys
from pathlib import Path

FAILING = """
import ast, gc

class Garbage:
    def __del__(self):
        ast.parse("x = [1, 2, (3, 4)]")  # as printing a traceback does
        if is_failing:
            litter()

def litter():
    garbage = Garbage()
    garbage.cycle = garbage

is_failing = True

def test_first():
    litter()
    gc.set_threshold(50)
    assert 1 == 2

def test_second():
    global is_failing
    is_failing = False
"""


def test_a_failure_is_reported_and_the_suite_goes_on_while_garbage_is_collected(tmp_path):
    (tmp_path / "test_failing.py").write_text(FAILING)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "--rootdir", tmp_path, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout, done.stdout
