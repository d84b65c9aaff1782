"""Looking through the decorators around a job."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_MOST_LAYERS = 100
_FORWARDS_ALL = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def layers_of(entry: object) -> Iterator[Any]:
    """What the queue calls, and then everything that it wraps, outermost first."""
    layers = [entry]
    for layer in layers:
        yield layer
        if len(layers) < _MOST_LAYERS:
            layers += [inner for inner in _wrapped_by(layer) if not any(inner is seen for seen in layers)]


def _wrapped_by(layer: Any) -> Iterator[Any]:
    if inspect.ismethod(layer):
        yield layer.__func__
    elif hasattr(layer, "__wrapped__"):
        yield layer.__wrapped__
    elif _is_bare_wrapper(layer):
        for cell in layer.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                if inspect.isfunction(cell.cell_contents):
                    yield cell.cell_contents


def _is_bare_wrapper(layer: object) -> bool:
    """Whether it looks like a decorator's `wrapper(*args, **kwargs)` that does without functools.wraps.

    A job that only calls a limited function must not be taken for one, or its body would begin twice.
    """
    code = layer.__code__ if inspect.isfunction(layer) else None
    return code is not None and code.co_flags & _FORWARDS_ALL == _FORWARDS_ALL and code.co_argcount <= 1
