"""Gives each client namespace its Secret, and takes it from those that have lost their access."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bulkheads.api.client import NAMESPACE_VARIABLE
from bulkheads.transport.target import URL_VARIABLE
from bulkheads_operator.cluster import ApiError, timestamp
from bulkheads_operator.credentials.api import INSTALLATION, CredentialsApi, Secret
from bulkheads_operator.credentials.settings import CLIENT_SECRET, Settings
from bulkheads_operator.decisions.resource import Json
from bulkheads_operator.telemetry import log, report_error

ISSUED_AT = "bulkheads.dev/issued-at"
"""The annotation that says when the URL last changed. A container that started earlier has another."""


@dataclass(frozen=True, slots=True)
class Namespaces:
    uids: Mapping[str, str]
    """Of all that exist."""
    clients: Collection[str]
    """Those that exist and have access."""
    terminating: Collection[str]
    """They take no new Secret, but their pods keep their access until they are gone."""

    @classmethod
    def read(cls, api: CredentialsApi, settings: Settings) -> Namespaces:
        selected = api.namespace_metadata(settings.selector) if settings.selector else {}
        found = api.namespace_metadata()
        return cls(
            uids={name: metadata["uid"] for name, metadata in found.items()},
            clients=found.keys() & {*settings.listed, *selected},
            terminating=terminating_among(found),
        )


def terminating_among(namespaces: Mapping[str, Json]) -> set[str]:
    """`namespaces` has each one's metadata under its name."""
    return {name for name, metadata in namespaces.items() if "deletionTimestamp" in metadata}


def url_in(secret: Secret | None) -> str:
    return secret.data.get(URL_VARIABLE, "") if secret else ""


def may_replace(secret: Secret, settings: Settings) -> bool:
    """Whether this release made it: through its operator, or as a rendered manifest."""
    if INSTALLATION in secret.annotations:
        return secret.annotations[INSTALLATION] == settings.installation
    labels = secret.metadata.get("labels", {})
    return (
        labels.get("app.kubernetes.io/instance") == settings.release
        and labels.get("app.kubernetes.io/component") == "client"
        and secret.annotations.get("meta.helm.sh/release-namespace") in (None, settings.namespace)
    )


def write_url(
    api: CredentialsApi,
    settings: Settings,
    place: tuple[str, str],
    data: Mapping[str, str],
    owners: Sequence[Json],
    present: Secret | None,
) -> bool:
    """`place` is the Secret's namespace and name. Returns whether the URL is new to it."""
    is_new = url_in(present) != data[URL_VARIABLE]
    issued_at = present.annotations.get(ISSUED_AT) if present and not is_new else None
    if not (present and issued_at and data.items() <= present.data.items() and present.is_owned_by(owners)):
        annotations = {INSTALLATION: settings.installation, ISSUED_AT: issued_at or timestamp()}
        api.write_secret(*place, data, annotations, owners, present)
    return is_new


class Delivery:
    """One round, from what was read before it. Trouble in one namespace holds up no other."""

    def __init__(
        self, api: CredentialsApi, settings: Settings, namespaces: Namespaces, present: Mapping[str, Secret]
    ) -> None:
        self.failures: dict[str, ApiError] = {}
        """By task. Each is worth another try."""
        self._api = api
        self._settings = settings
        self._namespaces = namespaces
        self._present = present

    def hand_out(self, urls: Mapping[str, str]) -> None:
        owners = self._api.release_as_owners(self._settings)
        for namespace in sorted(urls.keys() - set(self._namespaces.terminating)):
            present, task = self._present.get(namespace), f"give {namespace} its Secret"
            if present and not may_replace(present, self._settings):
                maker = present.annotations.get(INSTALLATION, "something else")
                report_error("kubernetes", task, f"it has a Secret {CLIENT_SECRET} from {maker!r:.200}")
                continue
            data = {URL_VARIABLE: urls[namespace], NAMESPACE_VARIABLE: namespace}
            try:
                if write_url(self._api, self._settings, (namespace, CLIENT_SECRET), data, owners, present):
                    log.info("Wrote the Secret %s/%s", namespace, CLIENT_SECRET)
            except ApiError as error:
                self._note_failure(task, error)

    def withdraw(self) -> None:
        for namespace, secret in self._present.items():
            is_ours = secret.annotations.get(INSTALLATION) == self._settings.installation
            if is_ours and namespace not in self._namespaces.clients:
                try:
                    self._api.delete_secret(secret)
                    log.info("Withdrew the Secret %s/%s", namespace, CLIENT_SECRET)
                except ApiError as error:
                    self._note_failure(f"withdraw the Secret of {namespace}", error)

    def _note_failure(self, task: str, error: ApiError) -> None:
        if not error.code:
            raise error  # The others would only time out too.
        self.failures[task] = error
