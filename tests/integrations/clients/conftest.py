import os

import pytest

from tests.support.upstream import Upstream


@pytest.fixture(autouse=True)
def _no_forward_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream
