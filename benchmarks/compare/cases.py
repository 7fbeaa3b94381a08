"""What is measured."""

from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# GPT-2's 148 tensors: embeddings, then the weights and the biases of twelve layers.
GPT2 = "1x154389504+1x3145728+12x7077888+12x2359296+24x9437184+12x9216+12x12288+74x3072"


def size_text(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


@dataclass(frozen=True)
class Case:
    path: str  # shm, tcp or python
    mode: str
    shape: str  # COUNTxBYTES, or several joined by +
    options: tuple[str, ...] = ()
    device: str = "cpu"  # or cuda

    @property
    def groups(self) -> list[tuple[int, int]]:
        pairs = (group.split("x") for group in self.shape.split("+"))
        return [(int(count), int(size)) for count, size in pairs]

    @property
    def tensors(self) -> int:
        return sum(count for count, _ in self.groups)

    @property
    def bytes(self) -> int:
        return sum(count * size for count, size in self.groups)

    @property
    def window(self) -> int:
        """Messages in flight in a stream, as in harness.h."""
        return max(2, min(64, 256 * MIB // self.bytes))

    @property
    def name(self) -> str:
        count, size = self.groups[0]
        shape = "GPT-2" if self.shape == GPT2 else f"{count} x {size_text(size)}"
        prefix = "" if self.device == "cpu" else "gpu "
        return prefix + " ".join([self.path, self.mode, shape, *self.options])

    @property
    def entrants(self) -> list[str]:
        if self.path == "python":
            # Gloo sends and receives only host memory.
            gloo = ["Gloo"] * (self.device == "cpu")
            return ["ours", "ours asyncio", "torch.multiprocessing", *gloo, "PyTorch RPC"]
        if self.device == "cuda":
            # No package of upstream has CUDA.
            return ["ours", "UCX"]
        options = set(self.options)
        entrants = ["ours"]
        uniform = self.mode in ("echo", "stream", "duplex") and len(self.groups) == 1
        if uniform and options <= {"misaligned", "payloads", "one-core", "quota"}:
            entrants.append("ours blocking")
        entrants.append("upstream")
        # UCX spins, so on one core it waits a time slice for every message.
        if self.mode in ("echo", "stream") and options <= {"misaligned", "quota"}:
            entrants.append("UCX")
        return entrants


def both_paths(mode: str, shapes: list[str], *options: str) -> list[Case]:
    return [Case(path, mode, shape, options) for path in ("shm", "tcp") for shape in shapes]


def on_one_host(mode: str, shapes: list[str], *options: str) -> list[Case]:
    return [Case("shm", mode, shape, options) for shape in shapes]


def on_gpu(path: str, mode: str, shapes: list[str]) -> list[Case]:
    return [Case(path, mode, shape, device="cuda") for shape in shapes]


SIZES = [4**power for power in range(16)]
COUNTS = [1, 10, 100, 1000, 10_000, 100_000]
# Odd sizes, each about 1.4 times the one before, so that no threshold falls far from two of them.
ODD_SIZES = sorted({int(11 * 1.4**step) | 1 for step in range(48)})
SPREAD = ["1x8", f"1x{64 * KIB}", f"1x{16 * MIB}"]
PYTHON_SHAPES = ["1x8", f"1x{MIB}", f"1x{64 * MIB}", f"256x{4 * KIB}", f"148x{3 * MIB}"]
GPU_SIZES = on_gpu("shm", "echo", [f"1x{size}" for size in (16, 64 * KIB, MIB, 64 * MIB, GIB)])

SUITES = {
    "sizes": both_paths("echo", [f"1x{size}" for size in SIZES]),
    "counts": both_paths("echo", [f"{count}x{4 * KIB}" for count in COUNTS]),
    "streams": both_paths("stream", ["1x64", f"1x{64 * KIB}", f"1x{4 * MIB}", GPT2]),
    "odd": both_paths("echo", [f"1x{size}" for size in ODD_SIZES], "misaligned"),
    "situations": [
        *both_paths("echo", ["100000x8", f"256x{4 * KIB}", GPT2]),
        *both_paths("echo", ["1x8"], "idle-pipes"),
        *both_paths("echo", SPREAD, "payloads"),
        *both_paths("echo", SPREAD, "threads"),
        *both_paths("echo", SPREAD, "one-core"),
        *both_paths("duplex", SPREAD),
        *both_paths("fan-in", ["1x8", f"1x{64 * KIB}", f"1x{4 * MIB}"]),
        *both_paths("beside", [f"1x{64 * MIB}"]),
        *both_paths("connect", ["1x8"]),
        *on_one_host("stream", SPREAD, "quota"),
        *on_one_host("echo", SPREAD, "one-process"),
        *on_one_host("echo", [f"1x{64 * MIB}"], "cma-denied"),
    ],
    "python": [Case("python", "deliver", shape) for shape in PYTHON_SHAPES],
    "gpu": [
        *GPU_SIZES,
        *on_gpu("shm", "echo", [f"256x{4 * KIB}", f"170x{3 * MIB}", f"2000x{64 * KIB}", GPT2]),
        *on_gpu("shm", "stream", [f"1x{4 * MIB}", GPT2]),
        *on_gpu("tcp", "echo", [f"1x{64 * MIB}"]),
    ],
    "python-gpu": on_gpu("python", "deliver", PYTHON_SHAPES),
}
