"""Whether a URL from a Secret works."""

from bulkheads.pool.admin import PoolAdmin
from bulkheads.transport.failures import RedisFailure
from tests.support.waiting import wait_until


def refusal(url, namespace):
    """Why Redis refuses this URL a pool of the namespace, or None."""
    with PoolAdmin(url) as admin:
        try:
            admin.inspect(f"{namespace}/any")
        except RedisFailure as failure:
            return str(failure)
    return None


def wait_until_refused(url, namespace):
    wait_until(lambda: "WRONGPASS" in (refusal(url, namespace) or ""), 30, interval=0.1)


def wait_for_new_url(release, namespace, redis, old):
    return wait_until(lambda: (url := release.client_url(namespace, redis)) != old and url, 30, interval=0.05)
