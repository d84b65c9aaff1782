"""The pytest plugin. It is outside `bulkheads`, so that a run which does not use it imports none of that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

# Not a lazy import, which pytest would set off as it looks through the plugin. It also evaluates annotations.
if TYPE_CHECKING:
    from bulkheads.testing import StandIns


@pytest.fixture
def local_bulkheads() -> Iterator[StandIns]:
    """Run every Bulkhead in this process, with no Redis. Call `declare()` or `load()` to make them exist."""
    from bulkheads.testing import StandIns

    with StandIns() as stand_ins:
        yield stand_ins
