"""Fixtures for the tests that use the build's programs and installed files, as a user would."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def source_dir():
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    return ROOT / os.environ.get("TP_BUILD_DIR", "build")


@pytest.fixture(scope="session")
def run():
    """Runs a command, and fails the test unless it exits with `status`."""

    def run_command(*words, status=0, env=None, timeout=1200, **options):
        done = subprocess.run(
            list(map(str, words)),
            env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
            **options,
        )
        assert done.returncode == status, f"{done.args}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        return done

    return run_command


@pytest.fixture(scope="session")
def cmake_build(run):
    """Configures and builds a project."""

    def configure_and_build(source, binary, *options):
        run("cmake", "-S", source, "-B", binary, "-G", "Ninja", *options)
        run("cmake", "--build", binary, "--parallel", len(os.sched_getaffinity(0)))
        return binary

    return configure_and_build


@pytest.fixture(scope="session")
def install(run, tmp_path_factory):
    """Installs a build through DESTDIR, moves the tree elsewhere, and returns that place."""

    def install_and_move(binary):
        folder = tmp_path_factory.mktemp("installed")
        run("cmake", "--install", binary, "--prefix", "/opt/first", env={"DESTDIR": folder})
        return (folder / "opt/first").rename(folder / "moved")

    return install_and_move


@pytest.fixture(scope="session")
def prefix(install, build_dir):
    return install(build_dir)


@pytest.fixture(scope="session")
def compile_with_pkg_config(run):
    """Builds a C++17 program against an installed tree, with only the flags of pkg-config."""

    def compile_program(prefix, sources, program, package="tensorpipe"):
        folder = next(prefix.rglob("pkgconfig"))
        flags = run("pkg-config", "--cflags", "--libs", package, env={"PKG_CONFIG_PATH": folder})
        words = [*shlex.split(flags.stdout), f"-Wl,-rpath,{folder.parent}"]
        run("c++", "-std=c++17", "-Wall", "-Werror", *sources, *words, "-o", program)
        return program

    return compile_program


@pytest.fixture
def build_framework(cmake_build, tmp_path):
    """Builds tests/embed from a copy, so that it sees nothing else of the checkout."""
    source = shutil.copytree(ROOT / "tests/embed", tmp_path / "framework")
    return lambda *options: cmake_build(source, tmp_path / "framework-build", *options)


@pytest.fixture
def check_beside_libtorch(run, build_framework):
    """Links an installed library and stock libtorch in both orders, and uses both TensorPipes."""
    torch = importlib.util.find_spec("torch")
    if torch is None:
        pytest.skip("torch is not installed")
    torch_dir = Path(torch.origin).parent

    def exported(path):
        names = run("nm", "-DCj", "--defined-only", path).stdout.splitlines()
        return {name for name in names if "tensorpipe" in name}

    def check(prefix):
        binary = build_framework(f"-DCMAKE_PREFIX_PATH={prefix}", f"-DTORCH_DIR={torch_dir}")
        stock = exported(torch_dir / "lib/libtorch_cpu.so")
        # These describe two abstract classes with no base, whose methods nobody calls through them.
        harmless = re.compile(r"(vtable|typeinfo.*) for tensorpipe::(transport|channel)::Context")
        for program in (binary / "torch_first", binary / "torch_last"):
            assert run(program).stdout == "job done over shm\njob done\njob done over shm\n"
            assert [
                name for name in exported(program) & stock if not harmless.fullmatch(name)
            ] == []

    return check
