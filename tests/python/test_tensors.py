"""NumPy and PyTorch tensors: dtypes, strides and ties."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import MiB, assert_same, bytes_sent, noise, run_python, send_back

import tensorpipe as tp

TORCH_DTYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"),
    )
]
shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


@st.composite
def numpy_views(draw, base):
    view = base[draw(npst.basic_indices(base.shape, allow_newaxis=True))]
    view = np.asarray(view) if view.ndim == 0 else view
    return view.transpose(draw(st.permutations(range(view.ndim))))


@st.composite
def torch_views(draw, base):
    steps = [
        slice(draw(st.integers(0, size)), None, draw(st.integers(1, 2))) for size in base.shape
    ]
    view = base[tuple(steps)] if draw(st.booleans()) else base.detach()
    view = view.permute(draw(st.permutations(range(view.ndim))))
    return view.expand(2, *view.shape) if draw(st.booleans()) else view


@st.composite
def torch_tensors(draw):
    dtype, shape = draw(st.sampled_from(TORCH_DTYPES)), draw(shapes)
    count = int(np.prod(shape))
    data = torch.tensor(noise((count + 1) * dtype.itemsize))
    return (data > 99 if dtype == torch.bool else data.view(dtype))[:count].reshape(shape)


numpy_dtypes = st.one_of(
    npst.scalar_dtypes(),
    npst.byte_string_dtypes(),
    npst.unicode_string_dtypes(),
    npst.nested_dtypes(max_leaves=4),
)


@given(npst.arrays(numpy_dtypes, shapes).flatmap(lambda base: st.lists(numpy_views(base))))
def test_numpy_dtypes_strides_and_overlaps(echo, views):
    assert_same(echo(views), views)


@given(torch_tensors().flatmap(lambda base: st.lists(torch_views(base))))
def test_torch_dtypes_strides_and_overlaps(echo, views):
    assert_same(echo(views), views)


@given(torch_tensors().flatmap(lambda base: st.lists(torch_views(base), max_size=4)), st.data())
def test_into_any_strides(pair, views, data):
    def target_for(view):
        order = data.draw(st.permutations(range(view.ndim)))
        return torch.empty_permuted(view.shape, order, dtype=view.dtype)

    targets = [target_for(view) for view in views]
    pair[0].send(views)
    got = pair[1].recv(into=targets)
    assert all(each is target for each, target in zip(got, targets, strict=True))
    assert_same(targets, views)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_numpy_extension_dtypes(echo, dtype):
    array = np.arange(6).astype(dtype).reshape(2, 3)
    assert_same(echo([array, array[0, 1], array[:, ::2]]), [array, array[0, 1], array[:, ::2]])


def test_read_only_memory_mapped_and_padded_arrays(echo, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5, dtype=">f4"))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    padded = np.ones(3, np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True))
    assert_same(echo([mapped, padded]), [np.asarray(mapped), padded])


def test_dense_strides_are_kept(echo):
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert echo(images).stride() == images.stride()
    assert echo(np.ones((3, 4), order="F")).flags.f_contiguous


def test_lazily_conjugated_and_negated_views_arrive_as_their_values(echo):
    tensor = torch.randn(4, dtype=torch.complex64)
    nest = [tensor, tensor.conj(), tensor.conj().imag]
    assert_same(echo(nest), nest)


def test_parameters_and_requires_grad(echo):
    weight = torch.nn.Parameter(torch.randn(3))
    frozen = torch.nn.Parameter(torch.randn(3), requires_grad=False)
    nest = [weight, frozen, weight * 2, weight.detach()]
    got = echo(nest)
    assert_same(got, nest)
    assert [tensor.requires_grad for tensor in got] == [True, False, True, False]
    got[2].sum().backward()
    assert got[2].grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray])
def test_tied_tensors_travel_once_and_stay_tied(pair, echo, convert):
    weight = convert(np.zeros((100, 50), np.float32))
    got = echo([weight[3:5, ::2], weight, weight, weight[...], weight.T, weight[7, 7, ...]])
    assert bytes_sent(pair[0]) == weight.nbytes
    assert got[1] is got[2]
    got[1][...] = 1
    assert all((tensor == 1).all() for tensor in got)


def test_tied_strided_tensors_travel_once(pair, echo):
    base = torch.zeros(10, 10)
    first, second = echo([base[:, ::2], base[:, ::2]])
    assert bytes_sent(pair[0]) == base.nbytes // 2
    assert first.data_ptr() == second.data_ptr()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), "to_dense"),
        (lambda: torch.empty(2, device="meta"), "meta tensor"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "dequantize"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "unbind"),
        (lambda: torch.ones(2).as_subclass(type("Own", (torch.Tensor,), {})), "as_subclass"),
    ],
)
def test_a_tensor_without_plain_bytes_is_refused_with_advice(pair, make, advice):
    with pytest.raises(TypeError, match=rf"message\['t'\].*{advice}"):
        pair[0].send({"t": make()})


def test_a_tensor_whose_storage_was_freed_is_refused(pair):
    tensor = torch.ones(8)
    for view in (tensor[4:], tensor):
        tensor.untyped_storage().resize_(0)
        with pytest.raises(TypeError, match="freed"):
            pair[0].send(view)


def test_between_processes_at_many_sizes(peer):
    pipe, _ = peer(send_back)
    for size in (1, 4097, MiB - 1, 2 * MiB + 1, 40 * MiB + 3):
        nest = {"numpy": noise(size + 1)[1:], "torch": torch.from_numpy(noise(size, 1))}
        pipe.send(nest)
        assert_same(pipe.recv(), nest)


def test_a_hundred_thousand_tensors(echo):
    got = echo([np.array([i]) for i in range(100_000)])
    assert np.concatenate(got).tolist() == list(range(100_000))


@pytest.mark.long
def test_more_than_four_gibibytes(peer):
    pipe, _ = peer(send_back)
    array = np.resize(noise(MiB + 1), (4 << 30) + 1)
    pipe.send(array)
    assert np.array_equal(pipe.recv(), array)


def test_the_pool_reuses_buffers_and_is_bounded(echo, limits):
    tp.trim()
    limits(pool_bytes="20 MiB")
    array = noise(8 * MiB)
    kept = echo(array)
    address = echo(array + 1).ctypes.data
    assert echo(array + 2).ctypes.data == address != kept.ctypes.data
    assert_same(kept, array)
    many = [echo(array) for _ in range(5)]
    many.clear()
    assert tp.memory_usage().pool == 16 * MiB
    tp.trim()
    assert tp.memory_usage().pool == 0


def test_no_framework_is_imported_until_a_message_needs_it():
    with tp.listen() as listener:
        child = """
            import sys, tensorpipe as tp
            def loaded():
                return [name for name in ("numpy", "torch", "jax") if name in sys.modules]
            with tp.connect(sys.argv[1]) as pipe:
                pipe.send({"a": [1, 2.0, b"3"]})
                pipe.recv()
                pipe.peek()
                before = loaded()
                pipe.recv()
                print(before, loaded())
            """
        with ThreadPoolExecutor() as threads:
            done = threads.submit(run_python, child, listener.url)
            with listener.accept(60) as pipe:
                pipe.send(pipe.recv())
                pipe.send(np.ones(1))
                assert done.result().stdout == "[] ['numpy']\n"


def test_torch_without_the_exchange_interface():
    run_python("""
        import torch, tensorpipe as tp
        torch.Tensor.__dlpack_c_exchange_api__ = None
        listener = tp.listen()
        sender, receiver = tp.connect(listener.url), listener.accept()
        nest = [torch.randn(3, 4).bfloat16().T, torch.tensor(True), torch.empty(0, 2)]
        sender.send(nest)
        torch.testing.assert_close(receiver.recv(), nest, rtol=0, atol=0)
        """)
