"""Pipes, and making one by connecting."""

import os
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from . import _core
from ._address import Address, Key, to_url, without_key
from ._futures import Future, close_when_worker_exits, outcome

# The pauses between attempts to reach a listener that is not up yet.
_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.2
# What the last attempt gets, however little time is left.
_ATTEMPT_SECONDS = 0.1


@dataclass(frozen=True)
class RouteInfo:
    """What one way of moving bytes has carried, and why it was last passed over."""

    buffers_sent: int
    bytes_sent: int
    buffers_received: int
    bytes_received: int
    passed_over: str


@dataclass(frozen=True)
class PipeInfo:
    """A pipe's routes, counters and pending operations. Print it for a report."""

    remote_name: str
    state: str
    transport: str
    passed_over_transports: dict[str, str]
    routes: dict[str, RouteInfo]
    messages_sent: int
    messages_received: int
    counters: dict[str, int]
    pending: list[str]
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Pipe(_core.Endpoint):
    """Ordered messages to and from one peer. Threads and tasks may share it.

    Pipes come from :func:`connect` and :meth:`Listener.accept`. Iterating over one, with ``for``
    or ``async for``, yields messages until the peer closes it.
    """

    def isend(
        self, obj: object, *, tag: int = 0, copy: bool = True, allow_pickle: bool | None = None
    ) -> Future[_core.Lease | None]:
        """Start a :meth:`send`. Leave the tensors unchanged until the future is done."""
        return Future(self._start_send(obj, tag, copy, allow_pickle))

    def irecv(
        self,
        *,
        into: object = None,
        device: object = None,
        tag: int = 0,
        allow_pickle: bool | None = None,
    ) -> Future[Any]:
        """Start a :meth:`recv`. Receives get their messages in the order of their calls."""
        return Future(self._start_recv(into, device, tag, allow_pickle))

    async def asend(
        self, obj: object, *, tag: int = 0, copy: bool = True, allow_pickle: bool | None = None
    ) -> _core.Lease | None:
        """:meth:`send` for asyncio. If the task is cancelled, all of it is sent or none."""
        lease: _core.Lease | None = await outcome(self._start_send(obj, tag, copy, allow_pickle))
        return lease

    async def arecv(
        self,
        *,
        into: object = None,
        device: object = None,
        tag: int = 0,
        allow_pickle: bool | None = None,
    ) -> Any:
        """:meth:`recv` for asyncio. If the task is cancelled, the message stays."""
        return await outcome(self._start_recv(into, device, tag, allow_pickle))

    def poll(self, timeout: float | None = 0, *, tag: int = 0) -> bool:
        """Whether a message has begun to arrive within the timeout, or the pipe has ended."""
        notice = self._start_notice(tag)
        try:
            return notice.wait(timeout)
        finally:
            notice.abandon()

    def info(self) -> PipeInfo:
        """The transport, the routes and why better ones lost, and what is pending."""
        fields = self._info()
        fields["routes"] = {name: RouteInfo(**route) for name, route in fields["routes"].items()}
        return PipeInfo(**fields)

    def __iter__(self) -> Iterator[Any]:
        while True:
            try:
                # No variable holds the message, which would keep a lent tensor from going back.
                yield self.recv()
            except EOFError:
                return

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            try:
                yield await self.arecv()
            except EOFError:
                return

    def __enter__(self) -> "Pipe":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Pipe":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pipe belongs to its process: pass the listener's url, and connect there")


def connect(
    address: Address,
    timeout: float | None = 60,
    *,
    key: Key | Literal[False] | None = None,
    allow_pickle: bool = False,
) -> Pipe:
    """Connect to a listener, waiting up to ``timeout`` seconds for it to come up.

    ``address`` is a listener's ``url``, which carries the key, or "host:port" with ``key``.
    ``allow_pickle`` lets the peer send any object, and so run any code in this process.
    """
    url = to_url(address, key)
    close_when_worker_exits(os.getpid())
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return Pipe(
                _core.dial(url, max(deadline - time.monotonic(), _ATTEMPT_SECONDS)), allow_pickle
            )
        except ConnectionRefusedError as error:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"nothing listened at {without_key(url)} in time") from error
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
