"""Parse anomaly labels from a column or from a separate file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.files.compression import DECOMPRESSION_ERRORS, open_decompressed
from farpoint.connectors.files.csv_quoting import decode_text
from farpoint.connectors.files.line_blocks import read_blocks
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.record_batch import factorize_values
from farpoint.connectors.text import format_names
from farpoint.engine.arrays import Ints
from farpoint.engine.errors import FarpointError

MAX_FILE_BYTES = 1 << 28
_NORMAL_LABELS = {0, "", "false", "no", "n", "normal", "ok", "benign", "inlier"}
_ANOMALOUS_LABELS = {
    1,
    "true",
    "yes",
    "y",
    "x",
    "anomaly",
    "anomalous",
    "abnormal",
    "outlier",
    "fault",
}
_BINARY_LABELS = {0, 1, "false", "true"}
_KNOWN_LABELS = _NORMAL_LABELS | _ANOMALOUS_LABELS


def find_anomalous_labels(
    labels: Sequence[str], normal_labels: Sequence[str] = ()
) -> NDArray[np.bool_]:
    """Return a mask of the labels that denote an anomaly.

    With `normal_labels`, every other non-empty label is an anomaly. Without it, an unrecognized
    label raises FarpointError.
    """
    distinct_labels, codes = factorize_values(labels)
    normalized_labels = list(map(_normalize_label, distinct_labels))
    unknown_labels = [
        text
        for text, label in zip(distinct_labels, normalized_labels, strict=True)
        if label not in _KNOWN_LABELS
    ]
    if unknown_labels and not normal_labels:
        raise FarpointError(
            f"Labels such as {format_names(unknown_labels[:5])} are not recognized as normal or "
            "anomalous, unlike 0 and 1. Pass the labels of normal records with --normal."
        )
    normal_values = {"", *map(_normalize_label, normal_labels)} if normal_labels else _NORMAL_LABELS
    return np.array([label not in normal_values for label in normalized_labels], np.bool_)[codes]


def _normalize_label(label: str) -> float | str:
    """Normalize a label, so that 1, 1.000 and "1,0" are equal, as are ok and OK."""
    text = label.strip().strip('"').casefold()
    return min(parse_candidates(text).values(), default=text)


def read_lines(path: str) -> list[str]:
    """Return the lines of a text file, which may be compressed."""
    try:
        with Path(path).open("rb") as file:
            content = open_decompressed(file).read(MAX_FILE_BYTES + 1)
    except DECOMPRESSION_ERRORS as error:
        raise FarpointError(f"Cannot read {path!r}: {error}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise FarpointError(f"{path} exceeds the limit of 256 MiB for a label file.")
    text = b"".join(block.data for block in read_blocks([content]))
    if b"\0" in text:
        raise FarpointError(f"{path} is not text. Save it as CSV.")
    return decode_text(text).split("\n")[:-1]


def _has_header(labels: list[str]) -> bool:
    """Return whether the first line is a header: text that occurs only once.

    "anomaly" is a label among other text labels, but a header above 0 or 1.
    """
    if len(labels) < 2 or labels.count(labels[0]) > 1:
        return False
    first, second = map(_normalize_label, labels[:2])
    if first in _BINARY_LABELS or not isinstance(first, str):
        return False
    return first not in _KNOWN_LABELS or second in _BINARY_LABELS


def read_label_file(path: str, used_lines: Ints, rejected_lines: Iterable[int]) -> list[str]:
    """Return a label per line in `used_lines`. The file may omit those of `rejected_lines`."""
    labels = read_lines(path)
    while labels and not labels[-1].strip():
        labels.pop()
    lines = np.union1d(used_lines, np.fromiter(rejected_lines, np.int64))
    if _has_header(labels):
        labels.pop(0)
    if len(labels) not in (len(used_lines), len(lines)):
        raise FarpointError(
            f"{path} has {len(labels):,} labels for {len(lines):,} records. "
            "Write one label per record."
        )
    labeled_lines = lines if len(labels) == len(lines) else np.sort(used_lines)
    return list(map(labels.__getitem__, np.searchsorted(labeled_lines, used_lines).tolist()))
