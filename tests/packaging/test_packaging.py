"""Builds as distributions and frameworks make them. Each compiles the library again."""

import json
import re

import pytest

STRICT = "-DTP_WARNINGS_AS_ERRORS=ON"
DONE = "job done over shm\n"


@pytest.fixture(scope="module")
def shared_build(cmake_build, source_dir, tmp_path_factory):
    binary = tmp_path_factory.mktemp("shared")
    return cmake_build(
        source_dir, binary, STRICT, "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_INSTALL_PREFIX=/usr"
    )


@pytest.fixture(scope="module")
def shared_prefix(install, shared_build):
    return install(shared_build)


@pytest.fixture(scope="module")
def packages(run, shared_build):
    run("cpack", "-B", "packages", cwd=shared_build)
    return shared_build / "packages"


def test_libraries_have_sonames_and_export_only_the_api(run, shared_prefix):
    libraries = list(shared_prefix.rglob("libtensorpipe*.so"))
    assert libraries
    for library in libraries:
        assert f"soname: [{library.name}.0.1]" in run("readelf", "-d", library).stdout
        symbols = run("nm", "-DCj", "--defined-only", library).stdout.splitlines()
        assert symbols
        for symbol in symbols:
            assert re.match(r"((vtable|typeinfo|typeinfo name) for )?tensorpipe::", symbol)
            assert "[abi:tp1]" in symbol
            assert not re.match(r"tensorpipe::(core|loop|os|wire)::", symbol)


def test_moved_programs_find_their_libraries(run, shared_prefix):
    assert "works" in run(shared_prefix / "bin/tensorpipe-info").stdout
    assert "0 OK" in run(shared_prefix / "bin/sendrecv_perf", "-b", "1M").stdout


def test_pkg_config(run, compile_with_pkg_config, shared_prefix, source_dir, tmp_path):
    embed = source_dir / "tests/embed"
    sources = [f"-I{embed}", *(embed / name for name in ("agent.cc", "job.cc", "main.cc"))]
    assert run(compile_with_pkg_config(shared_prefix, sources, tmp_path / "job")).stdout == DONE


def test_beside_libtorch(check_beside_libtorch, shared_prefix):
    check_beside_libtorch(shared_prefix)


def test_cpu_debs_serve_a_framework_without_any_gpu_library(
    run, build_framework, packages, tmp_path
):
    for pattern in ("libtensorpipe0*.deb", "libtensorpipe-dev*.deb"):
        (package,) = packages.glob(pattern)
        depends = run("dpkg-deb", "--field", package, "Depends").stdout
        assert re.search("libuv|libtensorpipe0", depends)
        assert not re.search("cuda|hip|verbs", depends)
        run("dpkg-deb", "--extract", package, tmp_path / "root")
    binary = build_framework(f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr")
    assert run(binary / "job").stdout == DONE


def test_rpms(run, packages):
    (runtime,) = packages.glob("tensorpipe-0*.rpm")
    (development,) = packages.glob("tensorpipe-devel*.rpm")
    assert "libtensorpipe.so.0.1" in run("rpm", "-qlp", runtime).stdout
    assert not re.search("cuda|hip|verbs", run("rpm", "-qRp", runtime).stdout)
    assert "/usr/include/tensorpipe/tensorpipe.h" in run("rpm", "-qlp", development).stdout


def test_each_gpu_library_has_its_packages(shared_prefix, packages):
    built = {path.stem.split("_")[1] for path in shared_prefix.rglob("libtensorpipe_*.so")}
    for suffix in ("deb", "rpm"):
        names = " ".join(path.name for path in packages.glob(f"*.{suffix}"))
        assert set(re.findall("cuda|hip", names)) == built


def test_add_subdirectory(run, build_framework, prefix, source_dir):
    with_cuda = any(prefix.rglob("tensorpipe_cuda.h"))
    binary = build_framework(f"-DTENSORPIPE_SOURCE={source_dir}", f"-DWITH_CUDA={with_cuda}")
    assert run(binary / "job").stdout == DONE
    run(binary / "uses_libuv")


def test_clang_with_each_backend_off(run, cmake_build, source_dir, tmp_path):
    backends = ["SHM", "IBV", "CMA", "CUDA_IPC", "CUDA_GDR", "HIP_IPC", "HIP_GDR"]
    clang = ["-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_BUILD_TYPE=None", STRICT]
    for off in [[], *([backend] for backend in backends), backends]:
        options = [f"-DTP_ENABLE_{backend}={backend not in off}" for backend in backends]
        cmake_build(source_dir, tmp_path, *clang, *options)
        report = json.loads(run(tmp_path / "bin/tensorpipe-info", "--json").stdout)
        assert not {backend["name"].upper() for backend in report["backends"]} & set(off)
        assert "0 OK" in run(tmp_path / "bin/sendrecv_perf", "-b", "1M").stdout


def test_each_file_compiles_alone(run, source_dir, tmp_path):
    options = ["-DCMAKE_UNITY_BUILD=OFF", "-DCMAKE_BUILD_TYPE=None", STRICT]
    run("cmake", "-S", source_dir, "-B", tmp_path, "-G", "Ninja", *options)
    run("cmake", "--build", tmp_path, "--target", "tensorpipe")
    assert not list(tmp_path.rglob("unity_*"))
