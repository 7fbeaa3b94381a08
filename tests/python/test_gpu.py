"""PyTorch, CuPy and JAX on a real GPU."""

import os
import signal

import numpy as np
import pytest
import torch
from support import MiB, assert_same, bytes_sent, send_back

import tensorpipe as tp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# About a tenth of a second, for torch.cuda._sleep.
BUSY_CYCLES = 200_000_000


def torch_nest():
    weight = torch.nn.Parameter(torch.randn(300, 200, device="cuda"))
    return {
        "weight": weight,
        "tied": weight.detach().T,
        "strided": torch.randn(9, 9, device="cuda")[::2, 1:],
        "transposed": torch.randn(4, 5, device="cuda").bfloat16().T,
        "float8": torch.ones(7, device="cuda").to(torch.float8_e4m3fn),
        "complex": torch.randn(3, dtype=torch.complex64, device="cuda").conj(),
        "scalar": torch.tensor(3, device="cuda"),
        "empty": torch.empty(0, 4, device="cuda"),
        "large": torch.randn(20 * MiB, device="cuda"),
        "many": list(torch.randn(500, 33, device="cuda")),
    }


def send_back_expandable(pipe):
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    for message in pipe:
        pipe.send(message)
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


@pytest.mark.parametrize("other_side", [send_back, send_back_expandable])
def test_torch(peer, other_side):
    pipe, _ = peer(other_side)
    for _ in range(2):
        nest = {**torch_nest(), "host": torch.ones(3)}
        pipe.send(nest)
        got = pipe.recv()
        assert_same(got, nest)
        assert [name for name in got if name != "many" and not got[name].is_cuda] == ["host"]
        assert got["tied"].data_ptr() == got["weight"].data_ptr()
    assert pipe.info().routes["cuda_basic"].bytes_sent == 0


@pytest.mark.parametrize("spilled", [False, True])
def test_device_and_into_cross_between_host_and_gpu(pair, spilled):
    def carry(obj, **how):
        sent = pair[0].isend(obj)
        if spilled:
            pair[0].isend(None, tag=1)
            pair[1].recv(tag=1)
        got = pair[1].recv(30, **how)
        sent.result()
        return got

    nest = torch_nest()
    on_host = carry(nest, device="cpu")
    assert_same(on_host, nest)
    assert not on_host["large"].is_cuda
    on_gpu = carry(on_host, device="cuda:0")
    assert_same(on_gpu, nest)
    assert on_gpu["tied"].data_ptr() == on_gpu["weight"].data_ptr()
    assert on_gpu["large"].is_cuda

    source = torch.randn(40, 50)
    targets = [torch.zeros(40, 50, device="cuda"), torch.zeros(50, 40, device="cuda").T]
    for sent in (source, source.cuda()):
        for target in (*targets, np.zeros((40, 50), np.float32)):
            assert_same(torch.as_tensor(carry(sent, into=target)), source)
            target[...] = 0


def test_both_sides_are_ordered_on_the_current_stream(pair):
    source, target = (torch.zeros(MiB, device="cuda") for _ in range(2))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2 * BUSY_CYCLES)
        target.fill_(1)
        received = pair[1].irecv(into=target)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        pair[0].send(source.fill_(2))
    received.result()
    torch.cuda.synchronize()
    assert target.min() == target.max() == 2


def receive_blocks(pipe, shape, indices):
    cache = torch.zeros(shape, dtype=torch.bfloat16, device="cuda")
    pipe.recv(into=tp.blocks(cache, indices))
    pipe.send(cache)


@pytest.mark.parametrize(("rows", "row"), [(18_880, (16, 128)), (50, (64 * 1024,)), (9, (3,))])
def test_blocks_from_one_cache_into_another(peer, rows, row):
    cache = torch.randn(2 * rows, *row, device="cuda").bfloat16()
    take, put = (torch.randperm(2 * rows)[:rows] for _ in range(2))
    pipe, _ = peer(receive_blocks, cache.shape, put.tolist())
    pipe.send(tp.blocks(cache, take.cuda()))
    expected = torch.zeros_like(cache)
    expected[put] = cache[take]
    assert torch.equal(pipe.recv(), expected)


def lend_from_gpu(pipe):
    batch = tp.empty((4, MiB), torch.float32, device="cuda").fill_(1)
    pipe.send(pipe.send(batch, copy=False).tensors)
    pipe.recv()
    batch.fill_(2)
    torch.cuda.synchronize()
    pipe.send(None)
    signal.pause()


def test_lent_memory_is_shared_and_outlives_its_lender(peer):
    pipe, process = peer(lend_from_gpu)
    view = pipe.recv()
    assert (pipe.recv(), view.is_cuda, view.max()) == (1, True, 1)
    pipe.send(None)
    pipe.recv()
    process.kill()
    process.join()
    assert view.min() == 2


def test_cupy(peer, pair, echo):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    base = cupy.arange(24, dtype="float16").reshape(4, 6)
    nest = [base, base.T, base[::-1, ::2], cupy.array(1j), cupy.empty(0), cupy.ones(4 * MiB)]
    pipe, _ = peer(send_back)
    with cupy.cuda.Stream():
        pipe.send(nest)
        got = pipe.recv()
    assert all(type(array) is cupy.ndarray for array in got)
    assert_same([array.get() for array in got], [array.get() for array in nest])
    assert got[0].data.ptr == got[1].data.ptr

    assert_same(echo(base.T, device="cpu"), base.T.get())
    target = cupy.zeros_like(base)
    echo(tp.blocks(base, cupy.array([1, 2])), into=tp.blocks(target, [3, 0]))
    assert_same(target[[3, 0]].get(), base[[1, 2]].get())
    assert echo(base, into=torch.zeros(4, 6, dtype=torch.half, device="cuda")).max() == 23

    shared = tp.empty(5, "int32", device="cuda")
    pair[0].send(shared, copy=False)
    view = pair[1].recv()
    shared[:] = 7
    assert view.tolist() == [7] * 5


def send_back_jax(pipe):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    send_back(pipe)


def test_jax(peer, echo):
    jnp = pytest.importorskip("jax.numpy", reason="JAX is not installed")
    dtypes = ("bool", "int4", "int32", "bfloat16", "float8_e4m3fn", "complex64")
    nest = [(jnp.arange(12).reshape(3, 4) % 3).astype(dtype) for dtype in dtypes]
    nest += [jnp.float32(2), jnp.float32(3), jnp.zeros((0, 2)), jnp.arange(4 * MiB) * 2]
    pipe, _ = peer(send_back_jax)
    pipe.send(nest)
    got = pipe.recv()
    assert_same(got, nest)
    assert {array.device.platform for array in got} == {"gpu"}
    assert bytes_sent(pipe) > pipe.info().routes["inline"].bytes_sent + MiB
    assert not jnp.zeros((), "float32") + jnp.zeros((3, 4), "int32").any()
    assert echo(nest[2], device="cpu").device.platform == "cpu"
