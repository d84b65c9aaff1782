"""When rates and pauses let a call start, and what it spends of the rates. Times are microseconds.

rates.lua, pauses.lua and timing.lua, in pool/lua/modules/, have the same rules.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bulkheads.errors import Reason
from bulkheads.local.key_limits import LimitsByKey
from bulkheads.local.meters import LONG_AGO, Meter, pace_of
from bulkheads.spec import Limits, Rate
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

SECOND = 1_000_000

_LEAST_TO_SWEEP = 64
_UNUSED = Meter()


class Obstacle(NamedTuple):
    reason: Reason
    ends: float
    rate_name: str | None = None


class _Account:
    """The meters and the last pause of the pool, or of one key."""

    __slots__ = ("kept_until", "meters", "pause_began", "pause_ends")

    def __init__(self) -> None:
        self.meters: defaultdict[str, Meter] = defaultdict(Meter)
        self.pause_began = self.pause_ends = self.kept_until = LONG_AGO


_IDLE_KEY = _Account()


class Timing:
    def __init__(self, limits: Limits) -> None:
        self.now = 0
        """The time of the step that the pool is taking. It is set only while `is_on`."""
        self.is_on = False
        """Whether a rate or a pause may hold calls back."""
        self._pool = _Account()
        self._keys: dict[str | None, _Account] = {}
        self._sweep_at = _LEAST_TO_SWEEP
        self._pausing_until = LONG_AGO
        self._refunds_from = 1
        self.set_limits(limits, LimitsByKey(limits.per_key))

    def set_limits(self, limits: Limits, key_limits: LimitsByKey) -> None:
        self._limits, self._key_limits, self.rate_names = limits, key_limits, limits.rate_names
        self._longest_pause = round(limits.max_pause * SECOND)
        for name in self._pool.meters.keys() - {rate.name for rate in limits.rates}:
            del self._pool.meters[name]

    def doubt_charges(self) -> None:
        """After the rates have changed, what holders were charged may not be on the meters."""
        self._refunds_from = self.now

    def advance(self, seconds: float) -> None:
        self.now = round(seconds * SECOND)
        self.is_on = bool(self.rate_names) or self.now < self._pausing_until

    # What holds a call back.

    def in_pool(self, call: Call, is_waiter: bool) -> Obstacle | None:
        paused_until = self._pause_end(self._pool)
        ready, name = self._ready_in(self._limits.rates, self._pool, call, paused_until, is_waiter)
        if paused_until > self.now:
            return Obstacle(Reason.PAUSED, max(ready, paused_until), name if ready > paused_until else None)
        return Obstacle(Reason.RATE, ready, name) if ready > self.now else None

    def in_key(self, call: Call, is_waiter: bool) -> Obstacle | None:
        account, rates = self._keys.get(call.key, _IDLE_KEY), self._key_limits[call.key].rates
        paused_until = self._pause_end(account)
        last_pause_end = max(paused_until, self._pause_end(self._pool))
        ready, _ = self._ready_in(rates, account, call, last_pause_end, is_waiter)
        if paused_until > self.now:
            return Obstacle(Reason.PAUSED, max(ready, paused_until))
        return Obstacle(Reason.KEY_RATE, ready) if ready > self.now else None

    def obstacle(self, call: Call, is_waiter: bool) -> Obstacle | None:
        """The one that ends last. A pause of the pool is the reason as long as it lasts."""
        of_pool = self.in_pool(call, is_waiter)
        of_key = None if call.key is None else self.in_key(call, is_waiter)
        if not (of_pool and of_key):
            return of_pool or of_key
        if of_pool.reason is Reason.PAUSED or of_pool.ends >= of_key.ends:
            return Obstacle(of_pool.reason, max(of_pool.ends, of_key.ends))
        return of_key

    def _ready_in(
        self, rates: Sequence[Rate], account: _Account, call: Call, pause_end: int, is_waiter: bool
    ) -> tuple[float, str | None]:
        """When the call fits all of these rates, and the name of the one that it waits longest for."""
        latest: float = LONG_AGO
        name = None
        for rate in rates:
            if (cost := call.cost.get(rate.name, 1)) > rate.limit:
                return math.inf, rate.name
            meter = account.meters.get(rate.name, _UNUSED)
            if (
                cost
                and (ready := meter.ready_at(pace_of(rate), cost, pause_end, self.now, is_waiter)) > latest
            ):
                latest, name = ready, rate.name
        return latest, name

    # What a call spends.

    def spend(self, ticket: Ticket) -> None:
        if self.rate_names:
            ticket.charged_at = self.now
            self._charge(ticket, lambda name: ticket.call.cost.get(name, 1))

    def settle(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        """Charge the difference between what a call was thought to cost and what it did."""

        def difference(name: str) -> int:
            amount = real[name] - ticket.call.cost.get(name, 1) if name in real else 0
            return amount if ticket.charged_at >= self._refunds_from else max(amount, 0)

        # A call that ran over the limits of an observing pool was never charged.
        if ticket.charged_at or self._limits.mode != "Observe":
            self._charge(ticket, difference)

    def rates_used(self) -> dict[str, int]:
        meters, now = self._pool.meters, self.now
        return {
            rate.name: meters.get(rate.name, _UNUSED).used(pace_of(rate), now) for rate in self._limits.rates
        }

    def _charge(self, ticket: Ticket, amount_in: Callable[[str], int]) -> None:
        """An amount below zero is given back."""
        key, accounts = ticket.call.key, [(self._pool, self._limits.rates)]
        if key_rates := self._key_limits[key].rates:
            accounts.append((self._open(key), key_rates))
        for account, rates in accounts:
            pause_end = max(self._pause_end(self._pool), self._pause_end(account))
            for rate in rates:
                amount, pace = amount_in(rate.name), pace_of(rate)
                if amount > 0:
                    account.kept_until = max(account.kept_until, self.now + pace.per + pace.margin)
                    account.meters[rate.name].spend(pace, amount, pause_end, self.now)
                elif amount < 0:
                    account.meters[rate.name].refund(pace, -amount, ticket.charged_at, self.now)

    def _open(self, key: str | None) -> _Account:
        if key not in self._keys:
            if len(self._keys) >= self._sweep_at:
                self._keys = {name: each for name, each in self._keys.items() if each.kept_until > self.now}
                self._sweep_at = 2 * len(self._keys) + _LEAST_TO_SWEEP
            self._keys[key] = _Account()
        return self._keys[key]

    # Pauses.

    def pause(self, key: str | None, seconds: float) -> None:
        """`key` is None for the whole pool. No pause shortens another."""
        ends = self.now + round(min(seconds * SECOND, self._longest_pause))
        account = self._pool if key is None else self._open(key)
        if ends > max(self.now, self._pause_end(account)):
            self._pausing_until, self.is_on = max(self._pausing_until, ends), True
            # Its rates resume from empty, so it is remembered until they have rested.
            longest_period = max((pace_of(rate).per for rate in self._key_limits[key].rates), default=0)
            account.kept_until = max(account.kept_until, ends + longest_period)
            account.pause_began, account.pause_ends = self.now, ends

    def paused_for(self) -> float:
        return max(self._pause_end(self._pool) - self.now, 0) / SECOND

    def _pause_end(self, account: _Account) -> int:
        """Lowering `max_pause` cuts a pause short."""
        return min(account.pause_ends, account.pause_began + self._longest_pause)
