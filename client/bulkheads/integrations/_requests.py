"""What the adapters for HTTP servers and clients share: a bulkhead by name, and a request's options."""

from collections.abc import Callable, Mapping
from typing import Any

from bulkheads.api.bulkhead import Bulkhead
from bulkheads.api.limiter import Limiter
from bulkheads.api.options import MAY_BE_FUNCTIONS, GuardOptions, call_maker


def limiter_of(bulkhead: Limiter | str) -> Limiter:
    if isinstance(bulkhead, Limiter):
        return bulkhead
    if isinstance(bulkhead, str):
        return Bulkhead(bulkhead)
    raise TypeError(f"bulkhead must be a Bulkhead, a LocalBulkhead or a name, not {bulkhead!r:.60}")


def check_options(options: GuardOptions) -> None:
    """Raises for a fixed option that is wrong, and for a function that cannot take one request."""
    call_maker(options, lambda request: None)


def options_for(request: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `permit()` or `acquire()`, which check them."""
    return {
        name: option(request) if callable(option) and name in MAY_BE_FUNCTIONS else option
        for name, option in options.items()
    }


class RequestLimit:
    """An adapter's bulkhead and options, checked once. `label` is for options that give none."""

    def __init__(self, bulkhead: Limiter | str, options: GuardOptions, label: Callable[[Any], str]) -> None:
        check_options(options)
        self.bulkhead = limiter_of(bulkhead)
        self._options = {"label": label, **options}

    def options_for(self, request: object) -> dict[str, Any]:
        return options_for(request, self._options)
