"""Giving a guarded call's arguments to an option's function, such as `key=lambda customer, month: …`."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_SHAPES_KEPT = 100


def reader(option: str, read: Function, guarded: Function | None) -> Callable[[Args, Kwargs], Any]:
    """What calls `read` for a call of `guarded`. Raises TypeError if it can fit no call."""
    if inspect.iscoroutinefunction(read):
        raise TypeError(f"{option} must be a plain function, and {read!r:.60} is async")
    if guarded is not None:
        with suppress(ValueError):  # Some built-in functions have no signature.
            return _Reader(option, read, guarded).call
    return lambda args, kwargs: read(*args, **kwargs)


def signature_of(function: Function, *, follow_wrapped: bool = True) -> Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


class _Parameters:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        parameters = signature.parameters.values()
        self.named = {each.name: each for each in parameters if each.kind not in _VARIADIC}
        self.positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self.required = [name for name, each in self.named.items() if each.default is Parameter.empty]
        self.has_args = any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
        self.has_kwargs = any(each.kind is Parameter.VAR_KEYWORD for each in parameters)

    def takes_any(self, name: str, other: _Parameters) -> bool:
        """Whether `*args` or `**kwargs` could stand for the other function's parameter."""
        return self.has_kwargs or (self.has_args and name in other.positional)

    def __str__(self) -> str:
        bare = [each.replace(annotation=Parameter.empty) for each in self.signature.parameters.values()]
        return str(Signature(bare))


class _Reader:
    """It passes the arguments as the caller wrote them, with the defaults that the caller left out.

    Where that does not fit, each parameter gets the argument of its name, or else of its position.
    """

    def __init__(self, option: str, read: Function, guarded: Function) -> None:
        self._read = read
        self._wanted = _Parameters(signature_of(read))
        self._given = _Parameters(signature_of(guarded))
        self._defaults_by_shape: dict[tuple[object, ...], Kwargs | None] = {}
        # A decorator may supply some arguments itself, so only the outermost signature can rule a fit out.
        outermost = _Parameters(signature_of(guarded, follow_wrapped=False))
        if not _can_fit(self._wanted, outermost):
            raise TypeError(
                f"the function for {option} takes {self._wanted}, but is called with {outermost}: "
                "give it those parameters, or end it with `*_, **__`"
            )

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        shape = (len(args), *kwargs)
        try:
            defaults = self._defaults_by_shape[shape]
        except KeyError:
            defaults = self._defaults_to_add(args, kwargs)
            if len(self._defaults_by_shape) < _SHAPES_KEPT:
                self._defaults_by_shape[shape] = defaults
        if defaults is None:
            return self._call_rearranged(args, kwargs)
        return self._read(*args, **kwargs, **defaults)

    def _defaults_to_add(self, args: Args, kwargs: Kwargs) -> Kwargs | None:
        """None if adding keywords is not enough."""
        wanted, given = self._wanted, self._given
        try:
            passed = given.signature.bind(*args, **kwargs).arguments
        except TypeError:
            return {}
        omitted = {name: each.default for name, each in given.named.items() if name not in passed}
        if omitted and wanted.has_args and not wanted.has_kwargs:
            return None
        defaults = {
            name: value for name, value in omitted.items() if wanted.has_kwargs or name in wanted.named
        }
        try:
            wanted.signature.bind(*args, **kwargs, **defaults)
        except TypeError:
            return None
        return defaults

    def _call_rearranged(self, args: Args, kwargs: Kwargs) -> Any:
        wanted, given = self._wanted, self._given
        bound = given.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        in_order = bound.args
        by_name = dict(zip(given.positional, in_order, strict=False)) | bound.kwargs
        values = {name: each.default for name, each in wanted.named.items() if name not in wanted.required}
        values |= zip(wanted.positional, in_order, strict=False)
        values |= {
            name: value for name, value in by_name.items() if wanted.has_kwargs or name in wanted.named
        }
        positional = [values.pop(name) for name in wanted.positional if name in values]
        if wanted.has_args:
            positional += in_order[len(positional) :]
        return self._read(*positional, **values)


def _can_fit(wanted: _Parameters, given: _Parameters) -> bool:
    sources = dict(zip(wanted.positional, given.positional, strict=False))
    sources |= {name: name for name in wanted.named if name in given.named}
    gets_all_it_needs = all(name in sources or given.takes_any(name, wanted) for name in wanted.required)
    takes_all_it_must = all(
        name in sources.values() or wanted.takes_any(name, given) for name in given.required
    )
    return gets_all_it_needs and takes_all_it_must
