"""Times this project beside upstream TensorPipe, UCX and Python's usual choices, and draws charts.

Run it as `python benchmarks/compare`, with this package, torch and matplotlib installed.
Results add up in the output folder, so suites can be run one at a time.

The GPU suites run where there is an NVIDIA GPU. To build on a machine without one, run
`gpu --build-only`, copy OUT/gpu to the other machine's OUT, and run `gpu --no-build` there.
"""

import argparse
import importlib.util
import re
import sys
from pathlib import Path

from build import ROOT, build_cpu_programs, build_gpu_programs
from cases import SUITES, Case
from charts import draw_charts
from cliffs import print_cliffs
from machine import why_no_gpu, why_no_gpu_build
from measure import measure
from results import Results, print_header, print_row

STEPS = [*SUITES, "charts"]
GPU_SUITES = ["gpu", "python-gpu"]
MODULES = {
    "python": ["torch", "tensorpipe"],
    "python-gpu": ["torch", "tensorpipe"],
    "charts": ["matplotlib"],
}


def obstacle(step: str, arguments: argparse.Namespace) -> str | None:
    """Why a step cannot be done on this machine."""
    if step in GPU_SUITES and not arguments.build_only and (reason := why_no_gpu()):
        return reason
    return why_no_gpu_build() if step == "gpu" and not arguments.no_build else None


def default_steps(arguments: argparse.Namespace) -> list[str]:
    skipped = {step: reason for step in STEPS if (reason := obstacle(step, arguments))}
    if skipped:
        print(f"skipping {' and '.join(skipped)}: {next(iter(skipped.values()))}")
    return [step for step in STEPS if step not in skipped]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/compare", description=__doc__)
    parser.add_argument("steps", nargs="*", type=str.lower, help=f"of {', '.join(STEPS)} (all)")
    parser.add_argument("--match", default="", help="only cases whose name matches this pattern")
    parser.add_argument("--only", default="", help="only entrants whose name matches this pattern")
    parser.add_argument("--seconds", type=float, default=0.3, help="for one measurement (0.3)")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these counts (3)")
    parser.add_argument("--out", type=Path, default=ROOT / "build-compare", help="(build-compare)")
    building = parser.add_mutually_exclusive_group()
    building.add_argument("--no-build", action="store_true", help="use the programs as they are")
    building.add_argument("--build-only", action="store_true", help="run nothing; needs no GPU")
    arguments = parser.parse_args()
    arguments.steps = arguments.steps or default_steps(arguments)
    for step in arguments.steps:
        if step not in STEPS:
            parser.error(f"{step!r} is none of {', '.join(STEPS)}")
        if reason := obstacle(step, arguments):
            parser.error(f"cannot do {step}: {reason}")
        for module in MODULES.get(step, []):
            if not arguments.build_only and not importlib.util.find_spec(module):
                parser.error(f"{step} needs {module}: run `pip install . torch matplotlib`")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above zero")
    try:
        arguments.match = re.compile(arguments.match, re.IGNORECASE)
        arguments.only = re.compile(arguments.only, re.IGNORECASE)
    except re.error as error:
        parser.error(f"{error.pattern!r} is not a pattern: {error}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    if not arguments.no_build:
        if set(arguments.steps) - {*MODULES, *GPU_SUITES}:
            build_cpu_programs(out)
        if "gpu" in arguments.steps:
            build_gpu_programs(out)
    if arguments.build_only:
        return 0

    def time_once(case: Case, entrant: str) -> float | None:
        return measure(case, [entrant], out, arguments.seconds, rounds=1).get(entrant)

    results = Results(out / "results.json")
    failed = False
    for suite in (step for step in arguments.steps if step in SUITES):
        cases = [case for case in SUITES[suite] if arguments.match.search(case.name)]
        print_header(suite, cases)
        for case in cases:
            entrants = [name for name in case.entrants if arguments.only.search(name)]
            times = measure(case, entrants, out, arguments.seconds, arguments.rounds)
            failed |= any(time is None for name, time in times.items() if name.startswith("ours"))
            results.add(case, times)
            print_row(case, cases, results)
        print_cliffs(cases, results, time_once)
    if "charts" in arguments.steps:
        draw_charts(results, out)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
