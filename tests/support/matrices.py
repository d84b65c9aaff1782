"""Splitting a test's cases between `make test` and `make test-long`."""

import pytest


def first_only(*cases):
    """Parameters of which `make test` runs the first, and `make test-long` the others."""
    return [cases[0], *(pytest.param(case, marks=pytest.mark.long) for case in cases[1:])]
