"""Where to start a watch, so that it replays all the changes that the API server still remembers.

There is no request for that, but the refusal of a version that is too old names the oldest that is not.
"""

import re

BEGINNING = "1"
_PRESENT = ""
_REFUSAL = re.compile(r"too old resource version: \d+ \((\d+)\)")


def version_after_refusal(message: str, earlier_refusals: int) -> str:
    """`earlier_refusals` is how many came before this one, in a row."""
    if not (refusal := _REFUSAL.search(message)):
        return _PRESENT
    # A busy server forgets more between its answer and the next request, so each try leaves a wider margin.
    margin = 2**earlier_refusals - 1
    return str(int(refusal[1]) + margin)
