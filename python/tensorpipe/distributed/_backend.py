"""The torch.distributed backend: sends, receives and barriers."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from .._futures import Future
from .._pipe import Pipe
from .._waiting import wait
from ._mesh import connect_ranks

NAME = "tensorpipe"
_BARRIER_TAG = -1
_COLLECTIVE_PREFIXES = ("all", "_all", "broadcast", "gather", "reduce", "_reduce", "scatter")


class _Work(dist.Work):  # type: ignore[misc]
    """Some futures, as torch.distributed wants them."""

    def __init__(self, futures: list[Future[Any]], timeout: float, source: int = -1) -> None:
        super().__init__()
        self._futures = futures
        self._timeout = timeout
        self._source = source

    def _finish(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for future in self._futures:
            future.result(deadline - time.monotonic())

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._finish(timeout.total_seconds() if timeout else self._timeout)
        except TimeoutError:
            # After a blocking recv nobody has this work, which would take the next message.
            if not timeout:
                self._withdraw()
            raise
        return True

    def _withdraw(self) -> None:
        for future in self._futures:
            future.cancel()

    def is_completed(self) -> bool:
        return all(future.done() for future in self._futures)

    def exception(self) -> BaseException | None:
        over = (future for future in self._futures if future.done() and not future.cancelled())
        errors = (future.exception() for future in over)
        return next(filter(None, errors), None)

    def is_success(self) -> bool:
        return self.exception() is None

    def _source_rank(self) -> int:
        return self._source

    source_rank = _source_rank


class _AnySource(_Work):
    """A receive that picks its peer when it or a later one is asked, and a message is there."""

    def __init__(
        self,
        pipes: dict[int, Pipe],
        queue: "deque[_AnySource]",
        tensor: Any,
        tag: int,
        timeout: float,
    ) -> None:
        super().__init__([], timeout)
        self._queue = queue
        queue.append(self)
        self._ranks = {pipe: rank for rank, pipe in pipes.items()}
        self._tensor = tensor
        self._tag = tag

    def _choose(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self in self._queue:
            if not self._queue[0]._choose_as_first(deadline):
                return False
        return True

    def _choose_as_first(self, deadline: float) -> bool:
        if not self._ranks:
            raise EOFError("every other rank has left the group")
        ready = wait(self._ranks, deadline - time.monotonic(), tag=self._tag)
        if not ready:
            return False
        try:
            ready[0].peek(0, tag=self._tag)
        except EOFError:
            del self._ranks[ready[0]]
        else:
            self._queue.popleft()
            self._source = self._ranks[ready[0]]
            self._futures.append(ready[0].irecv(into=self._tensor, tag=self._tag))
        return True

    def _withdraw(self) -> None:
        if self in self._queue:
            self._queue.remove(self)
        super()._withdraw()

    def _finish(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if not self._choose(timeout):
            raise TimeoutError("timed out waiting for a message from any rank")
        super()._finish(deadline - time.monotonic())

    def is_completed(self) -> bool:
        return self._choose(0) and super().is_completed()


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """What ``init_process_group("tensorpipe")`` and ``new_group(backend="tensorpipe")`` make."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._timeout = timeout.total_seconds()
        self._pipes = connect_ranks(store, rank, size, self._timeout)
        self._name = ""
        self._from_any: dict[int, deque[_AnySource]] = defaultdict(deque)

    def send(self, tensors: list[Any], rank: int, tag: int) -> _Work:
        pipe = self._pipe(rank)
        plain = [tensor.detach().as_subclass(torch.Tensor) for tensor in tensors]
        return _Work([pipe.isend(each, tag=_checked(tag)) for each in plain], self._timeout)

    def recv(self, tensors: list[Any], rank: int, tag: int) -> _Work:
        pipe = self._pipe(rank)
        futures = [pipe.irecv(into=tensor, tag=_checked(tag)) for tensor in tensors]
        return _Work(futures, self._timeout, rank)

    def recv_anysource(self, tensors: list[Any], tag: int) -> _Work:
        (tensor,) = tensors
        return _AnySource(self._pipes, self._from_any[tag], tensor, _checked(tag), self._timeout)

    def barrier(self, opts: object = None) -> _Work:
        pipes = self._pipes.values()
        futures: list[Future[Any]] = [pipe.isend(None, tag=_BARRIER_TAG) for pipe in pipes]
        return _Work(futures + [pipe.irecv(tag=_BARRIER_TAG) for pipe in pipes], self._timeout)

    def shutdown(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()

    abort = shutdown

    def getBackendName(self) -> str:
        return NAME

    # The base class leaves these to a C++ backend, which this group does not have.
    def _get_backend(self, device: object) -> "ProcessGroup":
        return self

    def _set_group_name(self, name: str) -> None:
        self._name = name

    @property
    def group_name(self) -> str:
        return self._name

    def _pipe(self, rank: int) -> Pipe:
        if rank not in self._pipes:
            raise ValueError(f"{rank} is not another rank of this group of {self.size()}")
        return self._pipes[rank]


def _checked(tag: int) -> int:
    if tag < 0:
        raise ValueError(f"a tag must not be negative, but is {tag}")
    return tag


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(
            f"the {NAME} backend is point to point and has no {name.lstrip('_')}: "
            "use a Gloo or NCCL group for collectives, such as new_group(backend='gloo')"
        )

    return refuse


# Their names differ from one version of PyTorch to the next.
for _name in dir(dist.ProcessGroup):
    if _name.startswith(_COLLECTIVE_PREFIXES) or _name == "monitored_barrier":
        setattr(ProcessGroup, _name, _refusal(_name))
