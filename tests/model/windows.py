"""The guarantee of rates, judged from the calls that ran."""

from bulkheads.local.key_limits import LimitsByKey


def least_cost(ticket, rate):
    """What a call is known to have been charged throughout: a correction upward comes only at its end."""
    estimate = ticket.call.cost.get(rate.name, 1)
    return min(estimate, (ticket.settled or {}).get(rate.name, estimate))


def check_windows(limits, starts):
    key_limits = LimitsByKey(limits.per_key)
    groups = [(limits.rates, starts)]
    for key in {ticket.call.key for _, ticket in starts}:
        groups.append((key_limits[key].rates, [start for start in starts if start[1].call.key == key]))
    for rates, group in groups:
        for rate in rates:
            for begin, _ in group:
                within = [(at, ticket) for at, ticket in group if 0 <= round(at - begin, 3) < rate.per]
                spent = [(at, least_cost(ticket, rate)) for at, ticket in within]
                assert sum(cost for _, cost in spent) <= rate.limit, (rate, spent)
