"""CuPy. On the host, NumPy's arrays stand in for its own."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from .._core import Blocks, Memory
from .base import CUDA, ROCM, Export, Place, Shape, refuse_gpu
from .numpy import NumPy, indices_of

_GPU_TYPE = ROCM if cupy.cuda.runtime.is_hip else CUDA


@contextlib.contextmanager
def _working_on(place: Place) -> Iterator[None]:
    assert place is not None
    with cupy.cuda.Device(place[1]):
        if cupy.cuda.get_current_stream().ptr == place[2]:
            yield
        else:
            with cupy.cuda.ExternalStream(place[2]) if place[2] else cupy.cuda.Stream.null:
                yield


def _span(shape: Shape, strides: Shape, itemsize: int) -> int:
    if 0 in shape:
        return 0
    return itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


class CuPy(NumPy):
    def export(self, tensor: Any) -> Export:
        if type(tensor) is not cupy.ndarray:
            raise TypeError(f"{type(tensor).__name__} is more than its bytes: call cupy.asarray()")
        place = self.gpu(tensor.device.id)
        return Export(tensor, tensor.dtype, tensor.data.ptr, tensor.shape, tensor.strides, place)

    def wrap(self, memory: Memory, dtype: Any, shape: Shape, strides: Shape) -> Any:
        assert memory.place is not None
        unowned = cupy.cuda.UnownedMemory(memory.address, memory.size, memory, memory.place[1])
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(unowned, 0), strides)

    def gather(self, tensor: Any, rows: Blocks) -> Any:
        with tensor.device:
            return tensor[cupy.asarray(indices_of(rows))]

    def uses_gpu(self) -> bool:
        return bool(cupy.get_default_memory_pool().total_bytes()) if self._gpus() else False

    @staticmethod
    def _gpus() -> int:
        try:
            return int(cupy.cuda.runtime.getDeviceCount())
        except cupy.cuda.runtime.CUDARuntimeError:
            return 0

    def gpu(self, index: int | None) -> Place:
        if (index or 0) >= self._gpus():
            refuse_gpu("CuPy", index)
        index = cupy.cuda.runtime.getDevice() if index is None else index
        return _GPU_TYPE, index, cupy.cuda.get_current_stream(index).ptr

    def allocate(self, place: Place, dtype: Any, shape: Shape, strides: Shape) -> Any:
        # CuPy's pool gives memory back to the stream that it was taken on.
        with _working_on(place):
            memory = cupy.cuda.alloc(_span(shape, strides, dtype.itemsize))
            return cupy.ndarray(shape, dtype, memory, strides)

    def relocate(self, tensor: Any, place: Place) -> Any:
        on_host = isinstance(tensor, np.ndarray)
        if place is not None and not on_host and tensor.device.id == place[1]:
            return tensor
        size = _span(tensor.shape, tensor.strides, tensor.itemsize)
        if on_host:
            staged, address = tensor, tensor.ctypes.data
        else:
            staged = np.ndarray(tensor.shape, tensor.dtype, np.empty(size, "u1"), 0, tensor.strides)
            address = staged.ctypes.data
            tensor.data.copy_to_host(address, size)
        if place is None:
            return staged
        moved = self.allocate(place, tensor.dtype, tensor.shape, tensor.strides)
        with _working_on(place):
            stream = cupy.cuda.get_current_stream()
            moved.data.copy_from_host_async(address, size, stream)
            stream.synchronize()
        return moved

    def view(self, base: Any, offset: int, dtype: Any, shape: Shape, strides: Shape) -> Any:
        return cupy.ndarray(shape, dtype, base.data + offset, strides)

    def copy(self, tensor: Any) -> Any:
        with tensor.device:
            return tensor.copy(order="K")

    def adopt(self, tensor: Any) -> Any:
        return cupy.asarray(tensor)

    def assign(self, target: Any, rows: Blocks | None, source: Any, place: Place) -> None:
        with _working_on(place):
            target[... if rows is None else cupy.asarray(indices_of(rows))] = self.adopt(source)
            # The source may belong to another stream, and is freed next.
            cupy.cuda.get_current_stream().synchronize()


ADAPTER = CuPy()
