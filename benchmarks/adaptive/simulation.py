"""Callers, a bulkhead and a backend, event by event. A seed decides everything."""

from collections import deque
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import hypot, inf
from random import Random
from statistics import fmean

from benchmarks.adaptive.scenarios import service_times
from bulkheads_operator.decisions.adaptive import Sample

# From the end of a sample until its decision is enforced: the clients' reports, then the operator's turn.
DELAY = 0.35
# A caller gives up, and reports overload, after so many times the unloaded p99.
TIMEOUT = 4
# A 429 takes this share of the time of a call.
REFUSAL_TIME = 0.05
# The pool keeps its peak for a minute or two.
PEAK_SECONDS = 90


class Call:
    __slots__ = ("began", "latency", "origin", "weight")

    def __init__(self, weight, origin):
        self.weight = weight
        # From 0 to 1. It picks the pod.
        self.origin = origin


@dataclass(slots=True)
class Second:
    """One second of a run. The first fields are those of `Sample`."""

    calls: int = 0
    slots: int = 0
    held: float = 0.0
    squares: float = 0.0
    overloaded: int = 0
    busy: float = 0.0
    was_full: bool = False
    was_paused: bool = False
    peak: int = 0
    limit: int = 0
    # The most that any limiter could have served, with each call counted by its weight.
    possible: float = 0.0
    # Of each call that the backend served, as a multiple of the unloaded mean.
    latencies: list = field(default_factory=list)

    def as_sample(self, peak):
        names = ("calls", "slots", "held", "squares", "overloaded", "busy", "was_full", "was_paused")
        return Sample(seconds=1.0, peak=peak, **{name: getattr(self, name) for name in names})


class Simulation:
    def __init__(self, scenario, limiter, seed):
        self.scenario, self.limiter, self.random = scenario, limiter, Random(seed)
        self.times = service_times(scenario.is_mixed)
        self.unloaded_p99 = self.times[len(self.times) * 99 // 100]
        slowest = scenario.call_seconds * max(stage.slowness for stage in scenario.stages)
        self.timeout = TIMEOUT * self.unloaded_p99 * slowest
        self.now, self.events, self.order = 0.0, [], count()
        self.seconds, self.second = [], Second()
        # When each stage began.
        self.changes = []
        # The bulkhead
        self.waiters, self.running = deque(), 0
        self.paused_until = self.rate_allows_at = 0.0
        # The backend, in slots
        self.backlog, self.present, self.working = deque(), 0, 0

    def run(self):
        for stage in self.scenario.stages:
            self.begin(stage)
            # Lengths vary, so that the changes meet the controller in any of its phases.
            self.advance(self.scenario.stage_seconds + self.random.uniform(0, 40))
            if self.scenario.changes_in_probe and len(self.changes) == 1:
                self.advance_to_probe()
                self.advance(self.random.uniform(0, 3))
        return self

    def advance_to_probe(self):
        while not self.limiter.is_probing:
            self.advance(0.1)

    def begin(self, stage):
        if not self.changes:
            self._at(1.0, self._end_second, None)
        self.changes.append(self.now)
        self.stage, scenario = stage, self.scenario
        self.unloaded = scenario.call_seconds * stage.slowness
        first_capacity = scenario.calls_a_second(scenario.stages[0].capacity)
        self.demand = stage.demand * first_capacity
        self.rate = scenario.rate * first_capacity if scenario.rate else inf
        served = scenario.calls_a_second(min(stage.capacity, stage.ceiling)) / stage.slowness
        self.possible = min(self.demand, self.rate, served) * fmean(scenario.weights)
        self._put_workers_to_work()

    def advance(self, seconds):
        end, events, arrival = self.now + seconds, self.events, self._next_arrival()
        while True:
            moment = min(events[0][0], arrival, end)
            self.second.busy += self.running * (moment - self.now)
            self.now = moment
            if moment == end:
                return
            if moment == arrival:
                self._arrive()
                arrival = self._next_arrival()
            else:
                _, _, handle, subject = heappop(events)
                handle(subject)

    def _at(self, moment, handle, subject):
        heappush(self.events, (moment, next(self.order), handle, subject))

    def _next_arrival(self):
        return self.now + self.random.expovariate(self.demand) if self.demand else inf

    def _pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def _end_second(self, _):
        ended, self.second = self.second, Second()
        ended.limit, ended.possible = self.limiter.limit, self.possible
        self.seconds.append(ended)
        self._at(self.now + DELAY, self._review, ended)
        self._at(self.now + 1, self._end_second, None)

    def _review(self, second):
        peak = max(each.peak for each in self.seconds[-PEAK_SECONDS:])
        self.limiter.review(second.as_sample(peak), self.stage.ceiling)
        self._admit_waiters()

    # The bulkhead

    def _arrive(self):
        call = Call(self._pick(self.scenario.weights), self.random.random())
        if (self.waiters or not self._admit(call)) and len(self.waiters) < self.scenario.queue:
            self.waiters.append(call)

    def _admit_waiters(self, _=None):
        while self.waiters and self._admit(self.waiters[0]):
            self.waiters.popleft()

    def _admit(self, call):
        if self.now < self.paused_until or self.now < self.rate_allows_at:
            return False
        if not self.limiter.fits(call):
            self.second.was_full = True
            return False
        if self.scenario.rate:
            # The rate allows a burst of a tenth of a second.
            self.rate_allows_at = max(self.rate_allows_at, self.now - 0.1) + 1 / self.rate
        self.limiter.take(call)
        if self.scenario.handoff:
            self._at(self.now + self.scenario.handoff, self._send, call)
        else:
            self._send(call)
        return True

    def _end_body(self, call, *, is_overloaded):
        second, weight, latency = self.second, call.weight, call.latency
        self.running -= weight
        if is_overloaded:
            second.overloaded += 1
            second.busy -= weight * latency
        else:
            second.calls += 1
            second.slots += weight
            second.held += weight * latency
            second.squares += weight * latency * latency
        self.limiter.give_back(call)
        self._admit_waiters()

    # The backend

    def _send(self, call):
        scenario = self.scenario
        call.began = self.now
        self.running += call.weight
        if self.running > self.second.peak:
            self.second.peak = self.running
        is_past_capacity = scenario.answers_429 and self.present + call.weight > self.stage.capacity
        if is_past_capacity or (scenario.stray_429s and self.random.random() < scenario.stray_429s):
            self._at(self.now + REFUSAL_TIME * self.unloaded, self._answer_429, call)
            return
        self.present += call.weight
        self.backlog.append(call)
        self._put_workers_to_work()

    def _put_workers_to_work(self):
        scenario, capacity = self.scenario, self.stage.capacity
        while self.backlog and (self.working < capacity or scenario.has_gradual_knee):
            call = self.backlog.popleft()
            self.working += call.weight
            load = self.present / capacity
            stretch = (
                hypot(1, load) if scenario.has_gradual_knee else 1 + scenario.thrashing * max(load - 1, 0)
            )
            self._at(self.now + self._pick(self.times) * self.unloaded * stretch, self._answer, call)

    def _answer(self, call):
        self.present -= call.weight
        self.working -= call.weight
        self._put_workers_to_work()
        call.latency = self.now - call.began
        self.second.latencies.append(call.latency / self.unloaded)
        self._end_body(call, is_overloaded=call.latency > self.timeout)

    def _answer_429(self, call):
        call.latency = self.now - call.began
        if self.scenario.retry_after:
            self.second.was_paused = True
            self.paused_until = self.now + self.scenario.retry_after
            self._at(self.paused_until, self._admit_waiters, None)
        self._end_body(call, is_overloaded=True)
