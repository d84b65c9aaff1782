"""Asks Redis and the API server who still has an old password."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime

from prometheus_client import Gauge

from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.cluster import ApiError
from bulkheads_operator.credentials.accounts import (
    ADMIN,
    OPERATOR,
    Account,
    Accounts,
    account_of,
    login_in,
    namespace_of,
    username,
)
from bulkheads_operator.credentials.api import CredentialsApi, Secret
from bulkheads_operator.credentials.delivery import ISSUED_AT, may_replace, terminating_among, url_in
from bulkheads_operator.credentials.keeper import Keeper
from bulkheads_operator.credentials.nodes import Nodes, read_authority
from bulkheads_operator.credentials.settings import BundledRedis
from bulkheads_operator.credentials.usage import RedisClient, Usage, find_usage
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.telemetry import REGISTRY, log, report_error

NAME = "survey"
_INTERVAL = 15.0
_NAMES_IN_THE_LOG = 10

_OLD_PASSWORD_USERS = Gauge(
    "bulkheads_old_password_users",
    "Pods and addresses that have an old password, for each account that has one to retire.",
    ["account"],
    registry=REGISTRY,
)


def issued_secrets(api: CredentialsApi, redis: BundledRedis) -> dict[str, Secret | None]:
    """By account."""
    clients = {account_of(namespace): secret for namespace, secret in api.client_secrets().items()}
    return {OPERATOR: api.own_secret(redis.operator_secret), **clients}


def unreachable_accounts(api: CredentialsApi) -> set[str]:
    """Those that can be given no new password: the namespace is ending, or has a Secret from elsewhere."""
    settings = api.settings()
    ending = terminating_among(api.namespace_metadata())
    taken = [name for name, secret in api.client_secrets().items() if not may_replace(secret, settings)]
    return set(map(account_of, [*ending, *taken]))


def has_newest_login(secret: Secret | None, name: str, account: Account) -> bool:
    login = login_in(url_in(secret), name)
    return login is not None and login.password == account.logins[-1].password


class Survey:
    """Redis's connections at one moment. Raises ApiError, or RedisFailure unless most servers answer."""

    def __init__(self, api: CredentialsApi, redis: BundledRedis, accounts: Accounts, nodes: Nodes) -> None:
        self._api = api
        self._accounts = accounts
        self._secrets = issued_secrets(api, redis)
        self._unreachable = unreachable_accounts(api)
        nodes.follow(redis, accounts, read_authority(redis))
        self._clients: list[RedisClient] = []
        failures = []
        for node in nodes.all:
            try:
                self._clients += node.clients()
            except RedisFailure as failure:
                failures.append(failure)
        if 2 * len(failures) > len(nodes.all):
            raise failures[0]

    def usage(self, name: str) -> Usage:
        account, secret, namespace = self._accounts[name], self._secrets.get(name), namespace_of(name)
        if name == ADMIN:
            return Usage()  # Only Redis's own pods are given it, and its retirement waits for them.
        old = self._connected_as([username(name, login) for login in account.old])
        if name in self._unreachable:
            return find_usage(old, (), (), 0, time.time())
        if not (secret and has_newest_login(secret, name, account) and ISSUED_AT in secret.annotations):
            return Usage({"its Secret": "does not have the new password yet: see the operator's log"})
        new = self._connected_as([username(name, account.logins[-1])])
        issued = datetime.fromisoformat(secret.annotations[ISSUED_AT]).timestamp()
        try:
            usage = find_usage(old, new, self._api.pods(namespace) if namespace else (), issued, time.time())
        except ApiError as error:
            if not error.code:
                raise
            usage = find_usage(old, new, (), issued, time.time())
            usage.users["any idle pod"] = f"may have it, and the pods cannot be listed: {error}"
        if name == OPERATOR:
            usage.movable = old
        return usage

    def _connected_as(self, usernames: Collection[str]) -> list[RedisClient]:
        return [client for client in self._clients if client.user in usernames]


class Surveyor:
    """While there are old passwords, reports who has them, and disconnects those that can then move."""

    def __init__(self, api: CredentialsApi, keeper: Keeper, supervisor: Supervisor) -> None:
        self._api = api
        self._keeper = keeper
        self._supervisor = supervisor
        self._nodes = Nodes()
        self._reported: Mapping[str, Collection[str]] = {}
        self._next_survey = 0.0

    def step(self) -> None:
        self._supervisor.stopping.wait(1)
        accounts = self._keeper.accounts or {}
        if not (names := [name for name, account in accounts.items() if account.old]):
            self._nodes.close()
            self._report({})
        elif time.monotonic() >= self._next_survey:
            try:
                self._survey(accounts, names)
            except ApiError as error:
                report_error("kubernetes", "see who has an old password", error)
            except RedisFailure as failure:
                report_error("redis", "see who has an old password", failure)
            self._next_survey = time.monotonic() + _INTERVAL

    def _survey(self, accounts: Accounts, names: Collection[str]) -> None:
        redis = self._api.settings().redis
        if not isinstance(redis, BundledRedis):
            return
        survey, usages = Survey(self._api, redis, accounts, self._nodes), {}
        for name in names:
            usages[name] = survey.usage(name)
            self._supervisor.heartbeat(NAME)
        self._report({name: list(usage.users) for name, usage in usages.items()})
        movable = [client for usage in usages.values() for client in usage.movable]
        for node in self._nodes.all:
            node.disconnect(movable)

    def _report(self, users: Mapping[str, list[str]]) -> None:
        for name in self._reported.keys() - users.keys():
            _OLD_PASSWORD_USERS.remove(name)
        for name, found in users.items():
            _OLD_PASSWORD_USERS.labels(name).set(len(found))
            if found != self._reported.get(name):
                named = ", ".join(found[:_NAMES_IN_THE_LOG]) or "it can be retired"
                log.info("The old password of %s has %d users: %s", name, len(found), named)
        self._reported = users
