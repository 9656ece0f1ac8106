import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.squad import Squad

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A suite that a script starts with `&` ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Python 3.11.7 fails to parse a failed test's source if a finalizer that also parses runs meanwhile."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def no_real_home(tmp_path_factory):
    """A test that forgets its home must not find the developer's own squad."""
    os.environ["SQUADBUS_HOME"] = str(tmp_path_factory.mktemp("no-home"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("no-account"))


@pytest.fixture(scope="session")
def squad(tmp_path_factory):
    """Shared: use `unique` names and batches, and neither pause the whole squad nor kill its processes."""
    with Squad(tmp_path_factory.mktemp("squad")) as shared:
        yield shared


@pytest.fixture
def own_squad(tmp_path):
    with Squad(tmp_path) as own:
        yield own


@pytest.fixture
async def bob(squad):
    return await squad.member()
