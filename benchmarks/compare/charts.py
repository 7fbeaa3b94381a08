"""Draws time and bandwidth by size, and time by number of tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cases import COUNTS, GPU_SIZES, SIZES, SUITES, Case, size_text
from results import Results

LINES = {
    "ours": ("This project", "#0072b2", "o"),
    "upstream": ("Upstream TensorPipe", "#d55e00", "s"),
    "UCX": ("UCX", "#777777", "^"),
}


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    ticks: dict[int, str]
    x: Callable[[Case], int]
    y: Callable[[Case, float], float]
    y_scale: str = "log"


SIZE_TICKS = {size: size_text(size) for size in (SIZES[0], *SIZES[5::5])}
TIME = Panel(
    "One-way time in µs (lower is better)",
    "Size of one tensor",
    SIZE_TICKS,
    lambda case: case.bytes,
    lambda _, time: time,
)
BANDWIDTH = Panel(
    "Bandwidth in GB/s (higher is better)",
    "Size of one tensor",
    SIZE_TICKS,
    lambda case: case.bytes,
    lambda case, time: case.bytes / time / 1e3,
    "linear",
)
# Times on a GPU span less than a decade.
GPU_TIME = replace(TIME, y_scale="linear")
TIME_BY_COUNT = Panel(
    "One-way time in µs (lower is better)",
    "4 KiB tensors in one message",
    {count: f"{count:,}" for count in COUNTS},
    lambda case: case.tensors,
    lambda _, time: time,
)


def cpu_panels(path: str) -> list[tuple[Panel, list[Case]]]:
    sizes, counts = ([c for c in SUITES[suite] if c.path == path] for suite in ("sizes", "counts"))
    return [(TIME, sizes), (BANDWIDTH, sizes), (TIME_BY_COUNT, counts)]


CHARTS = {
    "shm": ("Two processes on one host", cpu_panels("shm")),
    "tcp": ("Two processes over loopback TCP", cpu_panels("tcp")),
    "gpu": ("Two processes on one GPU", [(GPU_TIME, GPU_SIZES), (BANDWIDTH, GPU_SIZES)]),
}


def draw_charts(results: Results, out: Path) -> None:
    # The suites run without it.
    from matplotlib.figure import Figure

    for chart, (title, panels) in CHARTS.items():
        measured = {name for _, cases in panels for case in cases for name in results.of(case)}
        if measured.isdisjoint(LINES):
            print(f"no results for {chart}.png")
            continue
        figure = Figure(figsize=(4 * len(panels), 4), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        for index, (panel, cases) in enumerate(panels):
            axes = figure.add_subplot(1, len(panels), index + 1)
            for name, (label, colour, marker) in LINES.items():
                if name not in measured:
                    continue
                points = [
                    (panel.x(case), panel.y(case, time))
                    for case in cases
                    if (time := results.of(case).get(name))
                ]
                xs, ys = [x for x, _ in points], [y for _, y in points]
                axes.plot(xs, ys, label=label, color=colour, marker=marker, markersize=4)
            axes.set(xscale="log", yscale=panel.y_scale, xlabel=panel.x_label)
            if panel.y_scale == "linear":
                axes.set_ylim(bottom=0)
            axes.set_title(panel.title, fontsize="medium")
            axes.set_xticks(list(panel.ticks), list(panel.ticks.values()))
            axes.yaxis.set_major_formatter("{x:,.10g}")
            axes.minorticks_off()
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            if index == 0:
                axes.legend(frameon=False)
        figure.savefig(out / f"{chart}.png", dpi=110)
        print(f"drew {out / f'{chart}.png'}")
