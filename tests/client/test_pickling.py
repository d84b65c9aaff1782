"""Bulkheads, guarded functions and errors cross to other processes."""

import pickle
import threading

import cloudpickle
import pytest

from bulkheads import Bulkhead, BulkheadError, BulkheadRejectedError, Client, LocalBulkhead, Reason
from tests.support.scripted import ScriptedProcess


def test_a_bulkhead_pickles_before_and_after_use_and_works_in_a_spawned_process(pools, tmp_path):
    pools.create("pool", 5)
    source = """
        import multiprocessing, os, pickle
        import redis
        from bulkheads import Bulkhead, Client, LocalBulkhead

        def use(pickled):
            bulkhead = pickle.loads(pickled)
            with bulkhead.permit() as permit:
                return [permit.counted, bulkhead.status().in_use]

        def attempt(bulkhead):
            try:
                return child.apply(use, [pickle.dumps(bulkhead)])
            except Exception as error:
                return repr(error)

        if __name__ == "__main__":
            url = os.environ["BULKHEADS_REDIS_URL"]
            bulkheads = {
                "default client": Bulkhead("pool"),
                "URL": Bulkhead("pool", client=Client(url)),
                "redis-py client": Bulkhead("pool", client=Client(redis.Redis.from_url(url))),
                "fallback": Bulkhead("pool", when_unavailable=LocalBulkhead(2)),
            }
            with multiprocessing.get_context("spawn").Pool(1) as child:
                say("before", {name: attempt(each) for name, each in bulkheads.items()})
                after = {}
                for name, each in bulkheads.items():
                    with each.permit():
                        each.status()
                        after[name] = attempt(each)
                say("after", after)
    """
    names = ("default client", "URL", "redis-py client", "fallback")
    with ScriptedProcess(tmp_path / "program", source, pools.env) as program:
        program.wait_exit()
        assert program.said == {
            "before": {name: [True, 1] for name in names},
            "after": {name: [True, 2] for name in names},
        }


def test_a_copy_keeps_the_limits_of_its_fallback(redis_server):
    redis_server.kill()
    original = Bulkhead("shop/payments", client=Client(redis_server.url), when_unavailable=LocalBulkhead(1))
    source = f"""
        import pickle
        from bulkheads import BulkheadRejectedError

        bulkhead = pickle.loads({pickle.dumps(original)!r})
        with bulkhead.acquire():
            try:
                bulkhead.acquire()
            except BulkheadRejectedError as error:
                say("reason", error.reason)
    """
    with ScriptedProcess(redis_server.directory / "program", source, {}) as program:
        program.wait_exit()
        assert program.said == {"reason": "full"}


def test_a_guarded_function_goes_through_cloudpickle_after_use(pools, tmp_path):
    bulkhead = pools.create("pool", 2)

    @bulkhead.guard(weight=lambda slots: slots)
    def in_use(slots):
        return bulkhead.status().in_use

    assert in_use(1) == 1
    source = f"""
        import pickle

        say("in use", pickle.loads({cloudpickle.dumps(in_use)!r})(2))
    """
    with ScriptedProcess(tmp_path / "program", source, {}) as program:
        assert program.hear("in use") == 2


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps], ids=["pickle", "cloudpickle"])
def test_a_local_bulkhead_says_why_it_cannot_be_pickled(dumps):
    with pytest.raises(TypeError, match=r"LocalBulkhead.*process"):
        dumps(LocalBulkhead(1))


class FailsToLoad:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("context", "arrives"),
    [(threading.Lock(), None), (lambda: None, None), (FailsToLoad(), None), ({"order": 7}, {"order": 7})],
    ids=["lock", "lambda", "fails to load", "plain"],
)
def test_an_error_arrives_whatever_its_context_is(pools, context, arrives):
    for bulkhead in (pools.create("closed", 0), Bulkhead("missing", client=pools.client)):
        with pytest.raises(BulkheadError) as caught:
            bulkhead.acquire(context=context)
        error = caught.value
        error.add_note("while shipping")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.__notes__) == (type(error), str(error), error.__notes__)
        assert copy.context == arrives
        assert error.context is context
        if isinstance(error, BulkheadRejectedError):
            assert (copy.reason, copy.limits) == (Reason.FULL, error.limits)
