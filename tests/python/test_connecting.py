"""Addresses, keys, and the ways in which a pipe ends."""

import errno
import json
import os
import pickle
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import LARGE, noise, run, run_python

import tensorpipe as tp


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def address_of(listener):
    return listener.url.partition("?")[0]


def test_the_default_listener_is_on_loopback_behind_a_key():
    with tp.listen() as listener:
        assert listener.url.startswith("uv://127.0.0.1:")
        key = listener.url.partition("?key=")[2]
        assert len(key) >= 32
        assert key not in repr(listener)
        for wrong in (None, "wrong"):
            with pytest.raises(tp.AuthenticationError):
                tp.connect(address_of(listener), key=wrong)
        with pytest.raises(TimeoutError):
            listener.accept(0.05)


@pytest.mark.parametrize("key", ["a key & more?%20=é", b"\0\xff"])
def test_a_given_key(key):
    with tp.listen(key=key) as listener:
        for pipe in (tp.connect(listener.url), tp.connect(address_of(listener), key=key)):
            pipe.send(1)
            assert listener.accept().recv() == 1


def test_only_the_caller_can_waive_the_key():
    with pytest.raises(ValueError, match="key=False"):
        tp.listen(key="")
    with tp.listen(key=False) as listener:
        assert "key" not in listener.url
        tp.connect(listener.url).send(1)
        assert listener.accept().recv() == 1


@pytest.mark.parametrize("form", ["{}", ":{}", " localhost:{} ", "TCP://127.0.0.1:{}"])
def test_addresses_as_people_write_them(form):
    port = free_port()
    with tp.listen(form.format(port), key="k") as listener:
        tp.connect(("127.0.0.1", port), key="k").send(1)
        assert listener.accept().recv() == 1


def test_bad_addresses():
    with tp.listen() as listener, pytest.raises(OSError, match="in use"):
        tp.listen(address_of(listener))
    for function in (tp.listen, tp.connect):
        with pytest.raises((ValueError, OSError), match="port"):
            function("127.0.0.1:99999")
        with pytest.raises(TypeError, match="address"):
            function(None)


@pytest.mark.parametrize("scheme", ["uv", "shm"])
def test_connect_waits_for_the_listener(scheme):
    address = free_port() if scheme == "uv" else f"shm://late-{os.getpid()}"
    with pytest.raises(TimeoutError, match="nothing listened"):
        tp.connect(address, 0.05, key="k")
    with ThreadPoolExecutor() as threads:
        connecting = threads.submit(tp.connect, address, key="k")
        time.sleep(0.1)
        with tp.listen(address, key="k") as listener:
            connecting.result().send(1)
            assert listener.accept().recv() == 1


def test_a_closed_listener_frees_its_port_and_ends_accept():
    with ThreadPoolExecutor() as threads:
        listener = tp.listen()
        accepting = threads.submit(listener.accept)
        listener.close()
        assert isinstance(accepting.exception(), tp.ClosedError)
    for _ in range(50):
        tp.listen(address_of(listener)).close()


def test_an_orderly_close(pair):
    sender, receiver = pair
    for number in range(3):
        sender.send(number)
    sender.close()
    assert list(receiver) == [0, 1, 2]
    for _ in range(2):
        with pytest.raises(EOFError) as caught:
            receiver.recv()
        assert not isinstance(caught.value, ConnectionError)
    with pytest.raises(tp.PeerClosedError):
        receiver.send(noise(LARGE))
    for call in (sender.recv, sender.peek, lambda: sender.send(1)):
        with pytest.raises(tp.ClosedError):
            call()


def test_close_ends_a_wait_on_another_thread(pair):
    with ThreadPoolExecutor() as threads:
        receiving = threads.submit(pair[0].recv)
        future = pair[0].irecv()
        time.sleep(0.05)
        pair[0].close()
        assert isinstance(receiving.exception(10), tp.ClosedError)
        assert isinstance(future.exception(10), tp.ClosedError)


def send_and_die(pipe):
    pipe.send("last words")
    os.kill(os.getpid(), 9)


def test_a_death_comes_after_the_messages_even_when_a_send_met_it_first(peer):
    pipe, process = peer(send_and_die)
    process.join()
    with pytest.raises(ConnectionError):
        pipe.send(noise(LARGE))
    assert pipe.recv() == "last words"
    with pytest.raises(ConnectionError) as caught:
        list(pipe)
    assert not isinstance(caught.value, EOFError)


def test_exit_never_hangs_and_is_an_orderly_close():
    with tp.listen() as listener:
        done = run_python(
            """
            import sys, threading, time, tensorpipe as tp
            pipe, stuck = tp.connect(sys.argv[1]), tp.connect(sys.argv[1])
            pipe.send("bye")
            pipe.irecv()
            stuck.isend(bytes(50_000_000))
            for wait in (pipe.recv, tp.listen().accept, lambda: stuck.send(bytes(50_000_000))):
                threading.Thread(target=wait, daemon=True).start()
            time.sleep(0.1)
            """,
            listener.url,
        )
        assert done.stderr == ""
        assert list(listener.accept()) == ["bye"]


def test_fork():
    run_python("""
        import os, sys, tensorpipe as tp
        listener = tp.listen()
        ours, theirs = tp.connect(listener.url), listener.accept()
        future = theirs.irecv()
        if os.fork() == 0:
            for call in ours.recv, ours.info, listener.accept, future.result, lambda: ours.send(1):
                try:
                    call()
                    sys.exit("an inherited object worked")
                except RuntimeError as error:
                    assert "fork" in str(error)
            ours.close()
            del ours, theirs
            with tp.connect(listener.url) as pipe:
                pipe.send(pipe.irecv().result() + 1)
            sys.exit()
        with listener.accept(30) as pipe:
            pipe.send(1)
            assert pipe.recv() == 2
        assert os.wait()[1] == 0
        ours.send("still works")
        assert future.result() == "still works"
        """)


def test_a_pipe_cannot_be_pickled(pair):
    with pytest.raises(TypeError, match="url"):
        pickle.dumps(pair[0])


def test_info(pair, echo):
    echo(np.zeros(100, np.uint8))
    sent, received = (pipe.info() for pipe in pair)
    assert (sent.messages_sent, sent.messages_received, received.messages_received) == (1, 0, 1)
    assert (sent.transport, sent.routes["inline"].bytes_sent) == ("shm", 100)
    assert "shm" in str(sent)


def test_trace(echo, tmp_path):
    with tp.trace(tmp_path / "trace-%p.json") as path:
        echo(np.zeros(1234, np.uint8))
    echo(np.zeros(4321, np.uint8))
    assert path.endswith(f"trace-{os.getpid()}.json")
    with open(path) as file:
        sizes = [event.get("args", {}).get("bytes") for event in json.load(file)]
    assert (sizes.count(1234), sizes.count(4321)) == (2, 0)


def test_the_module_exports_only_its_init_function():
    symbols = run("nm", "-D", "--defined-only", tp._core.__file__).stdout.splitlines()
    assert [line.split()[-1] for line in symbols] == ["PyInit__core"]


@pytest.mark.parametrize("imports", ["tensorpipe as tp, torch", "torch, tensorpipe as tp"])
def test_beside_pytorchs_own_tensorpipe(imports):
    source = f"""
        import {imports}
        from torch.distributed import rpc
        listener = tp.listen()
        sender, receiver = tp.connect(listener.url), listener.accept()
        rpc.init_rpc("self", rank=0, world_size=1)
        sender.send(rpc.rpc_sync("self", torch.add, (torch.ones(2), 1)))
        rpc.shutdown()
        assert receiver.recv().tolist() == [2, 2]
        """
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "TP_SOCKET_IFNAME": "lo"}
    run_python(source, env={**os.environ, **place, "GLOO_SOCKET_IFNAME": "lo"})


def test_a_port_in_use_has_its_errno():
    with tp.listen() as listener, pytest.raises(OSError, match="in use") as caught:
        tp.listen(listener.url)
    assert caught.value.errno == errno.EADDRINUSE


def test_a_forked_worker_that_returns_has_closed_its_pipe():
    run_python("""
        import multiprocessing
        import tensorpipe as tp

        def work(url):
            global pipe
            pipe = tp.connect(url)
            pipe.send(1)

        listener = tp.listen()
        multiprocessing.get_context("fork").Process(target=work, args=(listener.url,)).start()
        assert list(listener.accept(30)) == [1]
    """)
