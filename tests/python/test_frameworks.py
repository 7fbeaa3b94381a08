"""JAX and TensorFlow, on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import assert_same, bytes_sent

import tensorpipe as tp

COMMON = ["bool", "uint8", "int16", "int32", "float16", "bfloat16", "float32", "complex64"]
SHAPES = [(), (0, 3), (2, 3), (700, 1000)]


def values(shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5


@pytest.fixture(autouse=True)
def _on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("dtype", [*COMMON, "float8_e4m3fn", "int4"])
def test_jax_dtypes(echo, dtype):
    nest = [jnp.asarray(values(shape).astype(dtype)) for shape in SHAPES]
    assert_same(echo(nest), nest)


def test_jax_keeps_64_bits_whatever_the_receivers_setting(echo):
    with jax.enable_x64(True):
        array = jnp.asarray([1 << 40])
    assert_same(echo(array), array)


def test_jax_ties_blocks_and_into(pair, echo):
    array = jnp.asarray(values((8, 512)), jnp.float32)
    first, second = echo([array, array])
    assert first is second
    assert bytes_sent(pair[0]) == array.nbytes
    assert_same(echo(tp.blocks(array, [5, 2])), array[np.array([5, 2])])
    assert_same(echo(array, into=torch.empty(8, 512)).numpy(), np.asarray(array))
    with pytest.raises(tp.MismatchError, match="immutable"):
        pair[1].recv(into=array)


def test_a_received_jax_array_outlives_later_messages(echo):
    kept = [echo(jnp.full(5000, i)) for i in range(5)]
    assert [int(array.sum()) for array in kept] == [5000 * i for i in range(5)]


def test_jax_refusals(pair):
    with pytest.raises(TypeError, match="key_data"):
        pair[0].send(jax.random.key(0))
    with pytest.raises(TypeError, match="outside of jit"):
        jax.jit(pair[0].send)(1.0)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow", reason="TensorFlow is not installed")


@pytest.mark.long
@pytest.mark.parametrize("dtype", [*COMMON, "int64", "uint64", "float64", "complex128"])
def test_tensorflow_dtypes(tf, echo, dtype):
    nest = [tf.constant(values(shape).astype(dtype)) for shape in SHAPES]
    assert_same(echo(nest), nest)


@pytest.mark.long
def test_tensorflow_variables_slices_and_refusals(tf, pair, echo):
    tensor = tf.constant(values((6, 3)))
    assert_same(echo([tensor[1:], tf.Variable(tensor), tensor]), [tensor[1:], tensor, tensor])
    assert_same(echo(tp.blocks(tensor, [4, 1])) + 1, tf.gather(tensor, [4, 1]) + 1)
    with pytest.raises(TypeError, match="string"):
        pair[0].send(tf.constant("text"))
    with pytest.raises(TypeError, match="to_dense"):
        pair[0].send(tf.sparse.from_dense(tensor))
