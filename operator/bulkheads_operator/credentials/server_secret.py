"""The Secret that holds the accounts, and the two files that Redis's pods mount."""

import time

from bulkheads_operator.credentials import accounts as accounts_
from bulkheads_operator.credentials import acl
from bulkheads_operator.credentials.accounts import Accounts
from bulkheads_operator.credentials.api import INSTALLATION, CredentialsApi, Secret
from bulkheads_operator.credentials.settings import BundledRedis, Settings

_ACCOUNTS, _ACL, _PASSWORD = "accounts.json", "users.acl", "password"


class ServerSecret:
    """As it was when read. All writes are conditional on that, so replicas and commands need no lock."""

    def __init__(self, api: CredentialsApi, name: str) -> None:
        self._api = api
        self._name = name
        self._secret = api.own_secret(name) or Secret({}, {})

    @property
    def accounts(self) -> Accounts | None:
        """None if there are none, or none that can be read."""
        try:
            return accounts_.decode(self._secret.data[_ACCOUNTS])
        except KeyError, ValueError, TypeError, AttributeError:
            return None

    @property
    def admin_password(self) -> str:
        return self._secret.data.get(_PASSWORD, "")

    @property
    def users(self) -> acl.Users:
        return acl.parse(self._secret.data.get(_ACL, "").splitlines())

    def create_if_missing(self, settings: Settings) -> None:
        if not self._secret.metadata:
            self._secret = self._api.create_empty_secret(self._name, settings.installation)

    def store(self, accounts: Accounts, settings: Settings, redis: BundledRedis) -> None:
        now = time.time()
        # It outlasts either one, so that a rollback from another Redis finds the running pods' passwords.
        owners = [self._api.service_as_owner(redis.service), *self._api.release_as_owners(settings)]
        users = acl.users_for(accounts, redis.commands, settings.access)
        data = {
            _ACCOUNTS: accounts_.encode(accounts),
            _ACL: acl.as_file(acl.with_revision(users, self.users, now)),
            _PASSWORD: accounts_.mounted_admin_login(accounts, len(redis.nodes), now).password,
        }
        if not (data.items() <= self._secret.data.items() and self._secret.is_owned_by(owners)):
            annotations = {INSTALLATION: settings.installation}
            self._secret = self._api.write_secret(
                settings.namespace, self._name, data, annotations, owners, self._secret
            )
