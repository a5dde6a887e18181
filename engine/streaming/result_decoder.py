"""Decodes the compiled engine's output into columnar results."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from farpoint.engine.arrays import Ints, Key, unpack_bits
from farpoint.engine.results import MarkedRecords, Reports, Windows
from farpoint.engine.state.context import ARRIVAL, WINDOW_ROW_WIDTH, DetectorContext
from farpoint.engine.state.reorder_buffer import MARK_BITS, MARK_MASK, TIMESTAMP_FIELD
from farpoint.engine.string_table import StringTable
from farpoint.engine.windows import result_buffer as layout


class ResultDecoder:
    """Decodes result rows and sorts them by trigger, since the engine writes them key by key."""

    def __init__(
        self,
        context: DetectorContext,
        column_count: int,
        string_table: StringTable,
        query_names: list[str] | None,
    ) -> None:
        self._context, self._column_count, self._string_table = context, column_count, string_table
        self._query_names = None if query_names is None else np.array(query_names, object)
        explanation_width = column_count * context.is_explaining
        widths = [layout.REPORT_HEADER_WIDTH, column_count, context.metadata_width]
        self._report_section_ends = list(
            accumulate([*widths, explanation_width, explanation_width])
        )
        # Results with the same trigger are sorted by query name.
        self._query_sort_keys = np.argsort(np.argsort(query_names or [""]))

    def decode(self, output: Ints, rows_end: int, keys: Sequence[Key]) -> Reports | Windows:
        if self._context.is_reporting:
            return self.decode_reports(output, keys)
        return self.decode_windows(output, rows_end, keys)

    def decode_reports(self, output: Ints, keys: Sequence[Key]) -> Reports:
        rows = output.reshape(-1, self._report_section_ends[-1])
        rows = rows[
            self._argsort_rows(rows, rows[:, layout.POSITION], rows[:, layout.CAUSE] != ARRIVAL)
        ]
        floats = rows.view(np.float64)
        values, metadata, shares, usual_values = (
            floats[:, start:end] for start, end in pairwise(self._report_section_ends)
        )
        texts = self._string_table.decode(
            [table for table in (values, usual_values) if table.shape[1]]
        )
        mask, source_ids = np.split(
            metadata.view(np.int64)[:, : self._context.source_id_count],
            [self._context.mask_width],
            1,
        )
        if self._context.mask_width:
            values[unpack_bits(mask, self._column_count)] = np.nan
        reports = Reports(
            keys=_look_up_keys(rows[:, layout.KEY_INDEX], keys),
            positions=rows[:, layout.POSITION],
            causes=rows[:, layout.CAUSE],
            scores=floats[:, layout.SCORE],
            neighbor_counts=rows[:, layout.NEIGHBOR_COUNT],
            values=values,
            source_ids=source_ids,
            shares=shares,
            usual_values=usual_values,
            triggers=rows[:, layout.TRIGGER],
            texts=texts,
            queries=self._get_query_names(rows),
        )
        if not self._context.is_timed:
            return reports
        timestamps = metadata.view(np.int64)[:, TIMESTAMP_FIELD]
        return reports._replace(
            times=timestamps >> MARK_BITS,
            marks=timestamps & MARK_MASK,
            trigger_times=rows[:, layout.TRIGGER_TIME] >> 1,
        )

    def decode_windows(self, output: Ints, rows_end: int, keys: Sequence[Key]) -> Windows:
        unsorted = output[:rows_end].reshape(-1, WINDOW_ROW_WIDTH)
        unsorted = unsorted[unsorted[:, layout.OUTLIER_COUNT] >= 0]  # others had k records or fewer
        order = self._argsort_rows(unsorted)
        rows = unsorted[order]
        outlier_counts = rows[:, layout.OUTLIER_COUNT]
        bounds = np.concatenate(([0], np.cumsum(outlier_counts)))
        shifts = rows_end + np.cumsum(unsorted[:, layout.OUTLIER_COUNT])[order] - bounds[1:]
        return Windows(
            keys=_look_up_keys(rows[:, layout.KEY_INDEX], keys),
            starts=rows[:, layout.START],
            ends=rows[:, layout.END],
            bounds=bounds,
            outliers=output[np.arange(len(output) - rows_end) + np.repeat(shifts, outlier_counts)],
            is_partial=rows[:, layout.IS_PARTIAL] != 0,
            triggers=rows[:, layout.TRIGGER],
            queries=self._get_query_names(rows),
            trigger_times=rows[:, layout.TRIGGER_TIME] >> 1 if self._context.is_timed else None,
        )

    def decode_marked_records(self, rows: Ints) -> MarkedRecords:
        timestamps, values = rows[:, 0], rows.view(np.float64)[:, 1:]
        return MarkedRecords(timestamps & MARK_MASK, timestamps >> MARK_BITS, values)

    def _argsort_rows(self, rows: Ints, *tie_breakers: np.ndarray) -> Ints:
        if self._query_names is None and not self._context.is_timed:
            return np.argsort(rows[:, layout.TRIGGER], kind="stable")
        query_order = self._query_sort_keys[rows[:, layout.QUERY_INDEX]]
        times = [rows[:, layout.TRIGGER_TIME]] * self._context.is_timed
        return np.lexsort((*tie_breakers, query_order, *times, rows[:, layout.TRIGGER]))

    def _get_query_names(self, rows: Ints) -> list[str] | None:
        if self._query_names is None:
            return None
        return list(self._query_names[rows[:, layout.QUERY_INDEX]].tolist())


def _look_up_keys(key_indices: Ints, keys: Sequence[Key]) -> list[Key]:
    return list(map(keys.__getitem__, key_indices.tolist()))
