"""Finds the adapter of each framework, and imports none until it is needed."""

import functools
import importlib
import re
import sys
from dataclasses import dataclass
from typing import Any

from .base import ON_GPU, REQUIRES_GRAD, Adapter

# In the order of Kind in src/framework.h. Each has a module of its name in this package.
NAMES = ("numpy", "torch", "cupy", "jax", "tensorflow")
_TENSOR_CLASSES = (("ndarray",), ("Tensor",), ("ndarray",), ("Array",), ("Tensor", "Variable"))

_DEVICE = re.compile(r"\s*(cpu|cuda|hip|rocm|gpu)\s*(?::\s*(\d+))?\s*", re.IGNORECASE)


@functools.cache
def load(kind: int) -> Adapter:
    adapter: Adapter = importlib.import_module(f"{__name__}.{NAMES[kind]}").ADAPTER
    return adapter


def kind_of(obj: object) -> int | None:
    """The framework whose tensor this is."""
    for kind, (name, classes) in enumerate(zip(NAMES, _TENSOR_CLASSES, strict=True)):
        module = sys.modules.get(name)
        if module and isinstance(obj, tuple(getattr(module, cls, ()) for cls in classes)):
            return kind
    return None


def using_gpu() -> list[int]:
    """The frameworks that may have a current GPU or stream other than the default."""
    return [
        kind
        for kind, name in enumerate(NAMES)
        if name in ("torch", "cupy") and name in sys.modules and load(kind).uses_gpu()
    ]


def parse_device(device: object) -> tuple[bool, int | None]:
    """Whether it is a GPU, and which. It may be a name, an index or a framework's device."""
    index = getattr(device, "id", device)
    if isinstance(index, int) and not isinstance(index, bool) and index >= 0:
        return getattr(device, "platform", "gpu") != "cpu", index
    found = _DEVICE.fullmatch(str(device))
    if found is None:
        raise ValueError(f"{device!r} is not a device, such as 'cpu', 'cuda' or 'cuda:1'")
    return found[1].lower() != "cpu", None if found[2] is None else int(found[2])


@dataclass(frozen=True)
class TensorInfo:
    """What :meth:`Pipe.peek` shows in place of a tensor."""

    framework: str
    """"numpy", "torch", "cupy", "jax" or "tensorflow"."""
    dtype_name: str
    shape: tuple[int, ...]
    nbytes: int
    on_gpu: bool
    """Whether the sender had it on a GPU."""
    requires_grad: bool

    @property
    def dtype(self) -> Any:
        """The framework's own dtype. Asking for it imports the framework."""
        kind = NAMES.index("numpy" if self.framework == "cupy" else self.framework)
        return load(kind).parse_dtype(self.dtype_name)[0]


def tensor_info(
    kind: int, dtype: str, shape: tuple[int, ...], nbytes: int, traits: int
) -> TensorInfo:
    on_gpu, requires_grad = bool(traits & ON_GPU), bool(traits & REQUIRES_GRAD)
    return TensorInfo(NAMES[kind], dtype, shape, nbytes, on_gpu, requires_grad)
