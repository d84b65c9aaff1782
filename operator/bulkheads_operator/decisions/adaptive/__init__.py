"""The adaptive limit: one controller for all the callers of a bulkhead. docs/adaptive.md has the method.

`controller` is the place to start reading. Nothing here does I/O, reads a clock or draws a random number, so
every replica of the operator comes to the same decision.
"""

from bulkheads_operator.decisions.adaptive.controller import decide
from bulkheads_operator.decisions.adaptive.inputs import Sample, Settings
from bulkheads_operator.decisions.adaptive.state import Phase, State

__all__ = ["Phase", "Sample", "Settings", "State", "decide"]
