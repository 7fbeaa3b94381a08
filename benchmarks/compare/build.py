"""Builds the timed programs: ours, and the same cases on the peers' Debian packages."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def run(*words: object, cwd: Path | None = None) -> None:
    command = [str(word) for word in words]
    try:
        subprocess.run(
            command,
            cwd=cwd,
            check=True,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.stdout[-3000:]}\n{' '.join(command)} failed")


def build_peer(folder: Path, source: str, packages: list[str], libraries: list[str]) -> None:
    """Packages are unpacked, never installed: upstream's headers would stand in for ours."""
    if not (folder / "usr").exists():
        print(f"downloading {' and '.join(packages)} into {folder}", flush=True)
        folder.mkdir(exist_ok=True)
        run("apt-get", "download", *packages, cwd=folder)
        for package in folder.glob("*.deb"):
            run("dpkg", "-x", package, folder)
    program = folder / "program"
    sources = [HERE / source, *HERE.glob("*.h")]
    if program.exists() and all(s.stat().st_mtime < program.stat().st_mtime for s in sources):
        return
    lib = folder / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-pthread", f"-I{folder}/usr/include", f"-L{lib}"]
    flags += [f"-Wl,--disable-new-dtags,-rpath,{lib}"]
    run("g++", HERE / source, *flags, *libraries, "-o", program)


def build_programs(out: Path) -> None:
    print("building", flush=True)
    options = ["CMAKE_BUILD_TYPE=Release", "TP_BUILD_BENCHMARK=ON"]
    options += ["TP_USE_CUDA=OFF", "TP_USE_ROCM=OFF"]
    run("cmake", "-S", ROOT, "-B", out / "ours", *(f"-D{option}" for option in options))
    jobs = len(os.sched_getaffinity(0))
    run("cmake", "--build", out / "ours", f"-j{jobs}", "-t", "compare_classic", "sendrecv_perf")
    upstream = ["libtensorpipe-dev", "libtensorpipe0"]
    build_peer(out / "upstream", "classic.cc", upstream, ["-ltensorpipe"])
    build_peer(out / "ucx", "ucx.cc", ["libucx-dev", "libucx0"], ["-lucp", "-lucs"])
