"""Finds the neighbours between which our time grows faster than the message, or falls."""

import itertools
import statistics
from collections.abc import Callable

from cases import Case
from results import Results

# A step from one size or count to the next is a cliff if it costs this much more than its share.
CLIFF = 1.5
RECHECKS = 5

TimeOnce = Callable[[Case, str], float | None]


def is_cliff(step: float, growth: float) -> bool:
    return not 1 / CLIFF < step < CLIFF * growth


def step_in_turns(small: Case, large: Case, entrant: str, time_once: TimeOnce) -> float | None:
    """The machine's own speed changes between rows, but seldom within a pair of runs."""
    pairs = [(time_once(small, entrant), time_once(large, entrant)) for _ in range(RECHECKS)]
    steps = [after / before for before, after in pairs if before and after]
    return statistics.median(steps) if steps else None


def print_cliffs(cases: list[Case], results: Results, time_once: TimeOnce) -> None:
    for small, large in itertools.pairwise(cases):
        growth = large.bytes / small.bytes
        alike = (small.path, small.mode, small.options) == (large.path, large.mode, large.options)
        one_change = small.tensors == large.tensors or small.groups[0][1] == large.groups[0][1]
        if not alike or not one_change or not 1 < growth <= 10:
            continue
        for name in ("ours", "ours blocking"):
            before, after = results.of(small).get(name), results.of(large).get(name)
            if not before or not after or not is_cliff(after / before, growth):
                continue
            step = step_in_turns(small, large, name, time_once)
            if step and is_cliff(step, growth):
                print(
                    f"cliff: {name} takes {step:.2f} times as long for {growth:.2f} times"
                    f" the bytes, from {small.name} to {large.name}"
                )
