"""The public labeled streams, read as `farpoint evaluate` reads them."""

from pathlib import Path
from typing import Any

import click

from benchmarks.streaming.datasets import STREAM_DIRECTORY
from farpoint.connectors.files.input_file import open_input_file
from farpoint.connectors.files.label_intervals import read_intervals
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP, Settings
from farpoint.engine.evaluation.trial_results import LabeledStream
from farpoint.jobs.local.labeled_dataset import LabelOptions, load_dataset

RECORD_LABELED_DATASETS = ("shuttle_odds", "mammography", "smtp", "http", "skab")
_DATA_DIRECTORY = STREAM_DIRECTORY.parent


def load_labeled_streams(name: str) -> dict[str, LabeledStream]:
    """Load the dataset `name`, with one stream per file."""
    if not _DATA_DIRECTORY.is_dir():
        raise click.ClickException(
            f"{_DATA_DIRECTORY} is missing. Run `quality` with --only clean."
        )
    files = sorted((_DATA_DIRECTORY / "files" / name).glob("*.csv"))
    if name == "skab":
        return {
            path.stem: _read_stream(path, LabelOptions("anomaly"), label="anomaly")
            for path in files
        }
    if name == "nab":
        periods = str(_DATA_DIRECTORY / "files/nab/windows.json")
        return {
            path.stem: _read_stream(
                path, LabelOptions(periods=read_intervals(periods, path.name)), time=["timestamp"]
            )
            for path in files
        }
    label_source = LabelOptions(path=str(_DATA_DIRECTORY / f"batch/{name}.labels.gz"))
    return {name: _read_stream(_DATA_DIRECTORY / f"batch/{name}.csv.gz", label_source)}


def _read_stream(path: Path, label_source: LabelOptions, **metadata_columns: Any) -> LabeledStream:
    with open_input_file(str(path)) as input_file:
        dataset = load_dataset(
            input_file.read_records(**metadata_columns),
            Settings(),
            label_source,
            lambda batch: None,
        )
    return LabeledStream(dataset.stream, dataset.labels, DEFAULT_INCIDENT_GAP)
