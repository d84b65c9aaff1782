"""BulkheadOverrides in a `Site`."""

from datetime import datetime

from bulkheads_operator.decisions.formats import condition
from tests.operator_.deployment import TIMEOUT
from tests.support.waiting import wait_until


def override_manifest(name="incident", **spec):
    header = {"apiVersion": "bulkheads.dev/v1", "kind": "BulkheadOverride", "metadata": {"name": name}}
    return header | {"spec": {"bulkhead": "payments", "duration": "1h"} | spec}


def columns(table):
    """The first row of what `kubectl get` prints, by heading. Cells may be empty."""
    header, row = table.splitlines()[:2]
    starts = [index for index, each in enumerate(header) if each != " " and header[index - 1 : index] in " "]
    spans = zip(starts, [*starts[1:], None], strict=True)
    return {header[start:end].strip(): row[start:end].strip() for start, end in spans}


class Overrides:
    def __init__(self, site):
        self._site = site

    def create(self, name="incident", **spec):
        self._site.request("POST", "bulkheadoverride", body=override_manifest(name, **spec))

    def patch(self, name="incident", **spec):
        self._site.request("PATCH", "bulkheadoverride", name, body={"spec": spec}, patch="merge")

    def get(self, name="incident"):
        return self._site.request("GET", "bulkheadoverride", name)

    def created_at(self, name="incident"):
        return datetime.fromisoformat(self.get(name)["metadata"]["creationTimestamp"]).timestamp()

    def wait_state(self, state, name="incident"):
        def matching():
            override = self.get(name)
            found = condition(override["status"], "InForce")
            is_current = found.get("observedGeneration") == override["metadata"]["generation"]
            return is_current and found["reason"] == state and found

        return wait_until(matching, TIMEOUT, lambda: f"{state} in {self.get(name)['status']}", interval=0.05)
