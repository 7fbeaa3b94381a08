"""The ways to install the package. Each builds it anew."""

import os
import sys
from pathlib import Path

import pytest
from support import run

ROOT = Path(__file__).parents[2]
CHECK = """
import importlib.resources, sys, tensorpipe as tp
assert tp.__file__.startswith(sys.prefix)
files = importlib.resources.files(tp)
assert all((files / name).is_file() for name in ("py.typed", "_core.pyi"))
listener = tp.listen()
sender, receiver = tp.connect(listener.url), listener.accept()
sender.send({"data": bytes(5_000_000)})
assert receiver.recv() == {"data": bytes(5_000_000)}
"""


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_installs_and_runs_outside_the_checkout(source, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": tmp_path, "env": env, "timeout": 1800}
    if source == "git":
        package = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{source}", "--outdir=dist", ROOT, **options)
        (package,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "venv", "env", **options)
    run(tmp_path / "env/bin/pip", "install", package, **options)
    run(tmp_path / "env/bin/python", "-c", CHECK, **options)
