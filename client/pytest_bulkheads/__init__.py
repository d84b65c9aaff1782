"""The pytest plugin. It is outside `bulkheads`, so that a run which does not use it imports none of that."""

from collections.abc import Iterator

import pytest

lazy from bulkheads.testing import StandIns


@pytest.fixture
def local_bulkheads() -> Iterator[StandIns]:
    """Run every Bulkhead in this process, with no Redis. Call `declare()` or `load()` to make them exist."""

    with StandIns() as stand_ins:
        yield stand_ins
