"""Jobs in the model: both pools give them the same places and outlooks, and forget them in the end."""

import pytest

from bulkheads import Limits
from bulkheads.waiting.call import Call
from bulkheads.waiting.jobs import LATE_AFTER, OVERDUE_KEPT, QUIET_AFTER, Job
from tests.model.history import draw_call, run_histories
from tests.model.test_calm import Calm, CalmWithRates
from tests.model.test_stormy import Stormy
from tests.model.world import Server


def is_forgotten(pool):
    names = [name for name in pool.records if name == "jobs" or name.startswith("j:")]
    return not (
        names or [member for member in pool.index if member[0] in "xajycw"] or "jobs_due" in pool.totals
    )


class WithJobs:
    """Each job has a place in either pool. Those of one pool mean nothing in the other."""

    def draw_steps(self, dice):
        self.away = getattr(self, "away", [])
        return super().draw_steps(dice) | {self.try_a_job: 25}

    def try_a_job(self, dice):
        self.pass_time(0.001)
        is_returning = self.away and dice.random() < 0.5
        call, *places = self.away.pop(dice.randrange(len(self.away))) if is_returning else (None, 0, 0)
        call = call or dice.choice(self.calls)
        timeout, only_asks = dice.choice(
            [(0, False), (0, False), (0, True), (1.0005, False), (4.0005, False)]
        )
        if timeout and not is_returning:
            timeout = 0  # A first try never waits.
        own, twins = (call.as_try_of(Job(place, only_asks), "job", timeout) for place in places)
        process = dice.choice(self.world.processes)
        ticket = self.begin_call(process, own)
        twin = self.twins[ticket] = self.new_ticket(twins)
        self.local.arrive(twin)
        self.world.deliver_everything()

        assert (own.job.outlook is None) == (twins.job.outlook is None)
        if own.job.outlook:
            *figures, is_passed_over = map(float, own.job.outlook)
            assert figures == pytest.approx([*map(float, twins.job.outlook[:-1])], abs=0.002)
            # Redis counts an offer when it is confirmed, so even a job's own can look like a later start.
            assert is_passed_over >= twins.job.outlook.is_passed_over
            seconds = dice.choice([0, 0.3005, 6.0005])
            process.ledger.extras.defer(own, seconds)
            self.local.defer(twins, seconds)
            self.away.append((call, own.job.place, twins.job.place))
            self.world.deliver_everything()
        self.world.finish_upkeep()
        status, deferred = self.local.status(), self.world.pool.records.get("jobs", {}).get("away", 0)
        assert deferred == status.deferred


class CalmWithJobs(WithJobs, Calm):
    pass


class CalmWithJobsAndRates(WithJobs, CalmWithRates):
    pass


class StormyWithJobs(Stormy):
    def arrive(self, dice, process):
        earlier = [ticket.call for each in self.world.processes for ticket in each.tickets if ticket.call.job]
        place = dice.choice(earlier).job.place if earlier and dice.random() < 0.7 else 0
        call = draw_call(dice, self.calls)
        if dice.random() < 0.6:
            call = call.as_try_of(Job(place), "job", dice.choice([0, 4]) if place else 0)
        if call.job and place and dice.random() < 0.5:
            process.ledger.extras.defer(call, 1)
        self.begin_call(process, call)
        if dice.random() < 0.7:
            self.world.send(process)

    def finish(self):
        super().finish()
        self.world.pass_time(OVERDUE_KEPT + 2 * LATE_AFTER)
        self.world.finish_upkeep()
        assert is_forgotten(self.world.pool)


@pytest.mark.parametrize("history", [CalmWithJobs, CalmWithJobsAndRates, StormyWithJobs])
def test_jobs_change_nothing_that_the_model_checks(shared_redis, history):
    run_histories(history, shared_redis.url, histories=6, rules=6)


@pytest.fixture
def story(shared_redis):
    server = Server(shared_redis.url)
    history = Calm(server)
    history.world.configure(Limits(1), "new")
    yield history
    history.world.close()
    server.link.close()


def try_job(story, stay=None):
    process, job = story.world.processes[0], Job()
    ticket = story.begin_call(process, Call().as_try_of(job, "job", 0))
    story.world.deliver_everything()
    if stay is not None:
        process.ledger.extras.defer(ticket.call, stay)
        story.world.deliver_everything()
    return ticket


def test_a_job_that_never_returns_is_first_not_reckoned_with_and_then_forgotten(story):
    world = story.world
    story.begin_call(world.processes[1], Call())
    world.deliver_everything()
    try_job(story, stay=1)
    assert try_job(story).call.job.outlook.rounds == 1
    for _ in range(int(1 + LATE_AFTER)):
        world.pass_time(1)
        assert try_job(story)
    assert try_job(story).call.job.outlook.rounds == 0
    assert world.pool.records["jobs"]["away"] == 1
    world.pass_time(OVERDUE_KEPT + 1)
    world.finish_upkeep()
    assert is_forgotten(world.pool)


def test_new_jobs_do_not_stay_away_for_those_of_a_purged_queue(story):
    world = story.world
    holder = story.begin_call(world.processes[1], Call())
    world.deliver_everything()
    for _ in range(5):
        try_job(story, stay=30)
    story.end_call(world.processes[1], holder)
    world.pass_time(QUIET_AFTER)
    world.deliver_everything()
    assert try_job(story).error is None
    assert try_job(story).call.job.outlook.rounds == 0
