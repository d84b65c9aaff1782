"""What `kubectl describe` alone says of those who hold permits."""

import re
import time
from dataclasses import replace
from datetime import datetime

import pytest
from click.testing import CliRunner

from bulkheads.cli import main
from bulkheads_operator.decisions import holders
from tests.support.waiting import wait_until


def oldest(site):
    return site.resource()["status"].get("oldestHolders", [])


@pytest.mark.long
def test_describe_shows_the_oldest_holders_with_their_ages_and_who_was_revoked(site):
    replicas = [site.start_operator(), site.start_operator()]
    site.apply(maxParallelization=20)
    stuck = site.start_holder("stuck").acquire()
    began = time.time()
    wait_until(lambda: time.time() > began + 2)
    site.start_holder("later").acquire(11)
    wait_until(lambda: len(oldest(site)) == holders.MAX_OLDEST_HOLDERS, 30, interval=0.1)

    first, *others = oldest(site)
    assert (first["pod"], {each["pod"] for each in others}) == ("stuck", {"later"})
    assert re.search(r"holder\.py:\d+$", first["site"])
    assert datetime.fromisoformat(first["since"]).timestamp() == pytest.approx(began, abs=2)
    described = site.kubectl("describe", "bh/payments")
    assert re.search(rf"Oldest Holders:\n +Age: +\d+s\n +Id: +{first['id']}\n +Pod: +stuck\n", described)

    arguments = ["revoke", site.payments.name, first["id"]]
    assert CliRunner().invoke(main, arguments, env={"BULKHEADS_REDIS_URL": site.redis.url}).exit_code == 0
    event = site.wait_events("Created", "Revoked")["Revoked"]
    assert event["message"].startswith("A permit was revoked from the pod stuck")
    assert sum(replica.process.log().count(event["message"]) for replica in replicas) == 1
    wait_until(lambda: {each["pod"] for each in oldest(site)} == {"later"}, interval=0.1)
    stuck.release()

    arguments = ["revoke", site.payments.name, "--pod=later"]
    assert CliRunner().invoke(main, arguments, env={"BULKHEADS_REDIS_URL": site.redis.url}).exit_code == 0
    site.wait_status(inUse=0, oldestHolders=None, revoked=12, lastRevokedPod="later")


def test_an_age_grows_in_coarse_steps_and_an_older_listing_does_not_undo_a_newer_status(pools):
    bulkhead = pools.create("payments", 1)
    with bulkhead.permit():
        pool, (claim,) = pools.inspect("payments"), pools.admin.oldest_holders(bulkhead.name, 10)
    start = "2027-01-01T00:00:00Z"
    listing = holders.Listing([replace(claim, age=7)], datetime.fromisoformat(start).timestamp() + 7, [])
    status = {"oldestHolders": holders.oldest({}, pool, listing, "2027-01-01T00:00:07Z")}
    ages = {"01T00:00:09": "5s", "01T00:00:59": "55s", "01T00:01:59": "1m", "03T01:02:03": "49h2m"}
    for now, age in ages.items():
        (entry,) = holders.oldest(status, pool, None, f"2027-01-{now}Z")
        assert (entry["since"], entry["age"]) == (start, age)

    stale = replace(listing, holders=[replace(claim, id="gone", age=60)])
    assert [each["id"] for each in holders.oldest(status, pool, stale, start)] == [claim.id]
    absurd = replace(listing, holders=[replace(claim, age=1e15)])
    assert holders.oldest({}, pool, absurd, start)[0]["since"] == "1970-01-01T00:00:00Z"
    too_young = replace(listing, holders=[replace(claim, age=4)])
    assert holders.oldest({}, pool, too_young, start) == []


def test_a_holder_has_its_label_as_text_or_else_the_end_of_its_site(pools):
    bulkhead = pools.create("payments", 1)
    with bulkhead.permit(label="order\x1b[2J\n" + "x" * 300):
        pool, (claim,) = pools.inspect("payments"), pools.admin.oldest_holders(bulkhead.name, 10)
    unlabelled = replace(claim, id="b", label=None, site="/deep" * 100 + "/app.py:7", age=6)
    listing = holders.Listing([replace(claim, age=7), unlabelled], time.time(), [])
    first, second = holders.oldest({}, pool, listing, "2027-01-01T00:00:00Z")
    assert (first["label"], "site" in first) == ("order?[2J?".ljust(200, "x"), False)
    assert (second["site"], "label" in second) == (unlabelled.site[-200:], False)
