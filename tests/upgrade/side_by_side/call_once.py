"""Makes one call on the bulkhead that it is given, and prints `ran` or the name of the error."""

import sys

from bulkheads import Bulkhead, BulkheadError

name, when_unavailable = sys.argv[1:]
try:
    with Bulkhead(name, when_unavailable=when_unavailable).permit(timeout=10):
        print("ran")
except BulkheadError as error:
    print(type(error).__name__)
