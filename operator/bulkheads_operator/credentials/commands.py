"""What `bulkheads-operator credentials` does. It changes the accounts, and the operator does the rest."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus

import click

from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.cluster import ApiError
from bulkheads_operator.credentials import accounts as accounts_
from bulkheads_operator.credentials.accounts import ADMIN, Account, Accounts, account_of, username
from bulkheads_operator.credentials.api import CredentialsApi
from bulkheads_operator.credentials.nodes import Nodes, read_authority
from bulkheads_operator.credentials.server_secret import ServerSecret
from bulkheads_operator.credentials.settings import BundledRedis
from bulkheads_operator.credentials.survey import (
    Survey,
    has_newest_login,
    issued_secrets,
    unreachable_accounts,
)
from bulkheads_operator.credentials.usage import START_MARGIN

_TIMEOUT = 60.0
_POLL_INTERVAL = 0.25


@contextmanager
def open_credentials(settings_name: str) -> Iterator[Credentials]:
    try:
        with closing(Nodes()) as nodes:
            yield Credentials(CredentialsApi(settings_name), nodes)
    except (ApiError, RedisFailure) as error:
        raise click.ClickException(str(error)) from None


class Credentials:
    """Methods take namespaces. An empty list means all accounts: the operator's and `default` too."""

    def __init__(self, api: CredentialsApi, nodes: Nodes) -> None:
        self._api = api
        self._nodes = nodes
        self._settings = api.settings()
        if not isinstance(self._settings.redis, BundledRedis):
            raise click.ClickException(
                f"your own Redis has the passwords: change them there and in {self._settings.redis.secret}"
            )
        self._redis = self._settings.redis

    def status(self, namespaces: Collection[str]) -> None:
        _, accounts = self._read()
        names = [name for name in _select(accounts, namespaces) if not accounts[name].withdrawn]
        users = self._old_password_users(accounts, names)
        width = max(map(len, ["ACCOUNT", *names]))
        click.echo(f"{'ACCOUNT':{width}}  GENERATION  STATE")
        for name in names:
            state = _describe(accounts[name], users.get(name, {}))
            click.echo(f"{name:{width}}  {accounts[name].logins[-1].generation:<10}  {state}")
            for user, reason in users.get(name, {}).items():
                click.echo(f"  {user} {reason}")

    def rotate(self, namespaces: Collection[str]) -> None:
        def change(accounts: Accounts) -> Accounts:
            names = _select(accounts, namespaces)
            if self._redis.password_secret:  # Then redis.password says what the administrator's is.
                names = [name for name in names if name != ADMIN]
            return accounts_.rotate(accounts, names)

        before, after = self._update(change)
        rotated = [name for name in after if after[name] != before[name]]

        def undelivered() -> list[str]:
            secrets, (_, accounts) = issued_secrets(self._api, self._redis), self._read()
            awaited = accounts.keys() - {ADMIN} - unreachable_accounts(self._api)
            names = (name for name in rotated if name in awaited)
            return [name for name in names if not has_newest_login(secrets.get(name), name, accounts[name])]

        _wait_for_none(undelivered, "the old passwords still work, but there is no new one in the Secret of")
        # So that pods which are restarted next are not taken for ones with the old password.
        time.sleep(START_MARGIN + 1)
        for name in rotated:
            click.echo(f"{name} has a new password")
        if forgotten := before.keys() - after.keys():
            click.echo(f"Forgot the withdrawn passwords of {', '.join(sorted(forgotten))}")
        if rotated:
            advice = "Restart the pods that `credentials status` lists, and then run `credentials retire`."
            click.echo(f"The old passwords still work. {advice}", err=True)

    def retire(self, namespaces: Collection[str], *, force: bool) -> None:
        def change(accounts: Accounts) -> Accounts:
            names = _select(accounts, namespaces)
            if not force:
                _refuse_if_used(self._old_password_users(accounts, names))
            return accounts_.retire(accounts, names)

        before, after = self._update(change)
        retired = [name for name in after if after[name] != before[name]]
        usernames = {username(name, login) for name in retired if name != ADMIN for login in before[name].old}
        self._nodes.follow(self._redis, after, read_authority(self._redis))
        _wait_for_none(lambda: self._known_to_redis(usernames), "Redis has not yet been told to refuse")
        for name in retired:
            when = "ends once Redis's own pods have the new one" if name == ADMIN else "no longer works"
            click.echo(f"The old password of {name} {when}")
        if not retired:
            click.echo("There is no old password to retire", err=True)

    def _read(self) -> tuple[ServerSecret, Accounts]:
        server = ServerSecret(self._api, self._redis.server_secret)
        if not (accounts := server.accounts):
            raise click.ClickException("the operator has not made the passwords yet: see its log")
        return server, accounts

    def _update(self, change: Callable[[Accounts], Accounts]) -> tuple[Accounts, Accounts]:
        while True:
            server, before = self._read()
            after = change(before)
            try:
                server.store(after, self._api.settings(), self._redis)
            except ApiError as error:
                if error.code != HTTPStatus.CONFLICT:
                    raise
            else:
                return before, after

    def _old_password_users(self, accounts: Accounts, names: Collection[str]) -> dict[str, dict[str, str]]:
        if not (names := [name for name in names if accounts[name].old]):
            return {}
        survey = Survey(self._api, self._redis, accounts, self._nodes)
        return {name: survey.usage(name).users for name in names}

    def _known_to_redis(self, usernames: set[str]) -> list[str]:
        """A server that is down will start without them, or drop them as soon as it is up."""
        known: set[str] = set()
        for node in self._nodes.all:
            try:
                known |= usernames & node.look().users.keys()
            except RedisFailure as failure:
                if failure.misconfigured:
                    raise
        return sorted(known)


def _select(accounts: Accounts, namespaces: Collection[str]) -> list[str]:
    if strangers := [each for each in namespaces if account_of(each) not in accounts]:
        raise click.ClickException(
            f"{', '.join(strangers)}: no such namespace is in clientNamespaces or matches "
            "clientNamespaceSelector"
        )
    return sorted(set(map(account_of, namespaces)) or accounts)


def _describe(account: Account, users: Collection[str]) -> str:
    if account.logins[-1].accepted_at is None:
        return "waits for Redis to accept its password"
    if not account.old:
        return "has one password"
    if all(login.retired for login in account.old):
        return "its old password ends once Redis's own pods have the new one"
    return "its old password is in use:" if users else "its old password can be retired"


def _refuse_if_used(users: Mapping[str, Mapping[str, str]]) -> None:
    lines = [f"  {name}: {user} {reason}" for name, found in users.items() for user, reason in found.items()]
    if lines:
        heading = "nothing was retired, because an old password is in use. --force locks these out:"
        raise click.ClickException("\n".join([heading, *lines]))


def _wait_for_none(outstanding: Callable[[], list[str]], problem: str) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while names := outstanding():
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"{problem} {', '.join(names)}. The operator goes on trying: see its log"
            )
        time.sleep(_POLL_INTERVAL)
