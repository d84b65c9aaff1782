"""What leads from a stuck slot to its request."""

import inspect

import pytest

from bulkheads import LocalBulkhead


def claims_of(pools, bulkhead):
    return pools.admin.claims(bulkhead.name)


def test_a_holder_is_listed_with_its_permit_s_id_and_where_it_was_taken(pools):
    bulkhead = pools.create("pool", 5)

    @bulkhead.guard
    def guarded():
        return claims_of(pools, bulkhead)

    line = inspect.currentframe().f_lineno
    with bulkhead.permit() as plain, bulkhead.permit(key="acme") as keyed:
        claims = {claim.id: claim for claim in claims_of(pools, bulkhead)}

    assert claims.keys() == {plain.id, keyed.id}
    assert {(claim.label, claim.site) for claim in claims.values()} == {(None, f"{__file__}:{line + 1}")}
    assert all(claim.site.startswith(f"{__file__}:") for claim in guarded())


@pytest.mark.parametrize(
    ("label", "shown"),
    [('GET /a"b\\\n\0\x1b[2J é', 'GET /a"b\\\n\0\x1b[2J é'), ("é" * 10**6, "é" * 200), (17, "17"), ("", "")],
    ids=["odd", "long", "number", "empty"],
)
def test_a_label_is_bounded_and_stays_text(pools, label, shown):
    bulkhead = pools.create("pool", 5)
    with bulkhead.permit(label=label):
        assert [claim.label for claim in claims_of(pools, bulkhead)] == [shown]


def test_a_label_that_is_not_valid_unicode_does_not_stop_its_call(pools):
    bulkhead = pools.create("pool", 5)
    with bulkhead.permit(label="file\udcff"):
        assert claims_of(pools, bulkhead)[0].label.startswith("file")


def test_local_permits_have_ids_of_their_own():
    bulkhead = LocalBulkhead(2)
    with bulkhead.permit(label="one") as one, bulkhead.permit() as other:
        assert one.id != other.id
