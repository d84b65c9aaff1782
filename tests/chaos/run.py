"""A run: rounds of calls under faults, each followed by a calm, an audit of the idle pools, and the checker.

A round opens with one fault alone, so that the check of progress always has a fault to judge.

The seed fixes each lane's faults and each caller's calls, but not how they interleave.
"""

import pickle
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import chain, count
from random import Random

from tests.chaos import checker, witness
from tests.chaos.checker import Findings, Violation
from tests.chaos.faults import Faults
from tests.chaos.workload import LEASE

# Long enough for the permits of killed workers to come back, so the audit need not wait for a lease. If it
# did, the leases of the idle workers would end too, and take any leak with them.
_CALM = LEASE + 1
_STOP_WITHIN = 30


class Run:
    def __init__(self, rig):
        self.findings = Findings()
        self.faults = Counter()
        self._rig = rig
        self._began = time.monotonic()
        self._rounds = count(1)
        all_faults = Faults(rig)
        self._openings = _deal(all_faults.openings(), Random(f"{rig.seed} openings"))
        self._lanes = [
            (_deal(faults, Random(f"{rig.seed} {name} order")), longest_rest, f"{rig.seed} {name}")
            for name, (faults, longest_rest) in all_faults.lanes().items()
        ]

    @property
    def permits(self):
        return self.findings.tallies["permits"]

    @property
    def fault_count(self):
        """Resizes are no faults, and are tallied apart."""
        return self.faults.total() - self.faults["resize"]

    def play_round(self, seconds):
        """After the opening, faults begin for so many seconds. Its files stay only if it has violations."""
        rig = self._rig
        directory = rig.directory / f"round-{next(self._rounds)}"
        directory.mkdir()
        (directory / "go").write_text(str(directory))
        (directory / "go").rename(rig.go_file)
        self._open_round(directory.name)
        self._inflict_faults(seconds, directory.name)
        time.sleep(_CALM)
        rig.go_file.unlink()
        violations = list(self._stop_callers(directory)) or list(rig.audit())

        files = list(directory.glob("*.witness"))
        calls = chain.from_iterable(map(witness.read, files))
        found = checker.check(calls, rig.history, time.monotonic(), rig.steady_pools)
        for process in (worker.process for worker in rig.workers):
            violations += checker.check_log(process.name, process.log())
        self.findings.violations += found.violations + violations
        self.findings.overlaps += found.overlaps
        self.findings.tallies += found.tallies
        if self.findings.violations:
            (directory / "history.pickle").write_bytes(pickle.dumps(rig.history))
        else:
            for file in files:
                file.unlink()

    def progress(self):
        return (
            f"seed {self._rig.seed}, {time.monotonic() - self._began:.0f} s: {self.permits:,} permits, "
            f"{self.fault_count} faults, {len(self.findings.violations)} violations"
        )

    def report(self):
        lines = [self.progress()]
        for tallies in (self.findings.tallies, self.faults):
            lines += [
                f"{number:>12,.0f}  {name.replace('_', ' ')}" for name, number in sorted(tallies.items())
            ]
        lines.append(_describe(self.findings.overlaps))
        by_kind = defaultdict(list)
        for kind, detail in self.findings.violations:
            by_kind[kind].append(detail)
        for kind, details in by_kind.items():
            lines += [f"VIOLATION, {len(details)} times: {kind}", *(f"  {each}" for each in details[:5])]
        return "\n".join(lines)

    def _open_round(self, round_name):
        for worker in self._rig.workers:
            self._rig.wait_busy(worker.process)
        end = time.monotonic() + LEASE
        self._inflict(next(self._openings), Random(f"{self._rig.seed} opening {round_name}"))
        time.sleep(max(end - time.monotonic(), 0))

    def _inflict(self, fault, random):
        start = time.monotonic()
        fault(random)
        self.faults[fault.__name__] += 1
        with (self._rig.directory / "faults.log").open("a") as log:
            log.write(f"{start:.3f} {time.monotonic():.3f} {fault.__name__}\n")

    def _inflict_faults(self, seconds, round_name):
        stop = threading.Event()
        with ThreadPoolExecutor(len(self._lanes)) as threads:

            def run_lane(faults, longest_rest, seed):
                random = Random(f"{seed} {round_name}")
                while not stop.wait(random.uniform(0, min(longest_rest, seconds / 3))):
                    self._inflict(next(faults), Random(random.random()))

            lanes = [threads.submit(run_lane, *lane) for lane in self._lanes]
            try:
                wait(lanes, seconds, FIRST_EXCEPTION)
            finally:
                stop.set()
            for lane in lanes:
                lane.result()

    def _stop_callers(self, directory):
        self._rig.operator.check()
        deadline = time.monotonic() + _STOP_WITHIN
        for process in (worker.process for worker in self._rig.workers):
            while not (directory / f"{process.pid}.idle").exists():
                process.check()
                if time.monotonic() > deadline:
                    process.send_signal(signal.SIGUSR1)
                    yield Violation("stuck", f"{process.name} did not stop: its log has its stacks")
                    break
                time.sleep(0.02)


def _deal(faults, random):
    """Like cards, so that every fault comes before any comes again."""
    while True:
        yield from random.sample(faults, len(faults))


def _describe(overlaps):
    text = f"{len(overlaps):>12,}  admissions past a limit, allowed because a holder could not report"
    if not overlaps:
        return text
    by_fault = defaultdict(list)
    for overlap in overlaps:
        by_fault[overlap.fault_at].append(overlap.at)
    longest = max(max(times) - min(times) for times in by_fault.values())
    worst = max(overlaps, key=lambda overlap: (overlap.in_use / max(overlap.cap, 1), overlap.cap))
    extent = f"for up to {longest:.1f} s, at worst {worst.in_use} of {worst.cap}"
    return f"{text}: in {len(by_fault)} faults, {extent}"
