"""Keeps measured times, and prints them as Markdown tables."""

import json
from pathlib import Path

from cases import Case


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._times: dict[str, dict[str, float | None]] = (
            json.loads(path.read_text()) if path.exists() else {}
        )

    def add(self, case: Case, times: dict[str, float | None]) -> None:
        self._times.setdefault(case.name, {}).update(times)
        self._path.write_text(json.dumps(self._times, indent=1))

    def of(self, case: Case) -> dict[str, float | None]:
        return self._times.get(case.name, {})


def columns_of(cases: list[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case.entrants))


def print_cells(first: str, rest: list[str]) -> None:
    print(f"| {first:38} | " + " | ".join(f"{cell:>13}" for cell in rest) + " |", flush=True)


def print_header(suite: str, cases: list[Case]) -> None:
    columns = [*columns_of(cases), "best peer/ours"]
    print()
    print_cells(f"{suite}, us a message", columns)
    print_cells("---", ["---:"] * len(columns))


def time_text(time: float | None) -> str:
    if time is None:
        return "failed"
    return f"{time:,.0f}" if time >= 100 else f"{time:.3g}"


def print_row(case: Case, cases: list[Case], results: Results) -> None:
    times = results.of(case)
    cells = [time_text(times[name]) if name in times else "" for name in columns_of(cases)]
    peers = [time for name, time in times.items() if time and not name.startswith("ours")]
    ours = times.get("ours")
    print_cells(case.name, [*cells, f"{min(peers) / ours:.2f}" if peers and ours else ""])
