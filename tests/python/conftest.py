import multiprocessing
import signal

import pytest
from hypothesis import HealthCheck, settings
from support import run_peer

import tensorpipe as tp

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def connect_pair():
    """Makes both ends of a pipe in this process. The options are each end's."""
    made = []

    def connect(sender=None, receiver=None):
        with tp.listen(**receiver or {}) as listener:
            made.extend([tp.connect(listener.url, **sender or {}), listener.accept(10)])
        return made[-2:]

    yield connect
    for pipe in made:
        pipe.close()


@pytest.fixture
def pair(connect_pair):
    return connect_pair()


@pytest.fixture
def echo(pair):
    """What the other end gets for an object."""

    def echo(obj, **how):
        sent = pair[0].isend(obj)
        received = pair[1].recv(30, **how)
        sent.result(30)
        return received

    return echo


@pytest.fixture
def limits():
    before = tp.memory_usage()
    yield tp.configure
    tp.configure(pool_bytes=before.pool_limit, spill_bytes=before.spill_limit)


@pytest.fixture
def peer():
    """Runs function(pipe, *args) in another process. Gives our end of the pipe, and the process."""
    # Forking from a server that has the imports is far quicker than spawning.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy", "torch", "pytest", "hypothesis", "tensorpipe"])
    started = []

    def start(function, *args):
        with tp.listen() as listener:
            process = context.Process(target=run_peer, args=(function, listener.url, args))
            process.start()
            started.append((listener.accept(100), process))
        return started[-1]

    yield start
    for pipe, process in started:
        pipe.close()
        process.kill()
        process.join()
