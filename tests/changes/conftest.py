import pytest

from squadbus.changes.git import GitRemote
from squadbus.changes.github import GitHub
from squadbus.changes.landing import Repository
from tests.changes.github_stand_in import TOKEN, StandIn
from tests.changes.world import Remote


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


@pytest.fixture
def plain(remote, tmp_path):
    return Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))


@pytest.fixture
def stand_in(remote):
    server = StandIn(remote.bare)
    server.pulls[1] = "fix", "integration"
    yield server
    server.close()
    assert not server.faults


@pytest.fixture
def github(stand_in, tmp_path):
    return Repository(GitHub("acme/widgets", TOKEN, stand_in.url, cache=tmp_path / "mirrors"))


@pytest.fixture(params=["plain", "github"])
def either(request):
    """A repository, and what the branch `fix` is called there."""
    return request.getfixturevalue(request.param), {"plain": "fix", "github": "1"}[request.param]
