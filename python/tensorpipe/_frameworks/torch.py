"""PyTorch."""

import contextlib
from typing import Any

import torch

from .._core import Blocks, Memory
from .base import (
    CUDA,
    DLPACK_CODES,
    PARAMETER,
    REQUIRES_GRAD,
    ROCM,
    Export,
    MutableAdapter,
    Place,
    Shape,
    refuse_gpu,
)

_GPU_TYPE = ROCM if torch.version.hip else CUDA
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_QUANTIZED = ("qint", "quint")


def _obstacle(tensor: Any) -> str | None:
    """Why a tensor has no plain bytes, and what to call instead."""
    name = type(tensor).__name__
    if any(cls.__name__ == "DTensor" for cls in type(tensor).__mro__):
        return "a DTensor is spread over ranks: call .to_local() or .full_tensor()"
    if tensor.is_nested:
        return "a nested tensor is ragged: call .unbind()"
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"{name} is more than its bytes: call .as_subclass(torch.Tensor)"
    if tensor.layout != torch.strided:
        return f"a {tensor.layout} tensor is not dense: call .to_dense(), or send its parts"
    if tensor.is_quantized:
        return "a quantized tensor is more than its bytes: call .dequantize() or .int_repr()"
    if tensor.is_meta:
        return "a meta tensor has no data: send its shape, or call torch.empty_like(device='cpu')"
    if not (tensor.is_cpu or tensor.is_cuda):
        return f"a tensor on {tensor.device} cannot be reached: call .cpu()"
    return None


def _device(place: Place) -> Any:
    return torch.device("cpu") if place is None else torch.device("cuda", place[1])


def _stream(place: tuple[int, int, int]) -> Any:
    _, index, stream = place
    if stream == 0:
        return torch.cuda.default_stream(index)
    return torch.cuda.ExternalStream(stream, index)


def _working_on(place: Place) -> contextlib.AbstractContextManager[Any]:
    if place is None or torch.cuda.current_stream(place[1]).cuda_stream == place[2]:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(_stream(place))
    return context


def _indices(rows: Blocks, device: Any) -> Any:
    if len(rows) == 0:
        return torch.empty(0, dtype=torch.int64, device=device)
    return torch.frombuffer(rows, dtype=torch.int64).to(device)


def _as_integers(tensor: Any) -> Any:
    """The same bytes in a type that every kernel has."""
    if tensor.is_conj() or tensor.is_neg():
        return tensor.detach()
    return tensor.detach().view(_INTEGERS.get(tensor.element_size(), tensor.dtype))


def _widened(*tensors: Any) -> list[Any]:
    """Rows as 8-byte words where they all allow it, which indexing kernels move far faster."""
    words = [_as_integers(tensor) for tensor in tensors]
    if all(each.is_contiguous() and each.ndim > 1 and each.data_ptr() % 8 == 0 for each in words):
        with contextlib.suppress(RuntimeError):
            return [each.flatten(1).view(torch.int64) for each in words]
    return words


def _on_storage(storage: Any, offset: int, dtype: Any, shape: Shape, strides: Shape) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    size = dtype.itemsize
    return tensor.set_(storage, offset // size, shape, [stride // size for stride in strides])


class PyTorch(MutableAdapter):
    def name_dtype(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def parse_dtype(self, name: str) -> tuple[Any, int, int | None]:
        dtype = vars(torch).get(name)
        if not isinstance(dtype, torch.dtype) or name.startswith(_QUANTIZED):
            raise TypeError(f"PyTorch {torch.__version__} has no plain dtype {name!r}")
        return dtype, dtype.itemsize, DLPACK_CODES.get(name)

    def export(self, tensor: Any) -> Export:
        if obstacle := _obstacle(tensor):
            raise TypeError(obstacle)
        traits = REQUIRES_GRAD * tensor.requires_grad
        traits |= PARAMETER * isinstance(tensor, torch.nn.Parameter)
        if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
            tensor = tensor.detach().clone()
        try:
            address = tensor.data_ptr()
        except RuntimeError as error:
            raise TypeError(f"the tensor has no memory of its own: {error}") from error
        if tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0:
            raise TypeError("the tensor's storage has been freed: gather or materialise it first")
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        place = self.gpu(tensor.device.index) if tensor.is_cuda else None
        return Export(tensor, tensor.dtype, address, tuple(tensor.shape), strides, place, traits)

    def wrap(self, memory: Memory, dtype: Any, shape: Shape, strides: Shape) -> Any:
        flat = torch.from_dlpack(memory.capsule(DLPACK_CODES["uint8"], 1, (memory.size,)))
        return _on_storage(flat.untyped_storage(), 0, dtype, shape, strides)

    def gather(self, tensor: Any, rows: Blocks) -> Any:
        tensor = tensor.detach().resolve_conj().resolve_neg()
        gathered = tensor.new_empty((len(rows), *tensor.shape[1:]))
        source, target = _widened(tensor, gathered)
        torch.index_select(source, 0, _indices(rows, tensor.device), out=target)
        return gathered

    def uses_gpu(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def gpu(self, index: int | None) -> Place:
        if (index or 0) >= torch.cuda.device_count():
            refuse_gpu("PyTorch", index)
        index = torch.cuda.current_device() if index is None else index
        return _GPU_TYPE, index, torch.cuda.current_stream(index).cuda_stream

    def allocate(self, place: Place, dtype: Any, shape: Shape, strides: Shape) -> Any:
        steps = [stride // dtype.itemsize for stride in strides]
        return torch.empty_strided(shape, steps, dtype=dtype, device=_device(place))

    def relocate(self, tensor: Any, place: Place) -> Any:
        if tensor.device == _device(place):
            if place is not None:
                tensor.record_stream(_stream(place))
            return tensor
        with _working_on(place):
            moved = tensor.detach().to(_device(place))
        if tensor.is_cuda and place is not None:
            # The copy ran on the source's current stream, and a lent source is about to go back.
            torch.cuda.current_stream(tensor.device).synchronize()
        return moved

    def view(self, base: Any, offset: int, dtype: Any, shape: Shape, strides: Shape) -> Any:
        start = base.storage_offset() * base.element_size()
        if start % dtype.itemsize != 0:
            base, start = self.copy(base), 0
        return _on_storage(base.untyped_storage(), start + offset, dtype, shape, strides)

    def copy(self, tensor: Any) -> Any:
        return _as_integers(tensor).clone().view(tensor.dtype)

    def adopt(self, tensor: Any) -> Any:
        return tensor if isinstance(tensor, torch.Tensor) else torch.from_dlpack(tensor)

    def assign(self, target: Any, rows: Blocks | None, source: Any, place: Place) -> None:
        source = self.relocate(self.adopt(source), place)
        with _working_on(place), torch.inference_mode(target.is_inference()):
            if target.is_conj() or target.is_neg():
                where = ... if rows is None else _indices(rows, target.device)
                target.detach()[where] = source
            elif rows is None:
                _as_integers(target).copy_(_as_integers(source))
            else:
                whole, part = _widened(target, source)
                whole.index_copy_(0, _indices(rows, target.device), part)

    def note_change(self, tensors: list[Any]) -> None:
        """Let autograd know that these were written in place."""
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    def restore(self, tensor: Any, traits: int) -> Any:
        """Make a received tensor the leaf or the Parameter that was sent."""
        requires_grad = bool(traits & REQUIRES_GRAD)
        if traits & PARAMETER:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)


ADAPTER = PyTorch()
