"""What each rank does in test_distributed.py. Its argument is the transport to expect."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

import tensorpipe as tp
from tensorpipe.distributed import connect_all

LARGE = 4 << 20


def check_pipes(pipes):
    assert list(pipes) == [other for other in range(size) if other != rank]
    for pipe in pipes.values():
        pipe.send({"from": rank, "data": torch.full((LARGE,), rank)})
    for other, pipe in pipes.items():
        message = pipe.recv()
        assert message["from"] == message["data"].max() == other
        assert pipe.info().transport == sys.argv[1]

    batch = tp.empty(100, torch.int32).fill_(rank)
    lease = pipes[following].send(batch, copy=False)
    assert lease.tensors == (sys.argv[1] == "shm")
    assert pipes[preceding].recv().tolist() == [preceding] * 100
    lease.wait()


def check_backend():
    got = torch.empty(LARGE)
    dist.send(torch.full((LARGE,), float(rank)), following)
    assert dist.recv(got, preceding) == got.min() == got.max() == preceding

    sends = [dist.isend(torch.full((LARGE,), float(tag)), following, tag=tag) for tag in (1, 2)]
    for tag in (2, 1):
        dist.irecv(got, preceding, tag=tag).wait()
        assert got.min() == got.max() == tag
    assert all(work.wait() and work.is_completed() for work in sends)

    ring = [
        dist.P2POp(dist.isend, torch.full((LARGE,), rank + 10.0), following),
        dist.P2POp(dist.irecv, got, preceding),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert got.min() == got.max() == preceding + 10

    dist.barrier()
    if rank == 0:
        number = torch.zeros(1)
        senders = {(dist.recv(number), int(number)) for _ in range(size - 1)}
        assert senders == {(other, other) for other in range(1, size)}
    else:
        dist.send(torch.tensor([float(rank)]), 0)
    dist.barrier()

    first, second = torch.zeros(1), torch.zeros(1)
    receives = [dist.irecv(first, tag=3), dist.irecv(second, tag=3)]
    for number in (1.0, 2.0):
        dist.send(torch.tensor([number]), following, tag=3)
    for work in reversed(receives):
        work.wait()
    assert (first, second) == (1, 2)

    objects = [{"from": rank}]
    dist.send_object_list(objects, following)
    dist.recv_object_list(objects, preceding)
    assert objects == [{"from": preceding}]


def check_collectives_are_left_to_gloo(pipes):
    one = torch.ones(1)
    for collective in (
        lambda: dist.all_reduce(one),
        lambda: dist.broadcast(one, 0),
        lambda: dist.all_gather([one] * size, one),
        lambda: dist.all_to_all_single(torch.ones(size), torch.ones(size)),
    ):
        with pytest.raises(RuntimeError, match="Gloo or NCCL"):
            collective()
    gloo = dist.new_group(backend="gloo")
    dist.all_reduce(one, group=gloo)
    assert one == size
    with pytest.raises(TypeError, match="to_local"):
        pipes[following].send(DTensor.from_local(one, DeviceMesh.from_group(gloo, "cpu")))


early_pipes = connect_all()
dist.init_process_group("tensorpipe")
rank, size = dist.get_rank(), dist.get_world_size()
following, preceding = (rank + 1) % size, (rank - 1) % size
check_pipes(early_pipes)
check_pipes(connect_all())
check_backend()
check_collectives_are_left_to_gloo(early_pipes)
dist.barrier()
dist.destroy_process_group()
sys.stdout.write(f"rank {rank} passed\n")
