"""Pipeline-parallel training, checked against the same model in one process.

Usage: torchrun --standalone --nproc-per-node 2 pipeline_training.py
Each rank holds one stage. Activations go forward and gradients come back, as microbatches.
"""

import os

import torch
from torch import nn

from tensorpipe import Pipe
from tensorpipe.distributed import connect_all

WIDTH, STEPS, MICROBATCHES, ROWS = 64, 10, 4, 16
LEARNING_RATE = 0.1


def make_stages(count: int) -> list[nn.Module]:
    torch.manual_seed(0)
    return [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(count)]


def train(stage: nn.Module, before: Pipe | None, after: Pipe | None) -> list[float]:
    """Returns each step's loss, which only the last stage knows."""
    optimizer = torch.optim.SGD(stage.parameters(), lr=LEARNING_RATE)
    data = torch.randn(MICROBATCHES, ROWS, WIDTH, generator=torch.Generator().manual_seed(1))
    losses = []
    for _ in range(STEPS):
        passes = []
        for batch in data:
            # An activation arrives as a leaf that requires grad, as the sent one did.
            inputs, labels = before.recv() if before else (batch, batch.roll(1, 1))
            outputs = stage(inputs)
            if after:
                after.send((outputs, labels))
            else:
                outputs = nn.functional.mse_loss(outputs, labels) / MICROBATCHES
            passes.append((inputs, outputs))

        for inputs, outputs in passes:
            outputs.backward(after.recv() if after else None)
            if before:
                before.send(inputs.grad)
        optimizer.step()
        optimizer.zero_grad()
        if not after:
            losses.append(sum(loss.item() for _, loss in passes))
    return losses


def main() -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    pipes = connect_all()
    losses = train(make_stages(size)[rank], pipes.get(rank - 1), pipes.get(rank + 1))
    if rank == size - 1:
        expected = train(nn.Sequential(*make_stages(size)), None, None)
        torch.testing.assert_close(losses, expected)
        print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f}, as in one process.")


if __name__ == "__main__":
    main()
