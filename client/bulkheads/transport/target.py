"""Turning a URL or a redis-py client into a topology. No error here quotes a URL: it may hold a password."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis

from bulkheads.transport.cluster import ClusterTopology
from bulkheads.transport.sentinel import SentinelTopology
from bulkheads.transport.sockets import Settings, check_settings
from bulkheads.transport.topology import Node, Topology
from bulkheads.transport.url_file import UrlFileTopology

URL_VARIABLE = "BULKHEADS_REDIS_URL"
URL_FILE_VARIABLE = "BULKHEADS_REDIS_URL_FILE"
LOCAL_SCHEME = "local:"

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster")
_URL_OPTIONS = {"db", "username", "password", "client_name"}
_KEPT = {*_URL_OPTIONS, "host", "port", "path", "credential_provider"}
_HOST = re.compile(r"[\w.:%-]+")
# A URL shared with other libraries may carry these. Timeouts and retries are ours to choose.
_IGNORED = ("socket_", "retry", "health_check_interval", "max_connections", "decode_responses", "protocol")


def url_from_environment() -> str | Path:
    """The URL, or the file that holds it. The file comes first, since `envFrom` also sets the URL."""
    if path := os.environ.get(URL_FILE_VARIABLE, "").strip():
        if "://" in path:
            raise ValueError(f"{URL_FILE_VARIABLE} must be a file's path: a URL goes in {URL_VARIABLE}")
        return Path(path)
    url = os.environ.get(URL_VARIABLE, "").strip()
    if not url:
        raise ValueError(
            f"{URL_VARIABLE} is not set: set it to the Redis URL, such as redis://localhost:6379, "
            f"or set {URL_FILE_VARIABLE} to a file that holds it"
        )
    return url


def topology_of(target: object) -> Topology:
    """Return a new topology for a URL, the path of a file with one, a redis-py client or another topology.

    Raises ValueError for a malformed URL or an unreadable file, and TypeError for anything else.
    """
    if isinstance(target, Topology):
        return target.fresh()
    if isinstance(target, str):
        # A password that a Secret put into the URL often brings the newline that ended its file.
        return _from_url(re.sub(r"[\r\n]", "", target).strip())
    if isinstance(target, Path):
        return UrlFileTopology(target, topology_of)
    if hasattr(target, "nodes_manager"):
        return _from_cluster_client(target)
    if hasattr(target, "connection_pool"):
        return _from_pool(target.connection_pool)
    raise TypeError(f"expected a Redis URL or a redis-py client, not {type(target).__name__}")


def _settings(options: Settings, connection_class: type | None = None) -> dict[str, Any]:
    """Keep what says where and as whom to connect."""
    ancestors = connection_class.__mro__ if connection_class else ()
    tls = bool(options.get("ssl")) or any("SSL" in ancestor.__name__ for ancestor in ancestors)
    kept = {
        name: value
        for name, value in options.items()
        if value is not None and (name in _KEPT or (tls and name.startswith("ssl_")))
    }
    if "path" not in kept:
        kept = {"host": "localhost", "port": 6379, **kept, "ssl": tls}
    if isinstance(requirement := kept.get("ssl_cert_reqs"), str):
        # Celery spells these as the ssl module does, and its URL is often shared.
        kept["ssl_cert_reqs"] = requirement.lower().removeprefix("cert_")
    check_settings(kept)
    return kept


def _from_pool(pool: Any) -> Topology:
    settings = _settings(pool.connection_kwargs, pool.connection_class)
    if not hasattr(pool, "sentinel_manager"):
        return Topology(settings)
    pools = [sentinel.connection_pool for sentinel in pool.sentinel_manager.sentinels]
    sentinels = [_settings(each.connection_kwargs, each.connection_class) for each in pools]
    return SentinelTopology(settings, sentinels, pool.service_name)


def _from_cluster_client(client: Any) -> Topology:
    manager = client.nodes_manager
    options = manager.connection_kwargs
    seeds = [(node.host, int(node.port)) for node in manager.startup_nodes.values()]
    return ClusterTopology(_settings(options, options.get("connection_class")), seeds, manager.address_remap)


def _malformed(problem: str) -> ValueError:
    return ValueError(f"the Redis URL is malformed: {problem}")


def _from_url(url: str) -> Topology:
    if url.startswith(LOCAL_SCHEME):
        raise ValueError(f"a {LOCAL_SCHEME} URL keeps its limits inside one process: give a Redis URL here")
    scheme, separator, rest = url.partition("://")
    scheme = re.sub("^valkey", "redis", scheme)
    if not separator or scheme not in _SCHEMES:
        raise _malformed("it must start with one of " + ", ".join(f"{each}://" for each in _SCHEMES))
    login, _, location = rest.rpartition("@")
    if any(character in login for character in "/?#"):
        raise _malformed("write '/', '?', '#' and '@' in a password as %2F, %3F, %23 and %40")
    location, _, query = location.partition("?")
    hosts, _, path = location.partition("/")
    base, _, kind = scheme.partition("+")

    given = dict(parse_qsl(query))
    sentinel_login = {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    options = _parse_options(base, given, query)
    username, _, password = login.partition(":")
    options |= {
        name: unquote(text) for name, text in (("username", username), ("password", password)) if text
    }
    if base == "unix":
        if not path:
            raise _malformed("it names no socket, as unix:///run/redis.sock does")
        return Topology(_settings({**options, "path": "/" + unquote(path)}))

    nodes = [_parse_node(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
    service, _, database = path.partition("/") if kind == "sentinel" else ("", "", path)
    if database := database.rstrip("/"):
        if not (database.isascii() and database.isdigit()):
            raise _malformed("the database must be a number")
        options["db"] = int(database)

    if kind == "cluster":
        if options.get("db"):
            raise _malformed("a Cluster has only database 0")
        return ClusterTopology(_settings(options), nodes)
    if kind == "sentinel":
        if not service:
            raise _malformed("name the service, as in redis+sentinel://host:26379/mymaster")
        shared = {name: value for name, value in options.items() if name.startswith("ssl")} | sentinel_login
        sentinels = [_settings({**shared, "host": host, "port": port}) for host, port in nodes]
        return SentinelTopology(_settings(options), sentinels, unquote(service))
    if len(nodes) > 1:
        raise _malformed("several hosts need redis+sentinel:// or redis+cluster://")
    return Topology(_settings({**options, "host": nodes[0][0], "port": nodes[0][1]}))


def _parse_options(base: str, given: dict[str, str], query: str) -> dict[str, Any]:
    for name in given:
        if name.startswith("ssl_") and base != "rediss":
            raise _malformed(f"the option {name!r} needs TLS, which rediss:// turns on")
        if name not in _URL_OPTIONS and not name.startswith(("ssl_", *_IGNORED)):
            if "password=" in query:
                raise _malformed("it has an unknown option; write '&' in a password as %26")
            raise _malformed(f"it has an unknown option {name!r}")
    try:
        parsed = redis.connection.parse_url(f"redis://?{query}")  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise _malformed(str(error)) from None
    return {**parsed, "ssl": base == "rediss"}


def _parse_node(text: str, default_port: int) -> Node:
    try:
        parts = urlsplit(f"//{text}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise _malformed("a host or port is not valid") from None
    if not host:
        raise _malformed("it names no host")
    if port == 0 or not _HOST.fullmatch(host):
        raise _malformed("a host or port is not valid")
    return host, port or default_port
