"""What the proxy was told on its command line."""

import re
import ssl
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    upstream: str
    """A URL with no slash at its end."""
    tls: ssl.SSLContext
    listen: Address
    health_listen: Address | None
    upstream_timeout: float
    client_timeout: float


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([^]]+)\]|([^:]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ValueError("it must be HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::1]:8080")
    return Address(match[1] or match[2], int(match[3]))


def upstream_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or " " in text:
        raise ValueError("it must be a URL such as https://api.example.com or http://backend:8000/v1")
    if "@" in url.netloc:
        raise ValueError("it must have no login: let the clients send their Authorization header")
    if "?" in text or "#" in text:
        raise ValueError("it must have no query or fragment")
    return text.rstrip("/")


def header_name(text: str) -> str:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+", text):
        raise ValueError("it must be the name of a header, such as X-Tenant")
    return text
