"""HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."""

from urllib.request import getproxies, proxy_bypass


def configured(scheme: str) -> str | None:
    """The URL of the proxy that the environment names for `http` or `https`."""
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    return f"http://{url}" if url and "://" not in url else url


def is_exempt(host_and_port: str) -> bool:
    return bool(proxy_bypass(host_and_port))
