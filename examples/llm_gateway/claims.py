"""What the bulkhead promises, judged by the provider's own list of calls."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from provider import REQUESTS_A_MINUTE, TOKENS_A_MINUTE, Call
from tenants import BUSY, QUIET, Request

LEAST_USE = 0.9
SHARE_TOLERANCE = 0.1


class Claim(NamedTuple):
    text: str
    holds: bool
    evidence: str

    def __str__(self) -> str:
        return f"{'Holds' if self.holds else 'FAILS'}: {self.text}. {self.evidence}."


def no_call_is_refused(calls: Sequence[Call]) -> Claim:
    refused = Counter(call.exceeded for call in calls if call.exceeded)
    causes = "".join(f", {count} for {quota}" for quota, count in refused.items())
    evidence = f"{refused.total()} of {len(calls):,} calls got one{causes}"
    return Claim("the provider answers no 429", bool(calls) and not refused, evidence)


def the_quota_is_used(served: Sequence[Call], seconds: float, outage: float) -> Claim:
    """`outage` is the part of the seconds from the death of Redis until the bulkhead had recovered."""
    minutes = (seconds - outage) / 60
    tokens = sum(call.tokens for call in served) / (TOKENS_A_MINUTE * minutes)
    requests = len(served) / (REQUESTS_A_MINUTE * minutes)
    return Claim(
        f"at least {LEAST_USE:.0%} of the tightest quota is used",
        max(tokens, requests) >= LEAST_USE,
        f"{tokens:.1%} of the tokens and {requests:.1%} of the requests; "
        f"{tokens * (1 - outage / seconds):.1%} of the tokens with the outage of Redis counted in",
    )


def busy_tenants_get_their_shares(served: Sequence[Call]) -> Claim:
    tokens = {each.name: sum(call.tokens for call in served if call.tenant == each.name) for each in BUSY}
    one_share = sum(tokens.values()) / sum(each.share for each in BUSY) or 1
    errors = {each.name: tokens[each.name] / (each.share * one_share) - 1 for each in BUSY}
    return Claim(
        f"busy tenants get their shares within {SHARE_TOLERANCE:.0%}",
        all(abs(error) <= SHARE_TOLERANCE for error in errors.values()),
        "Tokens: " + ", ".join(f"{name} {tokens[name]:,} ({error:+.1%})" for name, error in errors.items()),
    )


def the_quiet_tenant_waits_one_turn(served: Sequence[Call], requests: Sequence[Request]) -> Claim:
    """A tenant's turn is as many calls as its share. A request that was never served waited to its end."""
    arrivals = {call.id: call.at for call in served}
    waits = [(each.sent, arrivals.get(each.id, each.ended)) for each in requests if each.tenant == QUIET.name]
    ahead = [Counter(call.tenant for call in served if start < call.at < end) for start, end in waits]
    most = {each.name: max((count[each.name] for count in ahead), default=0) for each in BUSY}
    answered = sum(call.tenant == QUIET.name for call in served)
    return Claim(
        "the quiet tenant waits for no more than one turn of each busy one",
        answered > 0 and all(most[each.name] <= each.share for each in BUSY),
        f"It had {answered} answers, and the most calls that went ahead of one were: "
        + ", ".join(f"{name} {count}" for name, count in most.items()),
    )
