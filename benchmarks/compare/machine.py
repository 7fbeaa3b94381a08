"""What this machine lacks for the GPU suites."""

import ctypes
import shutil


def why_no_gpu() -> str | None:
    """Asks the driver, which also knows of CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver"
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return None if count.value else f"the NVIDIA driver finds no GPU (error {status})"


def why_no_gpu_build() -> str | None:
    missing = [tool for tool in ("nvcc", "micromamba") if not shutil.which(tool)]
    return f"building needs {' and '.join(missing)} on PATH" if missing else None
