"""Pipes between the ranks of a torch.distributed job.

Importing this also registers the point-to-point backend ``"tensorpipe"``.
"""

import torch.distributed as dist

from ._backend import NAME, ProcessGroup
from ._mesh import connect_all

__all__ = ["connect_all"]

dist.Backend.register_backend(NAME, ProcessGroup, devices=["cpu", "cuda"])
