"""What several test files use."""

import dataclasses
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import torch

import tensorpipe as tp

MiB = 1 << 20
# Too large for one frame, so that a send of it waits for the receiver.
LARGE = 16 * MiB


def noise(size, seed=0):
    words = np.random.default_rng(seed).integers(0, 1 << 63, size // 8 + 1)
    return words.view(np.uint8)[:size]


def raw_bytes(tensor):
    if isinstance(tensor, torch.Tensor):
        plain = tensor.detach().cpu().resolve_conj().resolve_neg()
        flat = plain.clone(memory_format=torch.contiguous_format).reshape(-1)
        return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().tobytes()
    array = np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor)
    # The padding between fields is not part of the value.
    return [raw_bytes(array[name]) for name in array.dtype.names or ()] or array.tobytes()


def assert_same(got, sent):
    """Equal in type, order and bits, all the way down."""
    assert type(got) is type(sent)
    if hasattr(sent, "dtype"):
        assert (got.dtype, tuple(got.shape)) == (sent.dtype, tuple(sent.shape))
        assert raw_bytes(got) == raw_bytes(sent)
    elif isinstance(sent, dict):
        assert_same(list(got.items()), list(sent.items()))
    elif isinstance(sent, list | tuple):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(sent):
        for field in dataclasses.fields(sent):
            assert_same(getattr(got, field.name), getattr(sent, field.name))
    elif isinstance(sent, float | complex):
        assert repr(got) == repr(sent)
    else:
        assert got == sent


def bytes_sent(pipe):
    return sum(route.bytes_sent for route in pipe.info().routes.values())


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run(*command, timeout=100, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_python(source, *args, **options):
    return run(sys.executable, "-c", textwrap.dedent(source), *args, **options)


def send_back(pipe):
    for message in pipe:
        pipe.send(message)


def run_peer(function, url, args):
    with tp.connect(url) as pipe:
        function(pipe, *args)
