"""Builds the timed programs: ours, and the same cases on the peers' packages."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# Debian's UCX has no CUDA modules.
CONDA_UCX = "ucx=1.22"
# UCX opens these at run time, so ldd does not list them.
UCX_MODULES = ["libuct_cma.so.0", "libuct_cuda.so.0", "libucm_cuda.so.0"]
# Every machine has its own, which its GPU driver needs too.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-")


def run(*words: object, cwd: Path | None = None) -> str:
    command = [str(word) for word in words]
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            check=True,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ).stdout
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.stdout[-3000:]}\n{' '.join(command)} failed")


def build_ours(tree: Path, targets: list[str], *options: str) -> None:
    options += ("CMAKE_BUILD_TYPE=Release", "TP_BUILD_BENCHMARK=ON", "TP_USE_ROCM=OFF")
    run("cmake", "-S", ROOT, "-B", tree, *(f"-D{option}" for option in options))
    run("cmake", "--build", tree, f"-j{len(os.sched_getaffinity(0))}", "-t", *targets)


def compile_peer(program: Path, source: str, lib: Path, *flags: object) -> None:
    """The program finds `lib` relative to itself, so that the two can be moved together."""
    inputs = [HERE / source, *HERE.glob("*.h"), Path(__file__)]
    if program.exists() and all(i.stat().st_mtime < program.stat().st_mtime for i in inputs):
        return
    rpath = f"-Wl,--disable-new-dtags,-rpath,$ORIGIN/{os.path.relpath(lib, program.parent)}"
    common = ["-std=c++17", "-O3", "-DNDEBUG", "-pthread", rpath]
    run("g++", HERE / source, *common, *flags, "-o", program)


def build_debian_peer(folder: Path, source: str, packages: list[str], libraries: list[str]) -> None:
    """Packages are unpacked, never installed: upstream's headers would stand in for ours."""
    if not (folder / "usr").exists():
        print(f"downloading {' and '.join(packages)} into {folder}", flush=True)
        folder.mkdir(exist_ok=True)
        run("apt-get", "download", *packages, cwd=folder)
        for package in folder.glob("*.deb"):
            run("dpkg", "-x", package, folder)
    lib = folder / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    flags = [f"-I{folder}/usr/include", f"-L{lib}", f"-Wl,-rpath-link,{lib}", *libraries]
    compile_peer(folder / "program", source, lib, *flags)


def build_cpu_programs(out: Path) -> None:
    print("building for the CPU", flush=True)
    build_ours(out / "ours", ["compare_classic", "sendrecv_perf"], "TP_USE_CUDA=OFF")
    upstream = ["libtensorpipe-dev", "libtensorpipe0"]
    build_debian_peer(out / "upstream", "classic.cc", upstream, ["-ltensorpipe"])
    build_debian_peer(out / "ucx", "ucx.cc", ["libucx-dev", "libucx0"], ["-lucp", "-lucs"])


def build_cuda_ucx(prefix: Path) -> Path:
    lib, program = prefix / "lib", prefix / "bin/compare_ucx"
    if not (lib / "libucp.so").exists():
        print(f"downloading {CONDA_UCX} into {prefix}", flush=True)
        channel = ["--override-channels", "-c", "conda-forge"]
        run("micromamba", "create", "-y", "-p", prefix, *channel, CONDA_UCX)
    cuda = Path(shutil.which("nvcc") or "").resolve().parents[1]
    flags = ["-DCOMPARE_CUDA", f"-I{prefix}/include", f"-I{cuda}/include"]
    flags += [f"-L{cuda}/lib64", f"-Wl,-rpath,{cuda}/lib64", "-lcudart"]
    # By path, as -L would also bring in conda's libstdc++.
    compile_peer(program, "ucx.cc", lib, *flags, lib / "libucp.so", lib / "libucs.so")
    return program


def libraries_of(program: Path) -> list[Path]:
    found = map(Path, re.findall(r"=> (/.*) \(0x", run("ldd", program)))
    return [library for library in found if not SYSTEM_LIBRARY.match(library.name)]


def build_gpu_programs(out: Path) -> None:
    """Fills out/gpu, which is small and runs on any machine with a GPU driver."""
    print("building for the GPU", flush=True)
    tree, conda = out / "gpu-build/ours", out / "gpu-build/ucx"
    build_ours(tree, ["compare_classic_cuda"], "TP_USE_CUDA=ON", "CMAKE_BUILD_RPATH=$ORIGIN/../lib")
    programs = {"bin/ours": tree / "bin/compare_classic_cuda", "bin/ucx": build_cuda_ucx(conda)}
    files = {f"lib/{lib.name}": lib for path in programs.values() for lib in libraries_of(path)}
    files |= {f"lib/ucx/{name}": conda / "lib/ucx" / name for name in UCX_MODULES}
    for name, source in (files | programs).items():
        target = out / "gpu" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        run("strip", source, "-o", target)
    # UCX's tuning for each kind of CPU.
    shutil.copytree(conda / "etc/ucx", out / "gpu/etc/ucx", dirs_exist_ok=True)
