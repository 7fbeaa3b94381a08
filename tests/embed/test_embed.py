"""A framework outside the tree, built against the installed library."""

import pytest


def test_find_package(run, build_framework, prefix):
    with_cuda = any(prefix.rglob("tensorpipe_cuda.h"))
    binary = build_framework(f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWITH_CUDA={with_cuda}")
    assert run(binary / "job").stdout == "job done over shm\n"


def test_beside_libtorch(check_beside_libtorch, prefix):
    check_beside_libtorch(prefix)


def test_only_public_headers_are_installed(prefix):
    folders = {path.name for path in (prefix / "include/tensorpipe").iterdir()}
    assert {"common", "core", "tensorpipe.h", "config.h"} <= folders
    assert not folders & {"os", "loop", "wire", "gpu"}


@pytest.mark.parametrize("name", ["sendrecv_perf", "tensorpipe-info"])
def test_programs_are_installed(run, prefix, name):
    assert run(prefix / "bin" / name, "--version").stdout.startswith("0.")
