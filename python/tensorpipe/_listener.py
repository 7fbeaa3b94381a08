"""Listeners."""

import os
from typing import Literal, NoReturn

from . import _core
from ._address import Address, Key, dialable, to_url, without_key
from ._futures import close_when_worker_exits, outcome
from ._pipe import Pipe


class Listener:
    """Accepts pipes from peers that hold its key. It comes from :func:`listen`."""

    def __init__(self, acceptor: _core.Acceptor, allow_pickle: bool) -> None:
        self._acceptor = acceptor
        self._allow_pickle = allow_pickle
        self._url = dialable(acceptor.url())
        self._closed = False

    @property
    def url(self) -> str:
        """What to pass to :func:`connect`. It carries the key, so treat it as a secret."""
        return self._url

    @property
    def closed(self) -> bool:
        """Whether ``close`` has been called."""
        return self._closed

    def accept(self, timeout: float | None = None, *, allow_pickle: bool | None = None) -> Pipe:
        """Wait for the next peer. ``allow_pickle`` overrides the listener's, for this pipe."""
        connection = self._acceptor.start_accept(True).finish(timeout, "a peer to connect")
        return self._open(connection, allow_pickle)

    async def aaccept(self, *, allow_pickle: bool | None = None) -> Pipe:
        """:meth:`accept` for asyncio. If the task is cancelled, the next call gets the peer."""
        return self._open(await outcome(self._acceptor.start_accept(True)), allow_pickle)

    def close(self) -> None:
        """Stop listening. Pipes that have been accepted stay open."""
        self._closed = True
        self._acceptor.close()

    def _open(self, connection: _core.Connection, allow_pickle: bool | None) -> Pipe:
        return Pipe(connection, self._allow_pickle if allow_pickle is None else allow_pickle)

    def _start_notice(self, _tag: int) -> _core.Request:
        return self._acceptor.start_accept(False)

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Listener":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorpipe.Listener at {without_key(self._url)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a listener belongs to its process: pass its url instead")


def listen(
    address: Address = "127.0.0.1:0",
    *,
    key: Key | Literal[False] | None = None,
    allow_pickle: bool = False,
) -> Listener:
    """Listen at "host:port" or a URL; by default on loopback, at a free port.

    Peers must hold the key. With none given, it is TP_AUTH_KEY or a new one, which the listener's
    ``url`` carries. ``key=False`` lets in anybody who can reach the address. ``allow_pickle`` lets
    peers send any object, and so run any code in this process.
    """
    url = to_url(address, key)
    close_when_worker_exits(os.getpid())
    return Listener(_core.Acceptor(url, key is False), allow_pickle)
