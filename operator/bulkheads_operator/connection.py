"""How the API server is reached. Our own requests and kopf's watch must take the same way."""

import os
import ssl

import aiohttp
import kopf
from kubernetes import client, config
from kubernetes.client.rest import should_bypass_proxies

AGENT = "bulkheads-operator"
_CONNECTIONS = 8


class CredentialsError(Exception):
    """There is no usable kubeconfig or service account."""


def connect() -> client.ApiClient:
    configuration, context = _load()
    configuration.retries = False
    configuration.connection_pool_maxsize = _CONNECTIONS
    api = client.ApiClient(configuration)
    # The configuration has no place for a context.
    api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
    api.user_agent = AGENT
    return api


def kopf_session() -> kopf.AiohttpSession:
    """Call it in kopf's event loop. kopf closes the session."""
    configuration, context = _load()
    authorization = configuration.get_api_key_with_prefix("BearerToken")
    is_direct = should_bypass_proxies(configuration.host, configuration.no_proxy or "")

    async def name_server(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = configuration.tls_server_name
        return await send(request)

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=context),
        headers={"User-Agent": AGENT} | ({"Authorization": authorization.strip()} if authorization else {}),
        proxy=None if is_direct else configuration.proxy,
        middlewares=[name_server],
    )
    return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)


def _load() -> tuple[client.Configuration, ssl.SSLContext]:
    """Read the kubeconfig or the service account afresh. KUBECONFIG comes first, as it does for kubectl."""
    configuration, kubeconfig = client.Configuration(), os.environ.get("KUBECONFIG") or None
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not kubeconfig:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        else:
            config.load_kube_config(kubeconfig, client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
        return configuration, _tls_context(configuration)
    except (config.ConfigException, OSError) as error:
        raise CredentialsError(f"found no usable kubeconfig or service account: {error}") from error


def _tls_context(configuration: client.Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python asks for key identifiers that older clusters' certificates lack, and that kubectl does
    # without. The chain, the dates and the host's name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
