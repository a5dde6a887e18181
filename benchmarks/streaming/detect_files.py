"""The cost of `farpoint detect`, relative to only reading its file, or only importing numba."""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import pyarrow.csv

from benchmarks.streaming.datasets import NO_HEADER, STREAMS, get_dataset_path
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import measure_cpu_seconds, run_interleaved
from farpoint.cli.commands.detect import command
from farpoint.connectors.files.input_file import open_input_file

type TimedTask = Callable[[], object]
# (case name, Farpoint task, baseline name, baseline task, target ratio)
type TaskComparison = tuple[str, TimedTask, str, TimedTask, int | None]


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    cases = {
        "tao": _make_large_file_comparisons,
        "gauss": _make_large_file_comparisons,
        "second run": _make_small_file_comparisons,
    }
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            _run_comparison(comparison, round_count=1 if options.is_quick else 5)
            for name, make_comparisons in options.select_cases(cases)
            for comparison in make_comparisons(name, Path(directory, f"{name}.csv"))
        ]
    yield BenchmarkTable(
        "`farpoint detect`: CPU seconds",
        "Large files are run in this process, so without start-up, and results go to the null "
        "device. The second run is a new process on 2,000 records. A target is the highest ratio.",
        rows,
    )


def _make_large_file_comparisons(name: str, path: Path) -> Iterator[TaskComparison]:
    path.write_bytes(gzip.decompress(get_dataset_path(name).read_bytes()))
    settings, read = STREAMS[name].settings, partial(_read_file, path)
    flags = (
        f"--window {settings.window} --slide {settings.slide} "
        f"--radius {settings.radius} -k {settings.k}"
    )
    for emit in ("windows", "outliers"):
        detect = partial(run_detect, [str(path), *flags.split(), "--emit", emit])
        yield f"{name}, {emit}", detect, "Farpoint's reader", read, 2
    read_with_arrow = partial(pyarrow.csv.read_csv, path, NO_HEADER)
    yield f"{name}, reading", read, "Arrow on one thread", read_with_arrow, None


def _make_small_file_comparisons(name: str, path: Path) -> Iterator[TaskComparison]:
    path.write_text("x,y\n" + "".join(f"{row % 7},{row % 11}\n" for row in range(2_000)))
    detect = partial(_run_python, "-m", "farpoint", "detect", str(path), "--radius", "2")
    yield name, detect, "import numba", partial(_run_python, "-c", "import numba"), 3


def _run_comparison(comparison: TaskComparison, round_count: int) -> TableRow:
    case_name, task, baseline_name, baseline, target = comparison
    task()  # compiles, and fills caches
    trials = {
        "Farpoint": partial(measure_cpu_seconds, task),
        "baseline": partial(measure_cpu_seconds, baseline),
    }
    best = run_interleaved(trials, round_count=round_count)
    ratio = best["Farpoint"] / best["baseline"]
    return {
        "case": case_name,
        "compared with": baseline_name,
        **best,
        "ratio": ratio,
        "target": target,
    }


def _read_file(path: Path) -> None:
    with open_input_file(str(path)) as input_file:
        for _ in input_file.read_records().batches:
            pass


def run_detect(arguments: list[str]) -> None:
    with (
        Path(os.devnull).open("w") as null_file,
        redirect_stdout(null_file),
        redirect_stderr(null_file),
    ):
        command.main(arguments, standalone_mode=False)


def _run_python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
