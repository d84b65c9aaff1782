"""Options of `guard` that are functions of the call's arguments."""

import functools
import operator

import pytest

from bulkheads import BulkheadRejectedError, LocalBulkhead, current_permit


def key_seen(read, function, *args, **kwargs):
    seen = []

    @functools.wraps(read)
    def note(*args, **kwargs):
        seen.append(read(*args, **kwargs))

    guarded = LocalBulkhead(1).guard(function, key=note)
    for _ in range(2):  # The second call uses what the first one worked out.
        guarded(*args, **kwargs)
    assert seen[0] == seen[1]
    return seen[0]


def report(customer, month="May", *, draft=False): ...


@pytest.mark.parametrize(
    "read",
    [
        lambda customer, month: (customer, month),
        lambda who, when: (who, when),
        lambda customer, month=None: (customer, month),
        lambda customer, month, /: (customer, month),
        lambda customer, month, draft: (customer, month),
        lambda customer, *, month: (customer, month),
        lambda customer, month, *_, **__: (customer, month),
        lambda *args: args,
    ],
)
@pytest.mark.parametrize(
    ("args", "kwargs", "month"),
    [
        (["acme"], {}, "May"),
        ([], {"customer": "acme"}, "May"),
        (["acme"], {"draft": True}, "May"),
        (["acme", "June"], {}, "June"),
        ([], {"month": "June", "customer": "acme"}, "June"),
    ],
)
def test_the_function_sees_the_same_values_however_the_call_is_written(read, args, kwargs, month):
    assert key_seen(read, report, *args, **kwargs) == ("acme", month)


def test_the_function_may_leave_out_parameters_that_have_defaults():
    assert key_seen(lambda customer: customer, report, "acme", "June", draft=True) == "acme"


def test_keywords_stay_keywords_and_are_joined_by_the_defaults():
    seen = key_seen(lambda *args, **kwargs: (args, kwargs), report, "acme", draft=True)
    assert seen == (("acme",), {"month": "May", "draft": True})


def test_a_decorator_below_may_supply_arguments_itself():
    def query(session, customer): ...

    @functools.wraps(query)
    def with_session(*args, **kwargs):
        return query("session", *args, **kwargs)

    assert key_seen(lambda customer: customer, with_session, "acme") == "acme"


@pytest.mark.parametrize(("read", "key"), [(str, "['a']"), (len, "1"), (operator.itemgetter(0), "a")])
def test_a_built_in_function_will_do(read, key):
    guarded = LocalBulkhead(1).guard(lambda items: current_permit()._call.key, key=read)
    assert guarded(["a"]) == key


async def looks_up(customer): ...


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda: 1, r"key takes \(\), but is called with \(customer, month='May', \*, draft=False\)"),
        (lambda customer, month, year: 1, "key takes"),
        (lambda customer, *, tenant: 1, "key takes"),
        (looks_up, "key must be a plain function"),
    ],
)
def test_a_function_that_can_never_fit_fails_at_decoration(read, cause):
    with pytest.raises(TypeError, match=cause):
        LocalBulkhead(1).guard(key=read)(report)


def test_a_function_that_forgets_self_fails_at_decoration():
    def method(self, customer): ...

    with pytest.raises(TypeError, match=r"is called with \(self, customer\)"):
        LocalBulkhead(1).guard(method, key=lambda customer: customer)


def test_cost_label_and_timeout_may_come_from_the_arguments():
    @LocalBulkhead(1).guard(cost=lambda text: {"tokens": len(text)}, label=str.upper, timeout=len)
    def ask(text):
        return current_permit()._call

    call = ask("why")
    assert (call.cost, call.label, call.timeout) == ({"tokens": 3}, "WHY", 3)


def test_a_context_that_is_a_function_is_not_called():
    with pytest.raises(BulkheadRejectedError) as caught:
        LocalBulkhead(0).guard(report, context=pytest.fail)("acme")
    assert caught.value.context is pytest.fail


def test_annotations_may_name_what_only_a_type_checker_imports():
    def key(customer: Customer, **_): ...  # noqa: F821

    @LocalBulkhead(1).guard(key=key)
    def report(customer: Customer, month: Month = "May") -> Report:  # noqa: F821
        return customer, month

    assert report("acme") == ("acme", "May")
