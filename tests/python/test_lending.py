"""Shareable memory and leases."""

import asyncio
import signal

import numpy as np
import pytest
import torch
from support import LARGE, assert_same, descriptors, eventually, noise

import tensorpipe as tp


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, np.dtype(">i4")], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)], ids=str)
def test_empty(echo, dtype, shape):
    tensor = tp.empty(shape, dtype=dtype)
    assert (tensor.dtype, tuple(tensor.shape)) == (dtype, shape)
    tensor[...] = 1
    assert_same(echo(tensor), tensor)


def test_empty_refuses_bad_requests():
    with pytest.raises(ValueError, match="negative"):
        tp.empty((2, -1))
    with pytest.raises(TypeError, match="no plain bytes"):
        tp.empty(2, object)


def hold_and_obey(pipe):
    nest = pipe.recv()
    for command in pipe:
        if command == "sum":
            pipe.send([int(tensor.sum()) for tensor in nest])
        elif command == "write":
            nest[0].fill_(5)
            pipe.send(None)
        else:
            nest = None


def test_the_receiver_sees_the_same_memory_until_it_lets_go(peer):
    pipe, _ = peer(hold_and_obey)
    shared, other, plain = (tp.empty(8, torch.int32), tp.empty((4, 4), np.int8), torch.zeros(8))
    lease = pipe.send([shared, other[:, ::2], plain], copy=False)
    assert lease.tensors == 2
    for tensor in (shared, other, plain):
        tensor[...] = 1
    pipe.send("sum")
    assert pipe.recv() == [8, 8, 0]
    pipe.send("write")
    pipe.recv()
    assert shared.tolist() == [5] * 8

    with pytest.raises(TimeoutError):
        lease.wait(0.02)
    future = lease.future()
    assert not lease.done()
    pipe.send("drop")
    lease.wait(10)
    assert lease.done()
    assert future.result(10) is None


def test_lent_memory_is_not_reused_and_a_death_ends_the_lease(peer):
    pipe, process = peer(hold_and_obey)
    lease = pipe.send([tp.empty(LARGE, torch.uint8).fill_(1)], copy=False)
    tp.empty(LARGE, torch.uint8).fill_(2)
    pipe.send("sum")
    assert pipe.recv() == [LARGE]
    process.kill()

    async def wait():
        await lease

    asyncio.run(asyncio.wait_for(wait(), 10))
    assert lease.done()


def lend_and_wait(pipe):
    pipe.send(tp.empty(1000, torch.int64).fill_(3), copy=False)
    signal.pause()


def test_a_view_outlives_its_lender(peer):
    pipe, process = peer(lend_and_wait)
    view = pipe.recv()
    process.kill()
    process.join()
    pipe.close()
    assert view.tolist() == [3] * 1000


def test_into_copies_what_was_lent_and_ends_the_lease(pair):
    batch = tp.empty(LARGE, np.uint8)
    batch[:] = noise(LARGE)
    lease = pair[0].isend(batch, copy=False).result()
    assert_same(pair[1].recv(into=np.zeros(LARGE, np.uint8)), batch)
    lease.wait(10)


def test_a_copying_send_from_shareable_memory_is_a_copy(echo):
    batch = tp.empty(LARGE, torch.uint8).fill_(1)
    got = echo(batch)
    batch.zero_()
    assert got.min() == 1


def lend_thousands(pipe):
    before = descriptors()
    leases = [
        pipe.send([tp.empty(100, torch.int32).fill_(n) for _ in range(30)], copy=False)
        for n in range(100)
    ]
    pipe.send((sum(lease.tensors for lease in leases), descriptors() - before))
    for lease in leases:
        lease.wait()
    eventually(lambda: tp.memory_usage().shareable == 0)
    pipe.send("all back")


def test_thousands_of_lent_tensors_take_no_descriptor_each(peer):
    pipe, _ = peer(lend_thousands)
    before = descriptors()
    batches = [pipe.recv() for _ in range(100)]
    lent, lenders_descriptors = pipe.recv()
    assert [int(batch[-1][-1]) for batch in batches] == list(range(100))
    assert lent == 3000
    assert max(lenders_descriptors, descriptors() - before) < 16
    batches.clear()
    assert pipe.recv(30) == "all back"
