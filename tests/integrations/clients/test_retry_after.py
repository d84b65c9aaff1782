import time
from email.utils import formatdate

import pytest

from bulkheads.integrations._retry_after import seconds_asked_for

NOON = "Sun, 06 Nov 1994 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": " 0.25 "}, 0.25),
        ({"Retry-After": "1", "Retry-After-Ms": "20"}, 0.02),
        ({"Retry-After": "1", "Retry-After-Ms": "soon"}, 1),
        ({"Retry-After": "Sun, 06 Nov 1994 12:00:30 GMT", "Date": NOON}, 30),
        ({"Retry-After": "Sunday, 06-Nov-94 12:00:30 GMT", "Date": NOON}, 30),
        ({"Retry-After": "Sun Nov  6 12:00:30 1994", "Date": NOON}, 30),
    ],
)
def test_seconds_and_dates_are_understood(headers, seconds):
    assert seconds_asked_for(headers) == seconds


def test_a_date_is_counted_from_now_if_the_server_does_not_give_its_clock():
    retry_after = formatdate(time.time() + 3600, usegmt=True)
    assert 3500 < seconds_asked_for({"Retry-After": retry_after, "Date": "today"}) <= 3600


@pytest.mark.parametrize(
    "value",
    [
        "",
        "soon",
        "-1",
        "nan",
        "inf",
        "1e9",
        "1, 2",
        "²",
        "9" * 5000,
        NOON,
        "Sun, 99 Nov 99999999999 12:00 GMT",
    ],
    ids=lambda value: value[:20],
)
def test_nonsense_and_the_past_are_ignored(value):
    assert seconds_asked_for({"Retry-After": value}) is None
