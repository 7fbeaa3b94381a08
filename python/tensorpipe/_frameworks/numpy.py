"""NumPy. Its dtypes also serve CuPy and JAX."""

import importlib
import json
import re
from typing import Any

import numpy as np

from .._core import Blocks, Memory
from .base import DLPACK_CODES, READ_ONLY, Export, MutableAdapter, Place, Shape

_PLAIN_NAME = re.compile(
    r"bool|(u?int|float|complex)(8|16|32|64|128|256)|[<>|][biufcSUVmM][\w\[\]]*"
)


def _is_extension(dtype: Any) -> bool:
    return bool(dtype.type.__module__.startswith("ml_dtypes"))


def _describe(dtype: Any) -> Any:
    """A dtype as a name or, if it has fields, as what JSON can hold."""
    if dtype.subdtype is not None:
        return [_describe(dtype.base), dtype.shape]
    if dtype.names is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        return {
            "names": dtype.names,
            "formats": [_describe(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [str(field[2]) if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
        }
    if dtype.hasobject or not (_is_extension(dtype) or dtype.kind in "biufcSUVmM"):
        raise TypeError(f"an array of {dtype} has no plain bytes: call .tolist() or .astype()")
    if _is_extension(dtype):
        return dtype.name if dtype.isnative else f"swapped_{dtype.name}"
    return dtype.name if dtype.isnative and dtype.kind in "biufc" else dtype.str


def _build(description: Any) -> Any:
    if isinstance(description, list):
        return np.dtype((_build(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        layout = {key: description[key] for key in ("names", "offsets", "titles", "itemsize")}
        return np.dtype({**layout, "formats": [_build(each) for each in description["formats"]]})
    if _PLAIN_NAME.fullmatch(description) and description not in ("complex32", "float8"):
        return np.dtype(description)
    name = description.removeprefix("swapped_")
    scalar = getattr(importlib.import_module("ml_dtypes"), name, None)
    if not (isinstance(scalar, type) and issubclass(scalar, np.generic)):
        raise TypeError(f"NumPy has no dtype {description!r}")
    return np.dtype(scalar) if name == description else np.dtype(scalar).newbyteorder()


def indices_of(rows: Blocks) -> Any:
    return np.frombuffer(rows, np.int64)


class NumPy(MutableAdapter):
    def name_dtype(self, dtype: Any) -> str:
        description = _describe(np.dtype(dtype))
        return description if isinstance(description, str) else json.dumps(description)

    def parse_dtype(self, name: str) -> tuple[Any, int, int | None]:
        dtype = _build(json.loads(name) if name.startswith("{") else name)
        return dtype, dtype.itemsize, DLPACK_CODES.get(name)

    def export(self, tensor: Any) -> Export:
        if type(tensor) not in (np.ndarray, np.memmap):
            raise TypeError(
                f"{type(tensor).__name__} is more than its bytes: call numpy.asarray() on it"
            )
        traits = 0 if tensor.flags.writeable else READ_ONLY
        address = tensor.ctypes.data
        return Export(tensor, tensor.dtype, address, tensor.shape, tensor.strides, None, traits)

    def wrap(self, memory: Memory, dtype: Any, shape: Shape, strides: Shape) -> Any:
        return np.ndarray(shape, dtype, memory, 0, strides)

    def from_buffer(self, buffer: memoryview) -> Any:
        return np.asarray(buffer)

    def gather(self, tensor: Any, rows: Blocks) -> Any:
        return np.asarray(tensor)[indices_of(rows)]

    def view(self, base: Any, offset: int, dtype: Any, shape: Shape, strides: Shape) -> Any:
        return np.ndarray(shape, dtype, base.ravel("K").view(np.uint8), offset, strides)

    def copy(self, tensor: Any) -> Any:
        return np.array(tensor, order="K")

    def adopt(self, tensor: Any) -> Any:
        if isinstance(tensor, np.ndarray):
            return tensor
        return tensor.numpy(force=True) if hasattr(tensor, "numpy") else tensor.get(order="A")

    def assign(self, target: Any, rows: Blocks | None, source: Any, place: Place) -> None:
        target[... if rows is None else indices_of(rows)] = self.adopt(source)


ADAPTER = NumPy()
