"""Infer which columns of a table are numeric, and their units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farpoint.connectors.columns.selection import SAMPLE_SIZE, ColumnOptions, ColumnSample
from farpoint.connectors.columns.table_source import TableReader
from farpoint.connectors.parsing.cell_parser import CellParser
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.parsing.units import infer_unit

_MIN_VALUE_COUNT = 10  # a sparse column with fewer values in the sample is read ahead


class TableTypes(NamedTuple):
    sample: ColumnSample
    parsers: dict[str, CellParser]  # for all columns
    sparse_columns: set[str]  # numeric, but empty in most of the first records


def infer_table_types(reader: TableReader, options: ColumnOptions) -> TableTypes:
    """Infer the types. Sparse columns are numeric only if `options` fill missing values."""
    sample, markers = reader.schema.sample, MissingValueMarkers(options.missing)
    texts = {name: sample.get_texts(name) for name in sample.names}
    values = {
        name: [text for text in texts[name] if not markers.is_missing(text)]
        for name in sample.names
    }
    candidates = [
        name
        for name in sample.names
        if name not in sample.numeric_columns and name not in reader.schema.auxiliary_columns
    ]
    sparse_columns = {name for name in candidates if 2 * len(values[name]) < len(texts[name])}
    unknown_columns: list[str] = []
    if options.columns is None and options.fills_missing_values:
        unknown_columns = _read_ahead(reader, sorted(sparse_columns), values, markers)
    elif options.columns is None:
        candidates = [name for name in candidates if name not in sparse_columns]
    parsers = {
        name: CellParser(reader.schema.style, markers, infer_unit(values[name]))
        for name in sample.names
    }
    numeric_columns = {
        name
        for name in candidates
        if parsers[name].unit or name in unknown_columns or _is_mostly_numeric(values[name])
    }
    sparse_columns &= numeric_columns
    texts |= {name: values[name] for name in sparse_columns if values[name]}
    sample = ColumnSample(
        sample.names, {*sample.numeric_columns, *numeric_columns}, texts.__getitem__
    )
    return TableTypes(sample, parsers, sparse_columns)


def _is_mostly_numeric(values: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(parse_candidates, values))) > len(values)


def _read_ahead(
    reader: TableReader,
    names: list[str],
    values: dict[str, list[str]],
    markers: MissingValueMarkers,
) -> list[str]:
    """Replace too few `values` with more. Return the names whose first value may be unread."""
    found: dict[str, list[str]] = {
        name: [] for name in names if len(values[name]) < _MIN_VALUE_COUNT
    }
    has_unread_rows = False
    for batch in reader.peek_columns(list(found)) if found else ():
        if batch is None:
            has_unread_rows = True
            break
        for name, found_values in found.items():
            if len(found_values) < _MIN_VALUE_COUNT:
                texts, codes = batch.texts[name]
                is_present = np.array([not markers.is_missing(text or "") for text in texts], bool)
                first_codes = codes[is_present[codes]][:SAMPLE_SIZE].tolist()
                found_values += (texts[code] or "" for code in first_codes)
        if min(map(len, found.values())) >= _MIN_VALUE_COUNT:
            break
    values |= {name: max(values[name], found[name], key=len) for name in found}
    return [name for name in found if has_unread_rows and not values[name]]
