"""What the fuzzers have found stays mended, and their targets keep working."""

from pathlib import Path

import pytest

from tests.fuzz.inputs import seeds
from tests.fuzz.targets import TARGETS

FOUND = sorted(Path(__file__).with_name("found").glob("*/*"))


@pytest.mark.parametrize("path", FOUND, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_was_found(path):
    TARGETS[path.parent.name](path.read_bytes())


@pytest.mark.parametrize("target", TARGETS)
def test_the_seeds(target):
    for seed in seeds(target):
        TARGETS[target](seed)
