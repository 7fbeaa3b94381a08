"""Shareable tensors, scattered rows, and the memory that the package keeps."""

import operator
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

from . import _core, _frameworks

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def empty(
    shape: SupportsIndex | Iterable[SupportsIndex], dtype: object = None, *, device: object = None
) -> Any:
    """An uninitialised tensor in memory that a process on the same host can map.

    Sending it is faster than sending any other, and ``send(copy=False)`` lends it. A PyTorch dtype
    gives a PyTorch tensor; any other gives a NumPy array, or on a GPU a CuPy array. The default is
    PyTorch's if that has been imported, and otherwise NumPy's.
    """
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    on_gpu, index = _frameworks.parse_device("cpu" if device is None else device)
    torch = sys.modules.get("torch")
    if torch is not None and (dtype is None or isinstance(dtype, torch.dtype)):
        kind = _frameworks.NAMES.index("torch")
        dtype = dtype or torch.get_default_dtype()
    else:
        kind = _frameworks.NAMES.index("cupy" if on_gpu else "numpy")
    adapter = _frameworks.load(kind)
    return _core.empty(kind, dtype, sizes, adapter.gpu(index) if on_gpu else None)


def blocks(tensor: object, indices: object) -> _core.Blocks:
    """The rows ``tensor[indices]``, such as blocks of a KV cache, to send or to receive into.

    They travel as one tensor with a row for each index, so either side may use a plain tensor.
    """
    return _core.Blocks(tensor, indices)


class MemoryUsage(NamedTuple):
    """The bytes that the package holds in this process, and their limits."""

    pool: int
    pool_limit: int
    spill: int
    spill_limit: int
    shareable: int
    shareable_spare: int


def memory_usage() -> MemoryUsage:
    """What the receive pool, the spill and :func:`empty` hold now."""
    return MemoryUsage(*_core.memory_usage())


def configure(*, pool_bytes: int | str | None = None, spill_bytes: int | str | None = None) -> None:
    """Set this process's limits, each a number of bytes or a size such as "512MiB".

    ``pool_bytes`` bounds the receive buffers that are kept for reuse. ``spill_bytes`` bounds the
    messages that a blocked send or an unmatched tag takes in before they are asked for.
    """
    pool, spill = (None if size is None else _to_bytes(size) for size in (pool_bytes, spill_bytes))
    if pool is not None:
        _core.set_pool_limit(pool)
    if spill is not None:
        _core.set_spill_limit(spill)


def trim() -> None:
    """Give the memory that is kept for reuse back to the system."""
    _core.trim()


def _to_bytes(size: int | str) -> int:
    found = _SIZE.fullmatch(str(size))
    if found is None:
        raise ValueError(f"{size!r} is not a size, such as 1000000 or '64MiB'")
    number, unit = found.groups()
    return int(float(number) * (1 << 10 * ("kmgt".index(unit.lower()) + 1 if unit else 0)))
