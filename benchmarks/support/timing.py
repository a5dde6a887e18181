"""CPU time measurement, with interleaved trials so that noise affects all of them equally."""

import resource
import time
from collections.abc import Callable, Mapping
from math import inf
from typing import Any


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its terminated children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_cpu_seconds(task: Callable[[], object]) -> float:
    start_seconds = get_cpu_seconds()
    task()
    return get_cpu_seconds() - start_seconds


def run_interleaved(
    trials: Mapping[str, Callable[[], Any]], budget_seconds: float = inf, round_count: int = 3
) -> dict[str, Any]:
    """Run `trials` round-robin, and return each one's minimum: a time, or a tuple led by one.

    A trial that has used `budget_seconds` of CPU time skips the remaining rounds.
    """
    results: dict[str, list[Any]] = {name: [] for name in trials}
    used_seconds = dict.fromkeys(trials, 0.0)
    for _ in range(round_count):
        for name, trial in trials.items():
            if used_seconds[name] < budget_seconds:
                start_seconds = get_cpu_seconds()
                results[name].append(trial())
                used_seconds[name] += get_cpu_seconds() - start_seconds
    return {name: min(values) for name, values in results.items()}
