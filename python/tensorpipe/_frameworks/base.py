"""What the extension module asks of each framework. Strides and offsets are in bytes."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .._errors import MismatchError

if TYPE_CHECKING:
    from .._core import Blocks, Memory

Shape = tuple[int, ...]
# None for the host, or DLPack's device type, the device's index and a stream.
Place = tuple[int, int, int] | None

CUDA, ROCM = 2, 10

# As Trait in src/framework.h.
REQUIRES_GRAD, PARAMETER, ON_GPU, READ_ONLY = 1, 2, 4, 8

# DLPack's type codes, for the types that every framework exchanges.
DLPACK_CODES = {
    **{f"int{bits}": 0 for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": 1 for bits in (8, 16, 32, 64)},
    **{f"float{bits}": 2 for bits in (16, 32, 64)},
    "bfloat16": 4,
    "complex64": 5,
    "complex128": 5,
    "bool": 6,
}


class Export(NamedTuple):
    """Where a tensor's bytes are, for as long as ``owner`` lives."""

    owner: object
    dtype: object
    address: int
    shape: Shape
    strides: Shape
    place: Place = None
    traits: int = 0


def row_major(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(size, 1)
    return tuple(reversed(strides))


def refuse_gpu(framework: str, index: int | None) -> NoReturn:
    which = "a GPU" if index is None else f"GPU {index}"
    raise MismatchError(f"{framework} does not see {which} here: pass device='cpu'")


class Adapter(abc.ABC):
    """One framework. A TypeError from it means that a tensor or a dtype is not supported."""

    @abc.abstractmethod
    def name_dtype(self, dtype: Any) -> str:
        """The name that every framework has for this type."""

    @abc.abstractmethod
    def parse_dtype(self, name: str) -> tuple[Any, int, int | None]:
        """The dtype for a peer's name, its size, and its DLPack code if it has one."""

    @abc.abstractmethod
    def export(self, tensor: Any) -> Export:
        """Describe a tensor, converting it first if its bytes are not its values."""

    @abc.abstractmethod
    def wrap(self, memory: "Memory", dtype: Any, shape: Shape, strides: Shape) -> Any:
        """A tensor on the library's memory."""

    @abc.abstractmethod
    def gather(self, tensor: Any, rows: "Blocks") -> Any:
        """A new tensor of these rows."""

    def uses_gpu(self) -> bool:
        """Whether asking for ``gpu`` now would start nothing."""
        return False

    def gpu(self, index: int | None) -> Place:
        """That GPU, or the current one, with this thread's stream."""
        refuse_gpu(type(self).__name__, index)

    def allocate(self, place: Place, dtype: Any, shape: Shape, strides: Shape) -> Any:
        """A GPU tensor for the library to fill, or None to go by way of the host."""
        return None

    def relocate(self, tensor: Any, place: Place) -> Any:
        """The tensor with the same strides on that device, safe to use on that stream."""
        return tensor


class MutableAdapter(Adapter):
    """A framework whose tensors can be views of one another, and be filled in place."""

    @abc.abstractmethod
    def view(self, base: Any, offset: int, dtype: Any, shape: Shape, strides: Shape) -> Any:
        """A tensor within a dense one."""

    @abc.abstractmethod
    def copy(self, tensor: Any) -> Any:
        """A dense copy, with the same strides if the tensor is dense."""

    @abc.abstractmethod
    def adopt(self, tensor: Any) -> Any:
        """Any mutable framework's tensor as one of this framework."""

    @abc.abstractmethod
    def assign(self, target: Any, rows: "Blocks | None", source: Any, place: Place) -> None:
        """Fill the target, or those rows of it, on that stream."""
