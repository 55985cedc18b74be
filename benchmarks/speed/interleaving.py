"""Interleaved repetition of benchmark cases."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

type Measurements = dict[str, Any]
type BenchmarkCases = Mapping[str, Callable[[], Measurements]]


def run_interleaved(cases: BenchmarkCases, round_count: int) -> dict[str, Measurements]:
    """Run every case once per round, so that transient system load affects all cases, and summarize the rounds."""
    measurements: dict[str, list[Measurements]] = {name: [] for name in cases}
    for _ in range(round_count):
        for name, run_case in cases.items():
            measurements[name].append(run_case())
            print(name, measurements[name][-1], flush=True)
    return {name: _summarize_rounds(rounds) for name, rounds in measurements.items()}


def _summarize_rounds(rounds: list[Measurements]) -> Measurements:
    """Reduce each numeric measurement to its median, minimum and maximum, and any other to its first value."""
    summary = {}
    for key, first_value in rounds[0].items():
        if isinstance(first_value, int | float):
            values = [measurements[key] for measurements in rounds]
            summary[key] = {
                "median": round(statistics.median(values), 2),
                "min": round(min(values), 2),
                "max": round(max(values), 2),
            }
        else:
            summary[key] = first_value
    return summary
