"""Turns addresses, as people write them, into the library's URLs."""

from typing import Literal
from urllib.parse import quote

from . import _core

Address = str | int | tuple[str, int]
Key = str | bytes

_WILDCARDS = ("uv://0.0.0.0:", "uv://[::]:")


def to_url(
    address: Address, key: Key | Literal[False] | None, default_host: str = "127.0.0.1"
) -> str:
    """Accept a URL, "host:port", "host", ":port", a port, or (host, port)."""
    if isinstance(address, tuple) and len(address) == 2:
        host, port = address
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    elif not isinstance(address, str | int) or isinstance(address, bool):
        raise TypeError(f"an address is a string, a port or (host, port), not {address!r}")

    url = str(address).strip()
    if url.removeprefix(":").isdigit():
        url = f"{default_host}:{url.removeprefix(':')}"
    scheme, separator, rest = url.partition("://")
    if not separator:
        url = f"uv://{url}"
    elif scheme.lower() == "tcp":
        url = f"uv://{rest}"

    if key is None or key is False:
        return url
    if not isinstance(key, str | bytes):
        raise TypeError(f"a key is a str or bytes, not {type(key).__name__}")
    if not key:
        raise ValueError("the key is empty; to listen without one, pass key=False")
    return f"{without_key(url)}?key={quote(key, safe='')}"


def without_key(url: str) -> str:
    """The URL as it may be shown."""
    return url.partition("?")[0]


def dialable(url: str) -> str:
    """Put an address of this host in place of one that stands for all of them."""
    for wildcard in _WILDCARDS:
        if url.startswith(wildcard):
            host = _core.host_address("")
            if ":" in host and not host.startswith("["):
                host = f"[{host}]"
            return f"uv://{host}:{url.removeprefix(wildcard)}"
    return url
