"""Times handing freshly written torch tensors to another Python process, and hearing back.

Usage: deliver.py SECONDS ENTRANT COUNTxBYTES cpu|cuda
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed import rpc

Tensors = list[torch.Tensor]
CHECKED_ROUNDS = 2


def digest(tensors: Tensors) -> int:
    """The receiver's answer: the last byte, or a checksum of everything where that is zero."""
    answer = int(tensors[-1][-1])
    if answer == 0:
        for tensor in tensors:
            answer = zlib.crc32(tensor.cpu().numpy().data, answer)
    return answer


@dataclass
class Side:
    rank: int
    seconds: float
    count: int
    size: int
    device: str
    store: str
    put: Callable[[Any], None]
    get: Callable[[], Any]
    answer: int = 0

    def rounds(self) -> Iterator[Tensors]:
        """Times the body of the loop over it, which delivers the tensors and sets `answer`."""
        base = [
            torch.randint(1, 200, (self.size,), dtype=torch.uint8, device=self.device)
            for _ in range(self.count)
        ]
        times: list[float] = []
        # One list, or the caller's loop variable would free the last round's tensors while timed.
        fresh: list[torch.Tensor] = []
        start = time.perf_counter()
        while len(times) < 9 or time.perf_counter() - start < self.seconds:
            fresh[:] = [tensor + len(times) % 50 for tensor in base]
            if len(times) < CHECKED_ROUNDS:
                fresh[-1][-1] = 0
            # On a GPU this also waits until the tensors are written, which is not to be timed.
            expected = digest(fresh)
            began = time.perf_counter()
            yield fresh
            times.append(time.perf_counter() - began)
            if self.answer != expected:
                raise RuntimeError("wrong data was delivered")
        print(f"result {statistics.median(times[CHECKED_ROUNDS:]) * 1e6:.2f}", flush=True)

    def exchange(self, send: Callable[[Any], object], receive: Callable[[], Any]) -> None:
        if self.rank == 0:
            for tensors in self.rounds():
                send(tensors)
                self.answer = receive()
            send(None)
        else:
            while (tensors := receive()) is not None:
                send(digest(tensors))
                del tensors


def open_pipe(side: Side) -> Any:
    import tensorpipe

    if side.rank == 1:
        return tensorpipe.connect(side.get())
    with tensorpipe.listen() as listener:
        side.put(listener.url)
        return listener.accept()


def with_tensorpipe(side: Side) -> None:
    with open_pipe(side) as pipe:
        side.exchange(pipe.send, pipe.recv)


def with_asyncio(side: Side) -> None:
    async def exchange(pipe: Any) -> None:
        if side.rank == 0:
            for tensors in side.rounds():
                await pipe.asend(tensors)
                side.answer = await pipe.arecv()
            await pipe.asend(None)
        else:
            while (tensors := await pipe.arecv()) is not None:
                await pipe.asend(digest(tensors))
                del tensors

    with open_pipe(side) as pipe:
        asyncio.run(exchange(pipe))


def with_queues(side: Side) -> None:
    side.exchange(side.put, side.get)


def with_gloo(side: Side) -> None:
    """Gloo cannot describe a tensor, so a header goes first. Its receive buffers are reused."""
    dist.init_process_group("gloo", side.store, rank=side.rank, world_size=2)
    word = torch.zeros(1, dtype=torch.int64)
    buffers = [torch.empty(side.size, dtype=torch.uint8) for _ in range(side.count * side.rank)]

    def wait(works: list[Any]) -> None:
        for work in works:
            work.wait()

    def receive_word() -> int:
        dist.recv(word, 1 - side.rank)
        return int(word)

    if side.rank == 0:
        for tensors in side.rounds():
            dist.send(torch.tensor([len(tensors)]), 1)
            wait([dist.isend(tensor, 1) for tensor in tensors])
            side.answer = receive_word()
        dist.send(torch.tensor([0]), 1)
    else:
        while receive_word() > 0:
            wait([dist.irecv(tensor, 0) for tensor in buffers])
            dist.send(torch.tensor([digest(buffers)]), 0)
    dist.destroy_process_group()


def with_rpc(side: Side) -> None:
    options = rpc.TensorPipeRpcBackendOptions(init_method=side.store)
    if side.device == "cuda":
        options.set_device_map(f"side{1 - side.rank}", {0: 0})
    rpc.init_rpc(f"side{side.rank}", rank=side.rank, world_size=2, rpc_backend_options=options)
    if side.rank == 0:
        for tensors in side.rounds():
            side.answer = rpc.rpc_sync("side1", digest, args=(tensors,))
    rpc.shutdown()


ENTRANTS = {
    "ours": with_tensorpipe,
    "ours asyncio": with_asyncio,
    "torch.multiprocessing": with_queues,
    "Gloo": with_gloo,
    "PyTorch RPC": with_rpc,
}


def run_side(rank: int, queues: list[Any], store: str) -> None:
    seconds, entrant, shape, device = sys.argv[1:]
    count, size = map(int, shape.split("x"))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    put, get = queues[rank].put, queues[1 - rank].get
    ENTRANTS[entrant](Side(rank, float(seconds), count, size, device, store, put, get))


def main() -> None:
    if len(sys.argv) != 5 or sys.argv[2] not in ENTRANTS:
        sys.exit(f"{__doc__}ENTRANT is one of: {', '.join(ENTRANTS)}")
    # Nothing has started a thread or CUDA yet, and forking saves importing torch twice more.
    queues = [mp.get_context("fork").SimpleQueue() for _ in range(2)]
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(run_side, (queues, f"file://{folder}/store"), 2, start_method="fork")


if __name__ == "__main__":
    main()
