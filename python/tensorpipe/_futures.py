"""Waiting without blocking: futures, which a background thread completes, and asyncio.

Both watch a doorbell. Each token that it hands out is a function, to be called because a request
has become ready. A request's ``take`` gives NotImplemented if it has gone back to waiting.

Every way to wait for a request calls its ``wait`` or ``demand``, or two sides that send to each
other would stall. What follows from that is the spill's business.
"""

import asyncio
import atexit
import concurrent.futures
import contextvars
import functools
import os
import select
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from . import _core

_T = TypeVar("_T")

# How long an awaited call may keep the event loop to wait for a quick peer, which saves two
# hand-overs between threads, and how many calls at most do not try after that has failed.
_LINGER_SECONDS = 0.00015
_MOST_SKIPS = 256
# How long exit waits for a callback of a future.
_EXIT_SECONDS = 1.0


class _Background:
    """The thread that serves futures and the spill. It starts when one of them has to wait."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.RLock()
        self._doorbell: _core.Doorbell | None = None
        self._thread: threading.Thread | None = None

    def doorbell(self) -> _core.Doorbell:
        with self._lock:
            if self._doorbell is None:
                doorbell = _core.Doorbell()
                thread = threading.Thread(
                    target=self._run, args=(doorbell,), name="tensorpipe", daemon=True
                )
                thread.start()
                self._doorbell, self._thread = doorbell, thread
            return self._doorbell

    def stop(self) -> None:
        if self._doorbell is not None and self._thread is not None:
            self._doorbell.announce(sys.exit)
            self._thread.join(_EXIT_SECONDS)

    @staticmethod
    def _run(doorbell: _core.Doorbell) -> None:
        poller = select.poll()
        poller.register(doorbell, select.POLLIN)
        while True:
            if poller.poll(_core.tend_spill()):
                _answer(doorbell)


def _answer(doorbell: _core.Doorbell) -> None:
    for token in doorbell.answer():
        token()


_background = _Background()
background_doorbell = _background.doorbell
os.register_at_fork(after_in_child=_background.forget)


@atexit.register
def _shut_down() -> None:
    _core.shut_down()
    _background.stop()


def _shut_down_worker() -> None:
    # A worker's finalizers run before its other threads are joined.
    if all(each.daemon or each is threading.current_thread() for each in threading.enumerate()):
        _shut_down()


@functools.cache
def close_when_worker_exits(_pid: int) -> None:
    """A worker that multiprocessing has forked leaves without running atexit's functions."""
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, _shut_down_worker, exitpriority=-sys.maxsize)


class _Waiters(list[Any]):
    """``concurrent.futures.wait`` and ``as_completed`` call no method: they only append here."""

    def __init__(self, request: _core.Request) -> None:
        self._request = request

    def append(self, waiter: Any) -> None:
        self._request.demand()
        super().append(waiter)


class Future(concurrent.futures.Future[_T]):
    """A send or a receive that goes on in the background.

    It is a :class:`concurrent.futures.Future`, and can also be awaited. A timeout of ``result``
    leaves it running. ``cancel`` succeeds unless the caller's tensors are in use.
    """

    def __init__(self, request: _core.Request) -> None:
        super().__init__()
        self._request = request
        # Held while the request is taken or cancelled.
        self._settling = threading.RLock()
        # One for each task that awaits it.
        self._bells: list[concurrent.futures.Future[None]] = []
        if request.poll():
            self._settle()
            return
        self._waiters = _Waiters(request)
        try:
            request.notify(background_doorbell(), self._on_ready)
        except BaseException:
            request.cancel()
            raise

    def _ring(self) -> bool:
        with self._settling:
            bells, self._bells = self._bells, []
        for bell in bells:
            bell.set_result(None)
        return bool(bells)

    def _on_ready(self) -> None:
        # A task takes the result itself, or cancelling it could lose a message.
        with self._settling:
            if not self._ring():
                self._settle()

    def _settle(self) -> None:
        with self._settling:
            if super().done() or not self._request.poll():
                return
            try:
                result = self._request.take()
            except Exception as error:
                self.set_exception(error)
                return
            except BaseException:
                # The message has gone back to its pipe.
                self.cancel()
                raise
            if result is NotImplemented:
                self._request.notify(background_doorbell(), self._on_ready)
            else:
                self.set_result(result)

    def _finish(self, timeout: float | None) -> None:
        """Do the work on this thread, which saves two hand-overs."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not super().done():
            if not self._request.wait(None if deadline is None else deadline - time.monotonic()):
                raise TimeoutError("the operation is still going on")
            self._settle()

    def result(self, timeout: float | None = None) -> _T:
        """Wait, and return the result or raise the operation's error."""
        self._finish(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return the operation's error or None."""
        self._finish(timeout)
        return super().exception()

    def wait(self, timeout: float | None = None) -> _T:
        """The same as ``result``."""
        return self.result(timeout)

    def done(self) -> bool:
        """Whether it is over. Asking counts as waiting for it."""
        self._request.demand()
        return super().done()

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[_T]], object]) -> None:
        """Have ``fn`` called with this future when it is over. That counts as waiting for it."""
        self._request.demand()
        super().add_done_callback(fn)

    def cancel(self) -> bool:
        """Withdraw the operation if that is still possible. No message is lost by it."""
        with self._settling:
            if super().done() or not self._request.cancel():
                return self.cancelled()
            super().cancel()
            self.set_running_or_notify_cancel()
            return True

    def __await__(self) -> Generator[Any, None, _T]:
        return self._awaited().__await__()

    async def _awaited(self) -> _T:
        self.add_done_callback(lambda _: self._ring())
        while True:
            with self._settling:
                self._settle()
                if self.cancelled():
                    raise asyncio.CancelledError
                if self.done():
                    return super().result()
                bell: concurrent.futures.Future[None] = concurrent.futures.Future()
                self._bells.append(bell)
            try:
                # Unlike a plain await, this does not cancel the bell along with the task.
                await asyncio.wait([asyncio.wrap_future(bell)])
            except BaseException as error:
                vars(error)["pending"] = None if self.cancel() else self
                self._ring()
                self._settle()
                raise


_doorbells: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _core.Doorbell] = (
    weakref.WeakKeyDictionary()
)
os.register_at_fork(after_in_child=_doorbells.clear)


def _doorbell_of(loop: asyncio.AbstractEventLoop) -> _core.Doorbell:
    doorbell = _doorbells.get(loop)
    if doorbell is None:
        # A closed loop lingers until the collector finds it.
        for other in _doorbells.copy():
            if other.is_closed():
                _doorbells.pop(other, None)
        doorbell = _doorbells[loop] = _core.Doorbell()
        # An empty context, or the reader would keep the first task's variables alive.
        contextvars.Context().run(loop.add_reader, doorbell.fileno(), _answer, doorbell)
    return doorbell


class _Lingering:
    """Waits on the event loop's own thread for a moment, as long as that has lately paid."""

    def __init__(self) -> None:
        self._skips = self._skips_left = 0

    async def succeeds(self, request: _core.Request) -> bool:
        if self._skips_left > 0:
            self._skips_left -= 1
            return False
        # Other tasks go first, and the peer answers meanwhile.
        await asyncio.sleep(0)
        ready = request.wait(0 if self._skips_left > 0 else _LINGER_SECONDS)
        self._skips = self._skips_left = 0 if ready else min(2 * self._skips + 1, _MOST_SKIPS)
        return ready


_lingering = _Lingering()


async def _until_ready(request: _core.Request) -> None:
    if await _lingering.succeeds(request):
        return
    loop = asyncio.get_running_loop()
    ready = loop.create_future()

    def wake() -> None:
        if not ready.done():
            ready.set_result(None)

    request.notify(_doorbell_of(loop), wake)
    request.demand()
    await ready


async def outcome(request: _core.Request) -> Any:
    """The request's result. It is taken only once the task runs, so a cancel never loses it."""
    while True:
        if not request.poll():
            try:
                await _until_ready(request)
            except BaseException as error:
                pending = request.abandon()
                vars(error)["pending"] = pending and Future(pending)
                raise
        result = request.take()
        if result is not NotImplemented:
            return result
