"""What the ASGI and WSGI middlewares share: choosing a request's permit."""

from collections.abc import Callable
from typing import Any, Unpack

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.api.permit import Permit
from bulkheads.integrations._answers import Answer, Answers
from bulkheads.integrations._requests import check_options, limiter_of, options_for


class Limit:
    """A request's bulkhead or its name, with options that replace the middleware's own."""

    __slots__ = ("bulkhead", "options")

    def __init__(self, bulkhead: Limiter | str, /, **options: Unpack[GuardOptions]) -> None:
        self.bulkhead, self.options = limiter_of(bulkhead), options


Choice = Limiter | str | Limit | None


class Chooser:
    """A middleware's bulkhead and options, checked. `label` is for options that give none."""

    def __init__(
        self, bulkhead: object, options: GuardOptions, label: Callable[[Any], str], answers: Answers
    ) -> None:
        check_options(options)
        self._options = {"label": label, **options}
        self._answers = answers
        self.choose: Callable[[Any], Any]
        if isinstance(bulkhead, Limiter | str | Limit):
            limit = _as_limit(bulkhead)
            check_options(limit.options)  # Fixed options are no client's fault.
            self.choose = lambda request: limit
        elif callable(bulkhead):
            self.choose = bulkhead
        else:
            raise TypeError(
                "bulkhead must be a Bulkhead, a name, a Limit or a function of the request, "
                f"not {bulkhead!r:.60}"
            )

    def permit_for(self, request: object, choice: object) -> Permit | Answer:
        """A permit that is yet to be taken, or the answer to options that are out of bounds."""
        limit = _as_limit(choice)
        options = options_for(request, {**self._options, **limit.options})
        try:
            return limit.bulkhead.permit(**options)
        except ValueError as error:
            return self._answers.to_bad_option(error)


def _as_limit(choice: object) -> Limit:
    if isinstance(choice, Limit):
        return choice
    if isinstance(choice, Limiter | str):
        return Limit(choice)
    raise TypeError(f"a request needs a Bulkhead, a name, a Limit or None, not {choice!r:.60}")
