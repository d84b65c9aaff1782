"""Redis's ACL for the accounts: as a file, and as the commands that bring a running server in line."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from bulkheads.transport.connection import Command
from bulkheads_operator.credentials.accounts import ADMIN, Accounts, Login, namespace_of, username

type Users = Mapping[str, Sequence[str]]
"""Each user's rules."""

# A user of this name, who cannot log in, tells a Redis pod whether its mounted file is newer than its own.
_REVISION = "revision-"
# What servers list for a user without being told to.
_IMPLIED = {"-@all", "resetchannels", "sanitize-payload", "alldbs"}


def users_for(accounts: Accounts, commands: str, access: Mapping[str, Sequence[str]]) -> Users:
    hashes = dict.fromkeys(map(_hash, accounts[ADMIN].logins))
    users = {ADMIN: ["on", *hashes, "~*", "&*", "+@all"]}
    for name, account in sorted(accounts.items()):
        if name == ADMIN or account.withdrawn:
            continue
        if namespace := namespace_of(name):
            reached = dict.fromkeys((namespace, *access.get(namespace, ())))
            rules = [f"{kind}bulkheads:{{{each}/*" for each in reached for kind in "~&"]
        else:
            # Only the operator may SCAN, which lists all keys whatever a user's key patterns.
            rules = ["~bulkheads:*", "&bulkheads:*", "+scan"]
        for login in account.logins:
            users[username(name, login)] = ["on", _hash(login), *rules, *commands.split()]
    return users


def with_revision(users: Users, stored: Users, now: float) -> Users:
    """Revisions follow the clock, so they rise even after the stored users were lost."""
    revisions = [int(name.removeprefix(_REVISION)) for name in stored if name.startswith(_REVISION)]
    revision = max(revisions, default=0)
    if not revision or {**users, f"{_REVISION}{revision}": ["off"]} != stored:
        revision = max(revision + 1, int(now))
    return {**users, f"{_REVISION}{revision}": ["off"]}


def as_file(users: Users) -> str:
    return "".join(f"user {name} {' '.join(rules)}\n" for name, rules in users.items())


def parse(lines: Iterable[str]) -> Users:
    """Takes the lines of a file, or the reply to ACL LIST."""
    return {words[1]: words[2:] for words in map(str.split, lines) if len(words) > 1}


def changes(present: Users, wanted: Users) -> list[Command]:
    """Each takes effect in one step, so a user that stays is never without its password."""
    commands: list[Command] = [("ACL", "DELUSER", name) for name in present if name not in wanted]
    for name, rules in wanted.items():
        if set(present.get(name, ())) - _IMPLIED != set(rules):
            commands.append(("ACL", "SETUSER", name, "reset", *rules))
    return commands


def ends_admin_password(present: Users, wanted: Users) -> bool:
    return any(rule.startswith("#") and rule not in wanted[ADMIN] for rule in present.get(ADMIN, ()))


def _hash(login: Login) -> str:
    return "#" + hashlib.sha256(login.password.encode()).hexdigest()
