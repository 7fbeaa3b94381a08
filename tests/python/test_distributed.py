"""Jobs under torchrun, and the examples."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run

JOB = Path(__file__).with_name("distributed_job.py")
EXAMPLES = Path(__file__).parents[2] / "examples" / "python"
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
ON_LOOPBACK = ("--standalone", "--local-addr=127.0.0.1")


def test_three_ranks_on_one_host():
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = run(*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=3", JOB, "shm", env=env)
    assert done.stdout.count("passed") == 3


@pytest.fixture
def two_hosts():
    """Two network namespaces, at 10.9.0.1 and 10.9.0.2 on the ends of one link."""
    names = [f"tp-python-{os.getpid()}-{i}" for i in range(2)]
    if subprocess.run(["ip", "netns", "add", names[0]], check=False).returncode != 0:
        pytest.skip("making a network namespace needs root")
    try:
        run("ip", "netns", "add", names[1])
        other_end = ("peer", "name", "link0", "netns", names[1])
        run("ip", "-n", names[0], "link", "add", "link0", "type", "veth", *other_end)
        for number, name in enumerate(names, 1):
            run("ip", "-n", name, "address", "add", f"10.9.0.{number}/24", "dev", "link0")
            for link in ("lo", "link0"):
                run("ip", "-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_two_hosts(two_hosts):
    def node(rank):
        # The first knows the store only as its own loopback, as when a host name resolves to that.
        master = "10.9.0.1" if rank else "127.0.0.1"
        options = ("--nnodes=2", f"--node-rank={rank}", f"--master-addr={master}")
        env = {**os.environ, "GLOO_SOCKET_IFNAME": "link0"}
        return run("ip", "netns", "exec", two_hosts[rank], *TORCHRUN, *options, JOB, "uv", env=env)

    with ThreadPoolExecutor() as threads:
        assert all("passed" in done.stdout for done in threads.map(node, range(2)))


def test_pipeline_training_example():
    done = run(*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", EXAMPLES / "pipeline_training.py")
    assert "as in one process" in done.stdout


def test_lending_loader_example():
    assert "Borrowed 16 batches" in run(sys.executable, EXAMPLES / "lending_loader.py").stdout


def test_asyncio_server_example():
    assert "Served 300 requests" in run(sys.executable, EXAMPLES / "asyncio_server.py").stdout


@pytest.mark.long
@pytest.mark.timeout(900)
def test_update_weights_example():
    done = run(sys.executable, EXAMPLES / "update_weights.py", timeout=900)
    assert done.stdout.count("the logits are equal") == 2
