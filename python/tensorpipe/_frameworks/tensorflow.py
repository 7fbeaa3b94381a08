"""TensorFlow, in eager mode. A tensor on a GPU goes by way of the host."""

from typing import Any

import numpy as np
import tensorflow as tf

from .._core import Blocks, Memory, inspect_capsule
from .base import CUDA, DLPACK_CODES, ON_GPU, Adapter, Export, Place, Shape, refuse_gpu, row_major
from .numpy import ADAPTER as NUMPY
from .numpy import indices_of


def _device(place: Place) -> Any:
    return tf.device("CPU:0" if place is None else f"GPU:{place[1]}")


class TensorFlow(Adapter):
    def name_dtype(self, dtype: Any) -> str:
        return str(dtype.name)

    def parse_dtype(self, name: str) -> tuple[Any, int, int | None]:
        _, itemsize, code = NUMPY.parse_dtype(name)
        return tf.as_dtype(name), itemsize, code

    def export(self, tensor: Any) -> Export:
        if isinstance(tensor, tf.Variable):
            tensor = tensor.read_value()
        if tf.is_symbolic_tensor(tensor):
            raise TypeError("a symbolic tensor has no value yet: send it outside of tf.function")
        dtype = tensor.dtype
        if not (dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool):
            raise TypeError(f"a tensor of {dtype.name} has no plain bytes: call .numpy().tolist()")
        on_gpu = "GPU" in tensor.backing_device
        if on_gpu or dtype.name not in DLPACK_CODES:
            export = NUMPY.export(np.asarray(tensor.numpy(), order="C"))
            return export._replace(dtype=dtype, traits=ON_GPU * on_gpu)
        capsule = tf.experimental.dlpack.to_dlpack(tensor)
        shape = tuple(tensor.shape)
        return Export(
            capsule, dtype, inspect_capsule(capsule)[0], shape, row_major(shape, dtype.size)
        )

    def wrap(self, memory: Memory, dtype: Any, shape: Shape, strides: Shape) -> Any:
        with _device(None):
            if dtype.name not in DLPACK_CODES or memory.size == 0:
                return tf.constant(NUMPY.wrap(memory, dtype.as_numpy_dtype, shape, strides))
            capsule = memory.capsule(DLPACK_CODES[dtype.name], dtype.size, shape)
            return tf.experimental.dlpack.from_dlpack(capsule)

    def gather(self, tensor: Any, rows: Blocks) -> Any:
        return tf.gather(tensor, indices_of(rows).copy())

    def gpu(self, index: int | None) -> Place:
        if (index or 0) >= len(tf.config.list_logical_devices("GPU")):
            refuse_gpu("TensorFlow", index)
        return CUDA, index or 0, 0

    def relocate(self, tensor: Any, place: Place) -> Any:
        with _device(place):
            return tf.identity(tensor)


ADAPTER = TensorFlow()
