"""Who may log in to the bundled Redis, and how that changes.

An account has one login, or several between a rotation and its retirement. Each login is a Redis user of its
own, such as `client-shop.2`, because Redis tells which user a connection has, and not which password.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

ADMIN = "default"
OPERATOR = "operator"
_CLIENT_PREFIX = "client-"

MOUNT_LAG = 120.0
"""The seconds within which a kubelet refreshes a mounted Secret. With its default settings it takes 90."""


@dataclass(frozen=True, slots=True)
class Login:
    generation: int
    password: str
    accepted_at: float | None = None
    """When Redis was seen to accept it. Until then nobody gets it."""
    retired: bool = False
    """Only of ADMIN, whose old password lasts until Redis's own pods have mounted the new one."""

    def __repr__(self) -> str:
        return f"<Login {self.generation}>"


@dataclass(frozen=True, slots=True)
class Account:
    logins: tuple[Login, ...]
    """Oldest first."""
    namespace_uid: str = ""
    withdrawn: bool = False
    """Redis does not know it. It is kept so that undoing a mistake lets the running pods back in."""

    @property
    def current(self) -> Login | None:
        return next((login for login in reversed(self.logins) if login.accepted_at is not None), None)

    @property
    def old(self) -> tuple[Login, ...]:
        return self.logins[: self.logins.index(self.current)] if self.current else ()


type Accounts = Mapping[str, Account]


def account_of(namespace: str) -> str:
    return _CLIENT_PREFIX + namespace


def namespace_of(account: str) -> str | None:
    return account.removeprefix(_CLIENT_PREFIX) if account.startswith(_CLIENT_PREFIX) else None


def username(account: str, login: Login) -> str:
    return account if login.generation == 1 or account == ADMIN else f"{account}.{login.generation}"


def encode(accounts: Accounts) -> str:
    stored = {
        name: asdict(account, dict_factory=lambda fields: {key: value for key, value in fields if value})
        for name, account in accounts.items()
    }
    return json.dumps(stored, sort_keys=True, separators=(",", ":"))


def decode(text: str) -> Accounts:
    return {
        name: Account(**stored | {"logins": tuple(Login(**login) for login in stored["logins"])})
        for name, stored in json.loads(text).items()
    }


def first_accounts(admin_password: str, uids: Mapping[str, str], urls: Mapping[str, str]) -> Accounts:
    """Keep the passwords that running pods may have. `uids` is by namespace, and `urls` by account.

    Those are the ones in `urls`, or else the ones that the chart derives when it renders the Secrets itself.
    """
    admin_password = admin_password or _new_password()
    accounts = {ADMIN: Account((Login(1, admin_password),))}
    for name, uid in {OPERATOR: "", **{account_of(each): uid for each, uid in uids.items()}}.items():
        derived = Login(1, hashlib.sha256(f"{name}:{admin_password}".encode()).hexdigest())
        accounts[name] = Account((login_in(urls.get(name, ""), name) or derived,), uid)
    return accounts


def login_in(url: str, account: str) -> Login | None:
    found = re.match(rf"[a-z+]+://{re.escape(account)}(?:\.([0-9]{{1,9}}))?:([0-9a-f]{{64}})@", url)
    return Login(int(found[1] or 1), found[2]) if found else None


def grant(
    accounts: Accounts, uids: Mapping[str, str], clients: Collection[str], urls: Mapping[str, str]
) -> Accounts:
    """`uids` has all namespaces, and `urls` has what is in each account's Secret.

    A namespace that is made anew inherits no password, unless it has that already, as after a restore.
    """
    result = {name: accounts[name] for name in (ADMIN, OPERATOR)}
    for namespace, uid in uids.items():
        name = account_of(namespace)
        known = accounts.get(name)
        if known and (known.namespace_uid == uid or _has_password(known, login_in(urls.get(name, ""), name))):
            known = replace(known, namespace_uid=uid, withdrawn=False)
            result[name] = known if namespace in clients else _withdraw(known)
        elif namespace in clients:
            result[name] = Account((Login(1, _new_password()),), uid)
    return result


def rotate(accounts: Accounts, names: Collection[str], admin_password: str = "") -> Accounts:
    """Add a login to each of these accounts. A withdrawn one is forgotten instead."""
    result = dict(accounts)
    for name in names:
        account = result.pop(name)
        if not account.withdrawn:
            password = admin_password if name == ADMIN and admin_password else _new_password()
            login = Login(account.logins[-1].generation + 1, password)
            result[name] = replace(account, logins=(*account.logins, login))
    return result


def follow_given_password(accounts: Accounts, given: str) -> Accounts:
    """A new `redis.password` rotates all."""
    if given and given != accounts[ADMIN].logins[-1].password:
        return rotate(accounts, accounts.keys(), given)
    return accounts


def accept(accounts: Accounts, now: float) -> Accounts:
    """Record that Redis has all of these."""

    def accepted(account: Account) -> Account:
        logins = (replace(each, accepted_at=each.accepted_at or int(now)) for each in account.logins)
        return replace(account, logins=tuple(logins))

    return {name: account if account.withdrawn else accepted(account) for name, account in accounts.items()}


def retire(accounts: Accounts, names: Collection[str]) -> Accounts:
    result = dict(accounts)
    for name in names:
        logins = accounts[name].logins
        old = logins[:-1] if accounts[name].withdrawn else accounts[name].old
        lingering = tuple(replace(login, retired=True) for login in old) if name == ADMIN else ()
        result[name] = replace(accounts[name], logins=lingering + logins[len(old) :])
    return result


def mounted_admin_login(accounts: Accounts, nodes: int, now: float) -> Login:
    """The one that Redis's pods are to use. With Sentinel, each must first have mounted its hash."""
    logins, lag = accounts[ADMIN].logins, MOUNT_LAG if nodes > 1 else 0
    known = [login for login in logins if login.accepted_at is not None and login.accepted_at + lag <= now]
    return known[-1] if known else logins[0]


def drop_retired_admin_logins(accounts: Accounts, nodes: int, now: float) -> Accounts:
    in_every_pod = mounted_admin_login(accounts, nodes, now - MOUNT_LAG)
    logins = accounts[ADMIN].logins
    kept = tuple(each for each in logins if not each.retired or each.generation >= in_every_pod.generation)
    return {**accounts, ADMIN: replace(accounts[ADMIN], logins=kept)}


def _has_password(account: Account, login: Login | None) -> bool:
    return login is not None and any(each.password == login.password for each in account.logins)


def _withdraw(account: Account) -> Account:
    logins = tuple(replace(login, accepted_at=None) for login in account.logins)
    return replace(account, logins=logins, withdrawn=True)


def _new_password() -> str:
    return secrets.token_hex(32)
