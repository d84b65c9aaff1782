"""Options that may be functions of each call's arguments, or of each request."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from bulkheads.api.arguments import Args, Function, Kwargs, reader
from bulkheads.spec import Duration
from bulkheads.waiting.call import PLAIN, Call, Key

MAY_BE_FUNCTIONS = ("timeout", "key", "weight", "priority", "cost", "label")


class GuardOptions(TypedDict, total=False):
    """As for `permit()`, but all except `context` and `cancel_on_lost` may be functions."""

    timeout: Duration | Callable[..., Duration | None] | None
    key: Key | Callable[..., Key | None] | None
    weight: int | Callable[..., int]
    priority: int | Callable[..., int]
    cost: Mapping[str, int] | Callable[..., Mapping[str, int] | None] | None
    label: Key | Callable[..., Key | None] | None
    context: Any
    cancel_on_lost: bool


def call_maker(options: GuardOptions, function: Function | None = None) -> Callable[[Args, Kwargs], Call]:
    """Check the fixed options now, and return what works out the rest for each call.

    Given the `function` whose calls they are, the options' functions are fitted to its signature.
    """
    fixed: dict[str, Any] = dict(options)
    functions = {name: fixed.pop(name) for name in MAY_BE_FUNCTIONS if callable(fixed.get(name))}
    call = Call(**fixed) if fixed else PLAIN
    if not functions:
        return lambda args, kwargs: call
    readers = {name: reader(name, read, function) for name, read in functions.items()}
    return lambda args, kwargs: Call(**fixed, **{name: read(args, kwargs) for name, read in readers.items()})
