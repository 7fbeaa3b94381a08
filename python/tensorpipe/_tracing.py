"""Tracing."""

import contextlib
import os
from collections.abc import Iterator

from . import _core


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[str]:
    """Write this process's sends and receives to a file that Perfetto opens, within a ``with``.

    "%p" in the path stands for the process's id. The block gets the path with that filled in.
    """
    recording = _core.Recording()
    written = recording.start(os.fsencode(path))
    try:
        yield os.fsdecode(written)
    finally:
        recording.stop()
