"""Connects every rank to every other, through a torch.distributed store."""

import contextlib
import ipaddress
import os
import socket
import time
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import torch.distributed as dist

from .. import _core
from .._listener import listen
from .._pipe import Pipe, connect

_LOOPBACK = "127.0.0.1"


def connect_all(
    group: Any = None, *, timeout: float = 300, allow_pickle: bool = False
) -> dict[int, Pipe]:
    """A pipe to each other rank, by its rank in the group. Every rank must call this.

    It uses the process group's store or, if there is none, the one that torchrun's environment
    names. The keys travel through that store. TP_SOCKET_IFNAME chooses the network interface; the
    default is the one that reaches the store.
    """
    if dist.is_initialized():
        group = dist.group.WORLD if group is None else group
        rank, size = dist.get_rank(group), dist.get_world_size(group)
        if rank < 0:
            raise ValueError("this process is not in the group")
        store = dist.distributed_c10d._get_process_group_store(group)
    else:
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))
    return connect_ranks(store, rank, size, timeout, allow_pickle)


def connect_ranks(
    store: Any, rank: int, size: int, timeout: float, allow_pickle: bool = False
) -> dict[int, Pipe]:
    deadline = time.monotonic() + timeout
    # A store outlives both earlier calls and restarts of the job.
    attempt = f"tensorpipe/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    prefix = f"{attempt}/{store.add(f'{attempt}/calls/{rank}', 1)}"

    def left() -> float:
        return max(deadline - time.monotonic(), 0.001)

    def exchange(topic: str, value: str) -> list[str]:
        keys = [f"{prefix}/{topic}/{each}" for each in range(size)]
        store.set(keys[rank], value)
        try:
            store.wait(keys, timedelta(seconds=left()))
        except RuntimeError as error:
            if time.monotonic() < deadline - 0.1:
                raise
            missing = [each for each in range(size) if not store.check([keys[each]])]
            raise TimeoutError(f"the ranks {missing} did not come to connect") from error
        return [store.get(key).decode() for key in keys]

    store_host = _host_of(store)
    hosts = exchange("host", _own_address(store_host))
    one_host = len(set(hosts)) == 1
    # A rank that reaches the store over loopback is reached wherever its peers reach the store.
    beside_store = [host == _LOOPBACK and not one_host for host in hosts]
    bound = _LOOPBACK if one_host else "0.0.0.0" if beside_store[rank] else hosts[rank]

    pipes: dict[int, Pipe] = {}
    with listen((bound, 0), allow_pickle=allow_pickle) as listener, contextlib.ExitStack() as undo:
        urls = exchange("url", listener.url)
        for peer in range(rank):
            url = urlsplit(urls[peer])
            if beside_store[peer] and store_host is not None:
                url = url._replace(netloc=f"{store_host}:{url.port}")
            pipes[peer] = undo.enter_context(
                connect(url.geturl(), left(), allow_pickle=allow_pickle)
            )
            pipes[peer].send(rank, left())
        for _ in range(rank + 1, size):
            pipe = undo.enter_context(listener.accept(left()))
            pipes[pipe.recv(left())] = pipe
        undo.pop_all()
    return dict(sorted(pipes.items()))


def _host_of(store: Any) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return str(store.host) if isinstance(store, dist.TCPStore) else None


def _own_address(store_host: str | None) -> str:
    interface = os.environ.get("TP_SOCKET_IFNAME", "").strip()
    if interface or store_host is None:
        address = _core.host_address(interface)
    else:
        address = _address_towards(store_host)
    return _LOOPBACK if ipaddress.ip_address(address.strip("[]")).is_loopback else address


def _address_towards(host: str) -> str:
    """Connecting a datagram socket chooses a route, and sends nothing."""
    failure: OSError | None = None
    for family, kind, _, _, remote in sorted(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(remote)
                return str(probe.getsockname()[0])
        except OSError as error:
            failure = error
    raise OSError(f"no route leads to the store at {host}: set TP_SOCKET_IFNAME") from failure
