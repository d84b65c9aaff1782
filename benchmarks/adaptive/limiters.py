"""The limiters that the simulation compares. Each says if a call fits, and hears of its start and end."""

from statistics import fmean

from bulkheads_operator.decisions.adaptive import Phase, Settings, State, decide


class Fixed:
    """One limit for the whole fleet."""

    def __init__(self, limit):
        self.limit = limit
        self.in_use = 0

    def fits(self, call):
        # A call that is heavier than the limit runs alone.
        return self.in_use + call.weight <= self.limit or (self.in_use == 0 and self.limit > 0)

    def take(self, call):
        self.in_use += call.weight

    def give_back(self, call):
        self.in_use -= call.weight

    def review(self, sample, ceiling):
        """Called once a second."""


class Adaptive(Fixed):
    """The product's controller."""

    def __init__(self, scenario):
        super().__init__(scenario.stages[0].ceiling)
        self.scenario = scenario
        self.state = State.starting_at(self.limit)

    @property
    def is_probing(self):
        return self.state.phase is Phase.PROBING

    def review(self, sample, ceiling):
        settings = Settings(1, ceiling, self.scenario.tolerance, queue=self.scenario.queue)
        self.state = decide(self.state, sample, settings)
        self.limit = self.state.limit


class Gradient2:
    """One pod's limit, by the formula of Netflix's concurrency-limits.

    Its default floor of 20 in each pod would be far above the capacity. So it has a floor of 1, and starts at
    its true share. It is given one mean latency a second, as by that library's WindowedLimit. Given each
    call's, it takes a standing queue for normal within seconds.
    """

    LONG_WINDOW = 600
    TOLERANCE = 1.5
    QUEUE = 4
    SMOOTHING = 0.2
    FEWEST_CALLS = 10

    def __init__(self, limit, ceiling):
        self.limit, self.ceiling = limit, ceiling
        self.in_flight = self.samples = 0
        self.long_term = 0.0
        self.latencies, self.most_in_flight = [], 0

    def end_window(self):
        if len(self.latencies) >= self.FEWEST_CALLS:
            self.update(fmean(self.latencies), self.most_in_flight)
            self.latencies, self.most_in_flight = [], 0

    def update(self, latency, in_flight):
        self.samples += 1
        is_warming_up = self.samples <= 10
        factor = 1 / self.samples if is_warming_up else 2 / (self.LONG_WINDOW + 1)
        self.long_term += factor * (latency - self.long_term)
        gradient = min(max(self.TOLERANCE * self.long_term / latency, 0.5), 1.0)
        if self.long_term > 2 * latency:
            self.long_term *= 0.95
        if in_flight >= self.limit / 2:
            self.limit += self.SMOOTHING * (self.limit * gradient + self.QUEUE - self.limit)
            self.limit = min(max(self.limit, 1), self.ceiling)


class Gradient2InPods:
    PODS = 20

    def __init__(self, scenario):
        first = scenario.stages[0]
        self.pods = [Gradient2(first.capacity / self.PODS, first.ceiling) for _ in range(self.PODS)]

    @property
    def limit(self):
        return sum(int(pod.limit) for pod in self.pods)

    def _pod_of(self, call):
        return self.pods[int(call.origin * self.PODS)]

    def fits(self, call):
        pod = self._pod_of(call)
        return pod.in_flight + 1 <= pod.limit

    def take(self, call):
        pod = self._pod_of(call)
        pod.in_flight += 1
        pod.most_in_flight = max(pod.most_in_flight, pod.in_flight)

    def give_back(self, call):
        pod = self._pod_of(call)
        pod.in_flight -= 1
        pod.latencies.append(call.latency)

    def review(self, sample, ceiling):
        for pod in self.pods:
            pod.end_window()
