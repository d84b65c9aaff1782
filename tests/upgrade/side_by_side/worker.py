"""A chaos worker whose calls no bulkhead has a reason to refuse: python -m ...worker SEED GO_FILE"""

import sys
from pathlib import Path

from tests.chaos import worker
from tests.chaos.workload import Pool

# Every queue has room for every caller, every call fits the smallest limit, and nobody gives up.
_PATIENT = {"timeouts": (30,), "while_draining": ("Queue",), "key_queue_sizes": (500,), "cancelled_share": 0}

POOLS = (
    Pool(
        "plain",
        (16, 24, 12),
        (),
        (500,),
        threads=4,
        tasks=24,
        holds=(0.1, 0.15, 0.2),
        steady=True,
        **_PATIENT,
    ),
    # The smallest size leaves room for the heaviest call beside the enclosing calls of four workers.
    Pool(
        "tenants",
        (14, 18, 12),
        (3, 4, 5),
        (500,),
        threads=4,
        tasks=8,
        holds=(0, 0.01, 0.02, 0.05),
        weights=(1, 1, 2, 3),
        nesting_callers=1,
        **_PATIENT,
    ),
)

if __name__ == "__main__":
    worker.main(sys.argv[1], Path(sys.argv[2]), POOLS, threaded_share=1)
