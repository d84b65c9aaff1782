"""Sending to another process something of which each process should have only one, such as a client."""

import os
import weakref
from collections.abc import Callable
from typing import Any

_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_originals: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_copies: dict[bytes, Any] = {}


class OnePerProcess:
    """It unpickles as `make()`, but only once in each process, however often `original` is sent there."""

    def __init__(self, original: object, make: Callable[[], object]) -> None:
        self._token = _tokens.setdefault(original, os.urandom(16))
        self._make = make
        _originals[self._token] = original

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_or_make, (self._token, self._make)


def _find_or_make(token: bytes, make: Callable[[], object]) -> object:
    found = _originals.get(token) or _copies.setdefault(token, make())
    _tokens[found] = token
    _originals[token] = found
    return found
