"""Send nests of tensors between processes, each tensor by the fastest path.

>>> listener = tensorpipe.listen()  # The other process: tensorpipe.connect(listener.url)
>>> with listener.accept() as pipe:
...     pipe.send({"step": 7, "weights": model.state_dict()})
"""

from ._core import Blocks, Lease, __version__
from ._errors import AuthenticationError, ClosedError, MismatchError, PeerClosedError, ProtocolError
from ._frameworks import TensorInfo
from ._futures import Future
from ._listener import Listener, listen
from ._memory import MemoryUsage, blocks, configure, empty, memory_usage, trim
from ._nest import register
from ._pipe import Pipe, PipeInfo, RouteInfo, connect
from ._tracing import trace
from ._waiting import wait

__all__ = [
    "AuthenticationError",
    "Blocks",
    "ClosedError",
    "Future",
    "Lease",
    "Listener",
    "MemoryUsage",
    "MismatchError",
    "PeerClosedError",
    "Pipe",
    "PipeInfo",
    "ProtocolError",
    "RouteInfo",
    "TensorInfo",
    "__version__",
    "blocks",
    "configure",
    "connect",
    "empty",
    "listen",
    "memory_usage",
    "register",
    "trace",
    "trim",
    "wait",
]
