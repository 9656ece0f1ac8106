"""What release 0.1.0 stored, unpacked for today's code. See freeze.py for what is in it."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import msgspec

import squadbus
from tests.squad import Member

RELEASE = Path(__file__).with_name("0.1.0")
FACTS = json.loads((RELEASE / "facts.json").read_text())
_ROOT = "/tmp/squadbus-frozen"


class Frozen:
    """Its installation is today's, in the release's place, as after `pip install --upgrade`."""

    def __init__(self, path):
        self.path, self.user, self.project = path, path / "user", path / "project"
        subprocess.run(["tar", "--no-same-owner", "-xf", RELEASE / "homes.tar.xz", "-C", path], check=True)
        moves = {
            f"{_ROOT}/venv/lib/python3.11/site-packages/squadbus": str(Path(squadbus.__file__).parent),
            f"{_ROOT}/venv/bin/python": sys.executable,
            f"{_ROOT}/data": str(path),
        }
        for file in (*self.user.rglob("*"), *path.glob("*/supervisor/**/*.json")):
            if file.is_file():
                text = file.read_text()
                for old, new in moves.items():
                    text = text.replace(old, new)
                file.write_text(text)
        self.alice, self.bob, self.bea = (Member(name, path / name) for name in ("alice", "bob", "bea"))

    def env(self, member):
        return {"PATH": os.environ["PATH"], "HOME": str(self.user), "SQUADBUS_HOME": str(member.home)}


@contextmanager
def running(member, *options):
    try:
        member.json("up", "--detach", *options)
        yield
    finally:
        member.run("down")


def as_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def differences(then, now, path=""):
    """Where a value that the release gave is missing or changed. Later releases may add fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [found for key in then for found in differences(then[key], now.get(key), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [
            found for n, pair in enumerate(zip(then, now, strict=True)) for found in differences(*pair, f"{path}[{n}]")
        ]
    return [] if then == now else [f"{path}: {then!r} became {now!r}"]
