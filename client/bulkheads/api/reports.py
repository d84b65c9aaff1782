"""Telling telemetry hooks, callbacks and the log how a call ended."""

from time import monotonic

from bulkheads.api.policy import PermitSource
from bulkheads.errors import BulkheadError, BulkheadRejectedError
from bulkheads.runtime.threads import log
from bulkheads.telemetry import Outcome, emit, hooks, reason_of
from bulkheads.waiting.sites import Site, describe
from bulkheads.waiting.ticket import UNCOUNTED, Ticket


def report_run(source: PermitSource, ticket: Ticket) -> None:
    reason = "lost" if ticket.lost else "uncounted" if ticket.state is UNCOUNTED else None
    began = ticket.since + ticket.postponed
    emit(Outcome(source.name, "ran", reason, began - ticket.arrived, monotonic() - began))


def report_cancellation(source: PermitSource, ticket: Ticket) -> None:
    emit(Outcome(source.name, "cancelled", None, monotonic() - ticket.arrived))


def report_refusal(source: PermitSource, ticket: Ticket, error: BulkheadError) -> None:
    # A job whose try is refused is only deferred.
    if not ticket.call.job:
        report_failure(source, ticket, error)


def report_failure(source: PermitSource, ticket: Ticket, error: BulkheadError) -> None:
    if hooks:
        emit(Outcome(source.name, "refused", reason_of(error), monotonic() - ticket.arrived))
    if isinstance(error, BulkheadRejectedError):
        source._policy.tell_of_rejection(error, ticket.gate)


def report_loss(source: PermitSource, permit: object, site: Site, cause: str) -> None:
    log.warning("a permit of bulkhead %s, taken at %s, was lost: %s", source.name, describe(site), cause)
    if source._policy.on_lost:
        source._policy.on_lost(permit)
