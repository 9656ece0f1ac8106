import asyncio
from types import SimpleNamespace

import pytest

from tests.federation.linked import Cable, link
from tests.squad import Squad


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """acme and beta, linked through a cable; beta dials. Both are founded by an `alice`. Use `unique` names."""
    with (
        Squad(tmp_path_factory.mktemp("acme"), "acme") as acme,
        Squad(tmp_path_factory.mktemp("beta"), "beta") as beta,
        Cable(acme.folder.settings.listen) as cable,
    ):
        asyncio.run(link(acme, beta, cable))
        yield SimpleNamespace(acme=acme, beta=beta, cable=cable)


@pytest.fixture
def acme(pair):
    return pair.acme


@pytest.fixture
def beta(pair):
    return pair.beta


@pytest.fixture
def cable(pair):
    yield pair.cable
    pair.cable.mend()
