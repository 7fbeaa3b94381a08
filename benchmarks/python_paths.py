"""Times the Python package's own paths between two processes. Prints median microseconds.

Usage: python python_paths.py [--device cuda] [sweep] [asyncio] [lend] [shareable] [blocks]
Each time is a round trip: the message one way, and None back.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tensorpipe as tp

MIB = 1 << 20
SHAPES = [
    *((1, size) for size in (1, 4097, 65_537, MIB, 2 * MIB - 1, 2 * MIB + 1, 5 * MIB, 64 * MIB)),
    *((count, 100) for count in (100, 10_000, 100_000)),
    (256, 4096),
    (2000, 65_536),
]
BLOCKS, BLOCK_BYTES = 18_880, 4096


def rounds(times: list[float]) -> Iterator[None]:
    """Times each pass of the loop that it drives, after two to warm up."""
    start = time.perf_counter()
    while len(times) < 7 or time.perf_counter() - start < 0.3:
        began = time.perf_counter()
        yield
        times.append(time.perf_counter() - began)
    del times[:2]


def report(name: str, times: list[float], size: int) -> None:
    median = statistics.median(times)
    print(f"{name:28} {median * 1e6:12.1f} us {size / median / 1e9:10.2f} GB/s", flush=True)


def measure(pipe: tp.Pipe, name: str, size: int, make: Callable[[], object], **how: Any) -> None:
    times: list[float] = []
    for _ in rounds(times):
        pipe.send(make(), **how)
        pipe.recv()
    report(name, times, size)


def ones(count: int, size: int, device: str) -> list[torch.Tensor]:
    return [torch.ones(size, dtype=torch.uint8, device=device) for _ in range(count)]


def time_sweep(pipe: tp.Pipe, device: str) -> None:
    for count, size in SHAPES:
        measure(pipe, f"blocking {count}x{size}", count * size, ones(count, size, device).copy)


def time_asyncio(pipe: tp.Pipe, device: str) -> None:
    async def sweep() -> None:
        for count, size in SHAPES:
            tensors = ones(count, size, device)
            times: list[float] = []
            for _ in rounds(times):
                await pipe.asend(tensors)
                await pipe.arecv()
            report(f"asyncio {count}x{size}", times, count * size)

    asyncio.run(sweep())


def time_lend(pipe: tp.Pipe, device: str) -> None:
    tensor = tp.empty(1024 * MIB, torch.uint8, device=device).fill_(1)
    measure(pipe, "lend 1 GiB", tensor.nbytes, lambda: tensor, copy=False)


def time_shareable(pipe: tp.Pipe, device: str) -> None:
    tensor = tp.empty(256 * MIB, torch.uint8, device=device).fill_(1)
    measure(pipe, "copy from tp.empty 256 MiB", tensor.nbytes, lambda: tensor)


def make_cache(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    cache = torch.ones(2 * BLOCKS, BLOCK_BYTES // 2, dtype=torch.float16, device=device)
    return cache, torch.randperm(len(cache))[:BLOCKS]


def time_blocks(pipe: tp.Pipe, device: str) -> None:
    cache, rows = make_cache(device)
    name = f"blocks {BLOCKS}x{BLOCK_BYTES}"
    measure(pipe, name, BLOCKS * BLOCK_BYTES, lambda: tp.blocks(cache, rows))


PATHS = {
    "sweep": time_sweep,
    "asyncio": time_asyncio,
    "lend": time_lend,
    "shareable": time_shareable,
    "blocks": time_blocks,
}


async def answer_with_asyncio(pipe: tp.Pipe) -> None:
    while await pipe.arecv() is not None:
        await pipe.asend(None)


def answer_into_blocks(pipe: tp.Pipe, device: str) -> None:
    cache, rows = make_cache(device)
    while pipe.peek() is not None:
        pipe.recv(into=tp.blocks(cache, rows))
        if cache.is_cuda:
            torch.cuda.synchronize()
        pipe.send(None)
    pipe.recv()


def answer(url: str, device: str) -> None:
    torch.set_num_threads(1)
    with tp.connect(url) as pipe:
        for path in pipe:
            if path == "asyncio":
                asyncio.run(answer_with_asyncio(pipe))
            elif path == "blocks":
                answer_into_blocks(pipe, device)
            else:
                while pipe.recv() is not None:
                    pipe.send(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("paths", nargs="*", default=list(PATHS), help=" ".join(PATHS))
    arguments = parser.parse_args()
    if unknown := set(arguments.paths) - PATHS.keys():
        parser.error(f"no such path: {' '.join(unknown)}")

    torch.set_num_threads(1)
    with tp.listen() as listener:
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=answer, args=(listener.url, arguments.device)).start()
        with listener.accept(timeout=300) as pipe:
            for path in arguments.paths:
                pipe.send(path)
                PATHS[path](pipe, arguments.device)
                pipe.send(None)


if __name__ == "__main__":
    main()
