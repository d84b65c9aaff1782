"""Makes a call whenever a file N.cue appears, and prints N with `ran`, `misconfigured` or the error."""

import os
import sys
import time
from itertools import count
from pathlib import Path

from bulkheads import Bulkhead, BulkheadError

name, when_unavailable = sys.argv[1:]
bulkhead = Bulkhead(name, when_unavailable=when_unavailable)
for number in count():
    while not (cue := Path(f"{number}.cue")).exists():
        time.sleep(0.02)
    try:
        with bulkhead.permit(timeout=10, key=cue.read_text() or None):
            outcome = "ran"
    except BulkheadError as error:
        outcome = "misconfigured" if getattr(error, "misconfigured", False) else type(error).__name__
    # In one write, because the library logs to the same file.
    os.write(1, f"{number} {outcome}\n".encode())
