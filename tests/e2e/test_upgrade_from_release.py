"""From the released chart to this one, under callers that run the released client."""

import os

import pytest

from tests.e2e.credentials import credentials
from tests.e2e.released import extract_release
from tests.e2e.site import TIMEOUT

IMAGE = os.environ.get("BULKHEADS_E2E_RELEASED_IMAGE", "")

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(
        not IMAGE, reason="needs BULKHEADS_E2E_RELEASED_IMAGE, built from the released commit"
    ),
]


def use_released_image(spec):
    spec["containers"][0]["image"] = IMAGE


def test_running_pods_keep_their_passwords_through_the_upgrade_and_back(empty_site, steady_caller, tmp_path):
    site, shop = empty_site, empty_site.shop
    image = dict(zip(("repository", "tag"), IMAGE.rsplit(":", 1), strict=True))
    site.deploy(shop, chart=extract_release(tmp_path) / "charts" / "bulkheads", image=image)
    witness = steady_caller(shop, edit_pod=use_released_image)

    def url():
        return shop.get("secret/bulkheads-redis")["data"]["BULKHEADS_REDIS_URL"]

    def refused_logins(seen):
        # The single Redis restarts, which is an outage.
        return [error for error in seen.refusals if "WRONGPASS" in error or "NOAUTH" in error]

    before = url()
    with witness.watch("The upgrade") as seen:
        site.deploy(shop)
    assert (refused_logins(seen), url()) == ([], before)

    with witness.watch("Another upgrade, and its rollback") as seen:
        site.deploy(shop, site.reports)
        site.helm("rollback", "bulkheads", "--wait", TIMEOUT)
    assert (seen.refusals, url()) == ({}, before)
    assert f"client-{shop.name}  1           has one password" in credentials(site, "status", shop.name)

    with witness.watch("The rollback to the release") as seen:
        site.helm("rollback", "bulkheads", "1", "--force-conflicts", "--wait", TIMEOUT)
    assert (refused_logins(seen), url()) == ([], before)
