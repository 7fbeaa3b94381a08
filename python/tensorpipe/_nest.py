"""Registered classes and pickles: the parts of a nest that need Python."""

import dataclasses
import io
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

# The name and the field names of each registered class. The encoder reads it.
RECORDS: dict[type, tuple[str, tuple[str, ...]]] = {}
_classes: dict[str, type] = {}


def register(cls: _Class, name: str | None = None) -> _Class:
    """Let instances of a dataclass or a named tuple be sent and received. Also a decorator.

    Both sides register it under the same name, which by default is the class's own. Receiving sets
    the fields, and runs neither ``__init__`` nor ``__post_init__``.
    """
    if not isinstance(cls, type) or not _is_record(cls):
        raise TypeError(f"only a dataclass or a named tuple can be registered, not {cls!r}")
    name = cls.__name__ if name is None else name
    taken = _classes.get(name, cls)
    # A notebook may define the same class again.
    if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"{name!r} is registered for {taken!r}: pass another name")
    _classes[name] = cls
    RECORDS[cls] = name, fields_of(cls)
    return cls


def _is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def fields_of(cls: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return tuple(cls._fields) if _is_record(cls) else ()


def build_record(name: str, values: dict[str, object]) -> object:
    cls: Any = _classes.get(name)
    if cls is None:
        raise TypeError(f"no class is registered as {name!r}: call tensorpipe.register on it")
    fields = RECORDS[cls][1]
    if set(fields) != values.keys():
        raise TypeError(
            f"{name} has the fields {list(fields)} here, but {list(values)} at the peer"
        )
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [values[field] for field in fields])
    record = cls.__new__(cls)
    assign = object.__setattr__ if cls.__dataclass_params__.frozen else setattr
    for field in fields:
        assign(record, field, values[field])
    return record


def refusal(obj: object) -> str:
    """Why an object cannot be sent, and what to do."""
    cls = type(obj)
    if _is_record(cls):
        return f"{cls.__name__} is not registered: call tensorpipe.register on it, on both sides"
    if cls.__module__.startswith("tensorflow") and hasattr(obj, "values"):
        return f"a {cls.__name__} is not dense: call tf.sparse.to_dense() or .to_tensor()"
    return (
        f"an object of type {cls.__name__} is not supported: convert it, "
        "or have the receiver connect or accept with allow_pickle=True first"
    )


class Pickler(pickle.Pickler):
    """Pickles a message's objects in turn, all but the tensors that ``claim`` numbers.

    What they share is written once.
    """

    def __init__(self, claim: Callable[[object], int | None]) -> None:
        self._file = io.BytesIO()
        self._claim = claim
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: object) -> Any:
        index = self._claim(value)
        return NotImplemented if index is None else (_tensor, (index,))

    def dump_next(self, obj: object) -> bytes:
        self._file.seek(0)
        self._file.truncate()
        self.dump(obj)
        return self._file.getvalue()


def _tensor(index: int) -> object:
    """Stands in a pickle for the function that an Unpickler supplies."""
    raise pickle.UnpicklingError(f"tensor {index} travels beside this pickle, not in it")


class Unpickler(pickle.Unpickler):
    """Loads what one Pickler wrote, in the same order."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._tensors: list[object] = []
        super().__init__(self._file)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _tensor.__name__):
            return self._tensors.__getitem__
        return super().find_class(module, name)

    def load_next(self, data: bytes, tensors: list[object]) -> object:
        self._tensors += tensors
        self._file.seek(0)
        self._file.truncate(self._file.write(data))
        self._file.seek(0)
        return self.load()
