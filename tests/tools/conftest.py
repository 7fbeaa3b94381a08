import contextlib
import re
import subprocess

import pytest


@pytest.fixture
def program(run, build_dir):
    return lambda name, *words, **options: run(
        build_dir / "bin" / name, *words, timeout=120, **options
    )


@pytest.fixture
def start_listener(build_dir):
    """Starts a program that prints a URL. Returns the process and the URL."""
    with contextlib.ExitStack() as stack:

        def start(name, *words):
            process = stack.enter_context(
                subprocess.Popen(
                    [build_dir / "bin" / name, *words],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            )
            stack.callback(process.kill)
            return process, re.search(r"\w+://[^'\s]+", process.stdout.readline())[0]

        yield start
