"""A job queue with no broker, whose deliveries a test makes one at a time."""

import threading
import time

from bulkheads import current_permit
from bulkheads.integrations._jobs.delivery import SINCE, Delivery
from bulkheads.integrations._jobs.limit import SENT_BACK, Attempt, limiter, limits_in
from tests.support.waiting import wait_until


class StandInDelivery(Delivery):
    def __init__(self, job, lain):
        super().__init__(f"job[{job.name}]", time.time() - lain, job.notes)
        self._job = job

    def send_back(self, delay):
        self._job.notes, self._job.delay = self.notes, delay


class Job:
    """Its body runs until `finish`. `waited` stands for a wait that is longer than a test can be."""

    def __init__(self, bulkhead, name="", *, waited=None, **options):
        self.name, self.permit, self.delay, self.error = name, None, None, None
        self.notes = {} if waited is None else {SINCE: time.time() - waited}
        self._may_finish, self._thread = threading.Event(), None

        @limiter(bulkhead, options)
        def body():
            self.permit = current_permit()
            self._may_finish.wait()

        self._body = body

    def deliver(self, lain=0):
        """In the background. It has lain in its queue for so many seconds."""

        def run():
            try:
                outcome = Attempt(StandInDelivery(self, lain), limits_in(self._body)).run(self._body, (), {})
                assert (outcome is SENT_BACK) == (self.permit is None)
            except Exception as error:
                self.error = error

        self.delay, self._thread = None, threading.Thread(target=run, daemon=True)
        self._thread.start()
        return self

    def is_deferred(self):
        """Deliver it with no time left to wait, and return for how long it then stays away."""
        self.deliver(lain=1000).ends()
        assert (self.permit, self.error) == (None, None)
        return self.delay

    def runs(self):
        wait_until(lambda: self.permit or not self._thread.is_alive(), interval=0.002)
        assert self.permit, self.error or f"it was deferred for {self.delay} s"
        return self

    def ends(self):
        self._thread.join(30)
        assert not self._thread.is_alive()
        return self

    def finish(self):
        self._may_finish.set()
        return self.ends()
