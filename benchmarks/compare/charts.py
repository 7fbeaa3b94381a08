"""Draws time and bandwidth by size, and time by number of tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cases import COUNTS, SIZES, SUITES, Case, size_text
from results import Results

LINES = {
    "ours": ("This project", "#0072b2", "o"),
    "upstream": ("Upstream TensorPipe", "#d55e00", "s"),
    "UCX": ("UCX", "#777777", "^"),
}
PATHS = {"shm": "Two processes on one host", "tcp": "Two processes over loopback TCP"}


@dataclass(frozen=True)
class Panel:
    suite: str
    title: str
    x_label: str
    ticks: dict[int, str]
    x: Callable[[Case], int]
    y: Callable[[Case, float], float]
    y_scale: str = "log"


SIZE_TICKS = {size: size_text(size) for size in (SIZES[0], *SIZES[5::5])}
PANELS = [
    Panel(
        "sizes",
        "One-way time in µs (lower is better)",
        "Size of one tensor",
        SIZE_TICKS,
        lambda case: case.bytes,
        lambda _, time: time,
    ),
    Panel(
        "sizes",
        "Bandwidth in GB/s (higher is better)",
        "Size of one tensor",
        SIZE_TICKS,
        lambda case: case.bytes,
        lambda case, time: case.bytes / time / 1e3,
        "linear",
    ),
    Panel(
        "counts",
        "One-way time in µs (lower is better)",
        "4 KiB tensors in one message",
        {count: f"{count:,}" for count in COUNTS},
        lambda case: case.tensors,
        lambda _, time: time,
    ),
]


def draw_charts(results: Results, out: Path) -> None:
    # The suites run without it.
    from matplotlib.figure import Figure

    for path, title in PATHS.items():
        figure = Figure(figsize=(12, 4), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        for index, panel in enumerate(PANELS):
            axes = figure.add_subplot(1, len(PANELS), index + 1)
            for name, (label, colour, marker) in LINES.items():
                points = [
                    (panel.x(case), panel.y(case, time))
                    for case in SUITES[panel.suite]
                    if case.path == path and (time := results.of(case).get(name))
                ]
                xs, ys = [x for x, _ in points], [y for _, y in points]
                axes.plot(xs, ys, label=label, color=colour, marker=marker, markersize=4)
            axes.set(xscale="log", yscale=panel.y_scale, xlabel=panel.x_label)
            axes.set_title(panel.title, fontsize="medium")
            axes.set_xticks(list(panel.ticks), list(panel.ticks.values()))
            axes.yaxis.set_major_formatter("{x:,.10g}")
            axes.minorticks_off()
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            if index == 0:
                axes.legend(frameon=False)
        figure.savefig(out / f"{path}.png", dpi=110)
        print(f"drew {out / f'{path}.png'}")
