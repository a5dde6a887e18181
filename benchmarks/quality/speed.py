"""The cost of calibration relative to fixed settings, and of `evaluate` relative to `detect`."""

import os
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.streaming.datasets import STREAMS, load_stream
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import measure_cpu_seconds, run_interleaved
from farpoint import Reporter
from farpoint.cli import group
from farpoint.engine.arrays import Floats
from farpoint.engine.config.settings import Settings
from farpoint.engine.evaluation.in_memory_stream import InMemoryStream
from farpoint.engine.evaluation.trials import run_trial


def build_calibration_table(options: BenchmarkOptions) -> BenchmarkTable:
    record_count = 20_000 if options.is_quick else 200_000
    cases = {f"speed, {name}": name for name in STREAMS}
    return BenchmarkTable(
        "Automatic mode, compared with equivalent fixed settings",
        f"The first {record_count:,} records, scaled by the last calibration so that its radius "
        "can be fixed. A ratio is the automatic speed over the fixed speed; the target is 0.25.",
        [
            {"stream": name} | _compare_with_fixed_settings(load_stream(name)[:record_count])
            for _, name in options.select_cases(cases)
        ],
    )


def _compare_with_fixed_settings(points: Floats) -> TableRow:
    reporter = Reporter()
    reporter.update(points)
    radius, scales, centers = reporter.calibration
    points = ((points - centers) / scales).round(4)
    shingle = Settings().get_shingle(points.shape[1])
    fixed_settings = replace(reporter.settings, radius=radius, recalibrate=0, shingle=shingle)
    flags = (
        f"--radius {radius} -k {fixed_settings.k} --window {fixed_settings.window} "
        f"--shingle {shingle} --lag {fixed_settings.lag} --warmup {fixed_settings.warmup} "
        "--no-expiry"
    )
    stream = InMemoryStream([None], np.array([0, len(points)]), points)
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "stream.csv"))
        _write_csv(points, path)
        tasks = {
            "detect": partial(_run_command, "detect", path),
            "detect, fixed": partial(_run_command, "detect", path, *flags.split()),
            "engine": partial(run_trial, stream, Settings()),
            "engine, fixed": partial(run_trial, stream, fixed_settings),
        }
        best = run_interleaved(
            {name: partial(measure_cpu_seconds, task) for name, task in tasks.items()}
        )
    return {
        "reports": len(tasks["engine"]().rows),
        "reports, fixed": len(tasks["engine, fixed"]().rows),
        "records/s": len(points) / best["detect"],
        "records/s, fixed": len(points) / best["detect, fixed"],
        "ratio": best["detect, fixed"] / best["detect"],
        "ratio, engine alone": best["engine, fixed"] / best["engine"],
    }


def build_evaluation_table(options: BenchmarkOptions) -> BenchmarkTable:
    record_count = 20_000 if options.is_quick else 1_000_000
    return BenchmarkTable(
        "`evaluate --report` compared with `detect`: CPU seconds",
        f"{record_count:,} records of normal noise in 5 columns, with 1 labeled fault per 10,000.",
        [_time_evaluation(record_count) for _ in options.select_cases({"speed, evaluate": None})],
    )


def _time_evaluation(record_count: int) -> TableRow:
    points = np.random.default_rng(0).normal(size=(record_count, 5)).round(3)
    labels = np.arange(record_count) % 10_000 >= 9_980
    points[labels, 0] += 6
    with tempfile.TemporaryDirectory() as directory:
        path, report_path = str(Path(directory, "stream.csv")), Path(directory, "page.html")
        _write_csv(np.c_[points, labels], path)
        detect_seconds = measure_cpu_seconds(
            partial(_run_command, "detect", path, "--columns", "x0,x1,x2,x3,x4")
        )
        evaluate_seconds = measure_cpu_seconds(
            partial(_run_command, "evaluate", path, "--label", "x5", "--report", str(report_path))
        )
        report_kilobytes = report_path.stat().st_size / 1e3
    return {
        "evaluate": evaluate_seconds,
        "detect": detect_seconds,
        "ratio": evaluate_seconds / detect_seconds,
        "report, kB": report_kilobytes,
    }


def _write_csv(points: Floats, path: str) -> None:
    pyarrow.csv.write_csv(
        pa.table({f"x{index}": column for index, column in enumerate(points.T)}), path
    )


def _run_command(*arguments: str) -> None:
    with (
        Path(os.devnull).open("w") as null_file,
        redirect_stdout(null_file),
        redirect_stderr(null_file),
    ):
        group.main(arguments, standalone_mode=False)
