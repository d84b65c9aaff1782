"""The loop that keeps the accounts, Redis's ACL and the clients' Secrets in line with the chart's values.

Every replica runs it. Each round reads a thing before it reads what that thing must follow: Redis's ACL and
the clients' Secrets, then the accounts, then the settings. So a replica never undoes another's newer work.
"""

import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import URL_VARIABLE
from bulkheads_operator.cluster import ApiError
from bulkheads_operator.credentials import accounts as accounts_
from bulkheads_operator.credentials import acl
from bulkheads_operator.credentials.accounts import ADMIN, OPERATOR, Accounts, Login, account_of
from bulkheads_operator.credentials.api import CredentialsApi, Secret
from bulkheads_operator.credentials.delivery import Delivery, Namespaces, may_replace, url_in, write_url
from bulkheads_operator.credentials.nodes import Nodes, Sight, read_authority
from bulkheads_operator.credentials.server_secret import ServerSecret
from bulkheads_operator.credentials.settings import (
    CLIENT_SECRET,
    BundledRedis,
    ExternalRedis,
    Settings,
    with_login,
)
from bulkheads_operator.credentials.watches import Watches
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.telemetry import log, report_error

_TICK = 0.5
_LOOK_INTERVAL = 1.0
_RESYNC = 300.0
_RESYNC_IN_ROTATION = 10.0
"""The administrator's password moves on by the clock."""
_LONGEST_RETRY = 8.0
_PASSING_FAILURE = 5.0
"""A write may lose to another replica's, or come before the admission policy has learnt of its namespace."""


class Keeper:
    def __init__(self, api: CredentialsApi, supervisor: Supervisor, url_file: Path) -> None:
        """With the bundled Redis, it writes `url_file`: for the other loops, and for `kubectl exec`."""
        self.has_url = threading.Event()
        """Set once this replica's own Redis URL is in its file."""
        self.accounts: Accounts | None = None
        """The latest. They are written again if their Secret is lost."""
        self._api = api
        self._url_file = url_file
        self._stopping = supervisor.stopping
        self._watches = Watches(api, supervisor)
        self._nodes = Nodes()
        self._redis: BundledRedis | None = None
        self._authority = ""
        self._sights: dict[str, Sight] = {}
        self._next_round = self._next_look = 0.0
        self._retry_after = _TICK
        self._failing_since: dict[str, float] = {}

    def step(self) -> None:
        try:
            if self._is_due():
                self._watches.changed.clear()
                self._schedule(needs_retry=self._run_round())
        except (ApiError, OSError) as error:
            self._schedule(needs_retry=True)
            if getattr(error, "code", None) != HTTPStatus.CONFLICT:  # Another replica was quicker.
                report_error("kubernetes", "keep the credentials", error)
        self._stopping.wait(_TICK)

    def _is_due(self) -> bool:
        now = time.monotonic()
        if self._watches.changed.is_set() or now >= self._next_round:
            return True
        if not self._redis or now < self._next_look:
            return False
        self._next_look, before = now + _LOOK_INTERVAL, self._sights
        return self._look() != before or read_authority(self._redis) != self._authority

    def _schedule(self, *, needs_retry: bool) -> None:
        self._retry_after = min(2 * self._retry_after, _LONGEST_RETRY) if needs_retry else _TICK
        is_rotating = self.accounts and self.accounts[ADMIN].old
        resync = _RESYNC_IN_ROTATION if is_rotating else _RESYNC
        self._next_round = time.monotonic() + (self._retry_after if needs_retry else resync)

    def _run_round(self) -> bool:
        """Returns whether something failed that no watch will tell of."""
        settings = self._api.settings()
        self._watch(settings)
        present = self._api.client_secrets()
        if isinstance(settings.redis, ExternalRedis):
            self._nodes.close()
            self._redis = self.accounts = None
            self.has_url.set()
            return self._copy_urls(settings, settings.redis, present)
        return self._keep_accounts(settings, settings.redis, present)

    def _watch(self, settings: Settings) -> None:
        redis, own = settings.redis, f"/api/v1/namespaces/{settings.namespace}"
        if isinstance(redis, ExternalRedis):
            secrets = [redis.secret]
        else:
            secrets = [redis.server_secret, redis.operator_secret, redis.password_secret]
        self._watches.follow(
            [
                ("/api/v1/namespaces", ""),
                ("/api/v1/secrets", CLIENT_SECRET),
                (f"{own}/configmaps", self._api.config_map),
                *((f"{own}/secrets", name) for name in secrets if name),
            ]
        )

    def _copy_urls(self, settings: Settings, redis: ExternalRedis, present: Mapping[str, Secret]) -> bool:
        source, namespaces = self._api.own_secret(redis.secret), Namespaces.read(self._api, settings)
        given, urls = source.data if source else {}, {}
        for namespace in namespaces.clients:
            if url := given.get(namespace) or given.get(redis.client_key):
                urls[namespace] = url
            else:
                problem = f"{redis.secret} has neither a key of that name nor externalRedis.clientKey"
                report_error("kubernetes", f"give {namespace} its Secret", f"the Secret {problem}")
        return self._deliver(Delivery(self._api, settings, namespaces, present), urls)

    def _keep_accounts(self, settings: Settings, redis: BundledRedis, present: Mapping[str, Secret]) -> bool:
        self._redis, self._authority = redis, read_authority(redis)
        if self.accounts:
            self._nodes.follow(redis, self.accounts, self._authority)
        sights = self._look()
        operators = self._api.own_secret(redis.operator_secret)
        server = ServerSecret(self._api, redis.server_secret)
        if accounts := server.accounts or self.accounts:
            self._write_own_url(redis, accounts)  # First, so that no trouble below stops the other loops.
        server.create_if_missing(settings)
        if self._api.settings() != settings:
            return True
        namespaces, given = Namespaces.read(self._api, settings), self._given_password(redis)

        issued = {
            account_of(name): url_in(each) for name, each in present.items() if may_replace(each, settings)
        }
        issued[OPERATOR] = url_in(operators)
        # Another replica may have filled the Secret since it was found missing.
        if not (accounts := server.accounts or self.accounts):
            uids = {name: namespaces.uids[name] for name in namespaces.clients}
            accounts = accounts_.first_accounts(server.admin_password or given, uids, issued)
        accounts = accounts_.grant(accounts, namespaces.uids, namespaces.clients, issued)
        accounts = accounts_.follow_given_password(accounts, given)
        accounts = accounts_.drop_retired_admin_logins(accounts, len(redis.nodes), time.time())
        server.store(accounts, settings, redis)
        self.accounts = accounts
        self._nodes.follow(redis, accounts, self._authority)

        if is_in_force := self._apply(sights, server.users):
            accounts = accounts_.accept(accounts, time.time())
            server.store(accounts, settings, redis)
            self.accounts = accounts
        self._publish_own_url(settings, redis, accounts, operators)

        # Redis may not serve a new address yet, so a Secret that exists waits until it has answered.
        urls = {
            name: self._url(redis, account_of(name), login)
            for name in namespaces.clients
            if (login := accounts[account_of(name)].current) and (is_in_force or name not in present)
        }
        return self._deliver(Delivery(self._api, settings, namespaces, present), urls) or not is_in_force

    def _deliver(self, delivery: Delivery, urls: Mapping[str, str]) -> bool:
        """Returns whether anything failed."""
        delivery.withdraw()
        delivery.hand_out(urls)
        now = time.monotonic()
        self._failing_since = {task: self._failing_since.get(task, now) for task in delivery.failures}
        for task, error in delivery.failures.items():
            if now > self._failing_since[task] + _PASSING_FAILURE:
                report_error("kubernetes", task, error)
        return bool(delivery.failures)

    def _given_password(self, redis: BundledRedis) -> str:
        if not redis.password_secret:
            return ""
        if not (secret := self._api.own_secret(redis.password_secret)):
            raise ApiError(f"the Secret {redis.password_secret}, which holds redis.password, is missing")
        return secret.data.get("password", "")

    def _look(self) -> dict[str, Sight]:
        """Leaves out the servers that do not answer."""
        self._sights = {}
        for node in self._nodes.all:
            try:
                self._sights[node.url] = node.look()
            except RedisFailure as failure:
                report_error("redis", f"read the ACL of {node.url}", failure)
        return self._sights

    def _apply(self, sights: Mapping[str, Sight], users: acl.Users) -> bool:
        """Returns whether the primary has these users, and most servers. The others will mount them."""
        applied = []
        for node in self._nodes.all:
            if sight := sights.get(node.url):
                try:
                    node.apply(sight.users, users)
                    applied.append(sight)
                except RedisFailure as failure:
                    report_error("redis", f"change the ACL of {node.url}", failure)
        return 2 * len(applied) > len(self._nodes.all) and any(each.is_primary for each in applied)

    def _write_own_url(self, redis: BundledRedis, accounts: Accounts) -> str:
        # The first login is in every ACL file that a Redis may start from.
        url = self._url(redis, OPERATOR, accounts[OPERATOR].current or accounts[OPERATOR].logins[0])
        _write_privately(self._url_file, url)
        self.has_url.set()
        return url

    def _publish_own_url(
        self, settings: Settings, redis: BundledRedis, accounts: Accounts, present: Secret | None
    ) -> None:
        url = self._write_own_url(redis, accounts)
        place, owner = (settings.namespace, redis.operator_secret), self._api.service_as_owner(redis.service)
        if write_url(self._api, settings, place, {URL_VARIABLE: url}, [owner], present):
            log.info("Wrote the Secret %s/%s", *place)

    def _url(self, redis: BundledRedis, account: str, login: Login) -> str:
        return with_login(redis.url, accounts_.username(account, login), login.password, self._authority)


def _write_privately(path: Path, text: str) -> None:
    """In one step, so that no reader sees half of it."""
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
