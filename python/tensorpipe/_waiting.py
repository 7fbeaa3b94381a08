"""Waiting for several pipes at once."""

from collections.abc import Iterable
from typing import Any, TypeVar

from . import _core
from ._listener import Listener
from ._pipe import Pipe

_Waitable = TypeVar("_Waitable", bound=Pipe | Listener)


def wait(
    pipes: Iterable[_Waitable], timeout: float | None = None, *, tag: int = 0
) -> list[_Waitable]:
    """Wait until some of the pipes have a message or have ended, and return those.

    A listener among them is ready when a peer has connected. After the timeout, as with
    :func:`multiprocessing.connection.wait`, the list is empty.
    """
    # Iterating over a lone pipe would take its messages.
    candidates: list[Any] = [pipes] if isinstance(pipes, Pipe | Listener) else list(pipes)
    notices: list[_core.Request] = []
    try:
        for candidate in candidates:
            if not isinstance(candidate, Pipe | Listener):
                raise TypeError(f"wait takes pipes and listeners, not {type(candidate).__name__}")
            notices.append(candidate._start_notice(tag))
        if not candidates and timeout is None:
            return []
        _core.wait_for_any(notices, timeout)
        return [each for each, notice in zip(candidates, notices, strict=True) if notice.poll()]
    finally:
        for notice in notices:
            notice.abandon()
