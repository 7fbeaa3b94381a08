"""Data-loading workers that lend their batches, so that no pixel is copied.

Usage: python lending_loader.py
"""

import collections
import multiprocessing

import torch

import tensorpipe as tp

WORKERS, BATCHES = 2, 16
SHAPE = (64, 3, 224, 224)
# How many batches a worker may be ahead of the trainer.
PREFETCH = 2


def load(url: str, worker: int) -> None:
    leases: collections.deque[tp.Lease] = collections.deque()
    with tp.connect(url) as pipe:
        for index in range(worker, BATCHES, WORKERS):
            if len(leases) == PREFETCH:
                leases.popleft().wait()
            # The allocator reuses a batch's memory once the trainer has let go of it.
            images = tp.empty(SHAPE, dtype=torch.uint8).fill_(index)
            leases.append(pipe.send({"index": index, "images": images}, copy=False))


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with tp.listen() as listener:
        workers = [spawn.Process(target=load, args=(listener.url, i)) for i in range(WORKERS)]
        for worker in workers:
            worker.start()
        pipes = [listener.accept(timeout=300) for _ in workers]

    seen = 0
    while pipes:
        for pipe in tp.wait(pipes):
            try:
                batch = pipe.recv()
            except EOFError:
                pipes.remove(pipe)
                continue
            if not batch["images"].eq(batch["index"]).all():
                raise SystemExit(f"batch {batch['index']} has the wrong pixels")
            seen += 1
            del batch

    for worker in workers:
        worker.join()
    print(f"Borrowed {seen} batches from {WORKERS} workers.")


if __name__ == "__main__":
    main()
