import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_a_wheel_has_every_file_and_runs_the_demo_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "node_modules", "build", "dist")
    shutil.copytree(ROOT, source, symlinks=True, ignore=junk)
    expected = {
        str(Path(folder, name).relative_to(source / "src"))
        for folder, _, names in os.walk(source / "src", followlinks=True)
        for name in names
    }
    # Without `--wheel`, uv builds an sdist and then the wheel from that.
    subprocess.run([UV, "build", "-q", "--python", sys.executable, "-o", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()

    shutil.rmtree(source)
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    install = [UV, "pip", "install", "-q", "--python", tmp_path / "venv/bin/python", "-c", ROOT / "constraints.txt"]
    subprocess.run([*install, wheel], check=True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    demo = [tmp_path / "venv/bin/squadbus", "demo", "--headless"]
    done = subprocess.run(demo, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("6 of 6 merged", "orphaned", "paused"))
