"""Runs one case on each entrant."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from build import HERE
from cases import Case

TIME_LIMIT = "120"
QUOTA_PERIOD_US = 10_000


@contextlib.contextmanager
def quota_of_one_core() -> Iterator[list[str]]:
    """Makes a control group below our own, and gives the words that start a command in it."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    top = Path("/sys/fs/cgroup")
    if "cpu" in own:
        parent = top / "cpu" / own["cpu"]
        settings = {"cpu.cfs_period_us": "{0}", "cpu.cfs_quota_us": "{0}"}
    else:
        parent = top / own[""]
        settings = {"cpu.max": "{0} {0}"}
    group = parent / f"tensorpipe-compare-{os.getpid()}"
    group.mkdir()
    try:
        for name, value in settings.items():
            (group / name).write_text(value.format(QUOTA_PERIOD_US))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def blocking_command(case: Case, out: Path) -> list[str]:
    ((count, size),) = case.groups
    words = [str(out / "ours/bin/sendrecv_perf"), "--json", "--separate", "--mode", case.mode]
    words += ["-b", str(size), "--tensors", str(count), "--window", str(case.window)]
    words += ["--transport", "uv", "--channel", "basic"] * (case.path == "tcp")
    words += ["--offset", "3"] * ("misaligned" in case.options)
    return words + ["--payloads"] * ("payloads" in case.options)


def commands(case: Case, entrant: str, out: Path, seconds: float) -> list[list[str]]:
    """The entrant's best of these counts."""
    if case.path == "python":
        script = [sys.executable, str(HERE / "deliver.py")]
        return [[*script, str(seconds), entrant, case.shape, case.device]]
    if entrant == "ours blocking":
        return [blocking_command(case, out)]
    if case.device == "cuda":
        program = f"gpu/bin/{entrant.lower()}"
    else:
        program = "ours/bin/compare_classic" if entrant == "ours" else f"{entrant.lower()}/program"
    words = [str(out / program), str(seconds), case.path, case.mode, case.shape, *case.options]
    # Upstream moves small tensors faster without its cma channel.
    if entrant == "upstream" and case.path == "shm":
        return [words, [*words, "without-cma"]]
    return [words]


def microseconds(case: Case, entrant: str, command: list[str]) -> float | None:
    limited = ["timeout", TIME_LIMIT, *command]
    done = subprocess.run(limited, check=False, text=True, capture_output=True)
    if done.returncode != 0:
        cause = done.stderr.strip()[-200:] or f"exit status {done.returncode}"
        print(f"{entrant} failed on {case.name}: {cause}", file=sys.stderr)
        return None
    if entrant != "ours blocking":
        return float(re.findall(r"^result (.*)$", done.stdout, re.MULTILINE)[0])
    (row,) = json.loads(done.stdout)["rows"]
    return float(row.get("p50_us", row["time_us"]) / (2 if case.mode == "duplex" else 1))


def measure(
    case: Case, entrants: list[str], out: Path, seconds: float, rounds: int
) -> dict[str, float | None]:
    """Microseconds a message, or None for a failure. Entrants take turns within each round."""
    trials = [(name, words) for name in entrants for words in commands(case, name, out, seconds)]
    with contextlib.ExitStack() as stack:
        prefix = []
        if "one-core" in case.options:
            prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        if "quota" in case.options:
            try:
                prefix = stack.enter_context(quota_of_one_core())
            except OSError as error:
                print(f"skipped {case.name}: it needs a control group: {error}", file=sys.stderr)
                return {}
        table = [
            [microseconds(case, name, prefix + words) for name, words in trials]
            for _ in range(rounds)
        ]
    medians: dict[str, list[float]] = {name: [] for name in entrants}
    for (name, _), column in zip(trials, zip(*table, strict=True), strict=True):
        times = [time for time in column if time is not None]
        if len(times) == rounds:
            medians[name].append(statistics.median(times))
    return {name: min(times, default=None) for name, times in medians.items()}
