"""JAX. It shows no stream, so a send first waits until the array has been computed."""

import contextlib
from typing import Any

import jax
import numpy as np

from .._core import Blocks, Memory, inspect_capsule
from .base import CUDA, ON_GPU, Adapter, Export, Place, Shape, refuse_gpu, row_major
from .numpy import ADAPTER as NUMPY
from .numpy import indices_of


def _keeping(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """JAX narrows 64-bit types unless it is told not to."""
    if jax.dtypes.canonicalize_dtype(dtype) == dtype:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = jax.enable_x64(True)
    return context


def _gpus() -> list[Any]:
    try:
        return list(jax.local_devices(backend="gpu"))
    except RuntimeError:
        return []


def _device(place: Place) -> Any:
    if place is None:
        return jax.local_devices(backend="cpu")[0]
    return next(device for device in _gpus() if device.local_hardware_id == place[1])


def _export_from_gpu(array: Any) -> Export | None:
    """None unless its elements are whole bytes in row-major order."""
    if jax.dtypes.issubdtype(array.dtype, np.integer) and array.dtype.kind not in "iu":
        return None
    if array.dtype.name.startswith(("float4", "float6")) or array.size == 0:
        return None
    # The capsule keeps the memory even if the array is donated meanwhile.
    capsule = array.block_until_ready().__dlpack__()
    address, is_row_major, place = inspect_capsule(capsule)
    if not is_row_major:
        return None
    strides = row_major(array.shape, array.dtype.itemsize)
    return Export(capsule, array.dtype, address, array.shape, strides, place)


class JAX(Adapter):
    def name_dtype(self, dtype: Any) -> str:
        return NUMPY.name_dtype(dtype)

    def parse_dtype(self, name: str) -> tuple[Any, int, int | None]:
        return NUMPY.parse_dtype(name)

    def export(self, tensor: Any) -> Export:
        if isinstance(tensor, jax.core.Tracer):
            raise TypeError("a traced array has no value yet: send it outside of jit and grad")
        if jax.dtypes.issubdtype(tensor.dtype, jax.dtypes.extended):
            raise TypeError("a key array is more than its bytes: call jax.random.key_data()")
        if tensor.is_deleted():
            raise TypeError("the array has been deleted or donated: send it before that")
        if not tensor.is_fully_replicated:
            raise TypeError("a sharded array is spread over devices: call jax.device_get()")
        local = tensor if len(tensor.devices()) == 1 else tensor.addressable_data(0)
        on_gpu = local.device.platform == "gpu"
        if on_gpu and (export := _export_from_gpu(local)):
            return export
        return NUMPY.export(np.asarray(local, order="C"))._replace(traits=ON_GPU * on_gpu)

    def wrap(self, memory: Memory, dtype: Any, shape: Shape, strides: Shape) -> Any:
        array = NUMPY.wrap(memory, dtype, shape, strides)
        with _keeping(dtype):
            if jax.default_backend() == "cpu":
                return jax.device_put(array)
            return jax.device_put(array, _device(None))

    def gather(self, tensor: Any, rows: Blocks) -> Any:
        with _keeping(tensor.dtype):
            return tensor[indices_of(rows).copy()]

    def gpu(self, index: int | None) -> Place:
        gpus = _gpus()
        if (index or 0) >= len(gpus):
            refuse_gpu("JAX", index)
        default = jax.config.jax_default_device
        device = default if index is None and default in gpus else gpus[index or 0]
        return CUDA, device.local_hardware_id, 0

    def allocate(self, place: Place, dtype: Any, shape: Shape, strides: Shape) -> Any:
        # Nothing else has seen this array, so it can be written behind JAX's back.
        with _keeping(dtype), jax.default_device(_device(place)):
            return jax.numpy.zeros(shape, dtype)

    def relocate(self, tensor: Any, place: Place) -> Any:
        device = _device(place)
        with _keeping(tensor.dtype):
            return tensor if tensor.device == device else jax.device_put(tensor, device)


ADAPTER = JAX()
