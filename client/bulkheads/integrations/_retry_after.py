"""How long a response asks its caller to stay away."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

# The standard has only whole seconds, but fractions are common. Ten digits are over 300 years.
_NUMBER = re.compile(r"[0-9]{1,10}(\.[0-9]{1,20})?")


def seconds_asked_for(headers: Mapping[str, str]) -> float | None:
    """None if the headers do not say, or say nonsense. They must be a mapping that ignores case."""
    # OpenAI and Azure send this finer header beside the standard one.
    if _NUMBER.fullmatch(milliseconds := headers.get("Retry-After-Ms", "").strip()):
        return float(milliseconds) / 1000
    retry_after = headers.get("Retry-After", "").strip()
    if _NUMBER.fullmatch(retry_after):
        return float(retry_after)
    if (until := _timestamp(retry_after)) is None:
        return None
    # The date is on the server's clock, which may differ from ours.
    now = _timestamp(headers.get("Date", "")) or time.time()
    return until - now if until > now else None


def _timestamp(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
