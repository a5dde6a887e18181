"""Resolve the local times that occur twice when clocks are set back, from the order of rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farpoint.connectors.parsing.time_zones import MINUTE_MS, REPEAT_MARGIN_MS, Instants
from farpoint.engine.arrays import Ints, Key

_TOLERANCE_MS = 5 * MINUTE_MS  # a row that is out of order by less is not a change of the clock
_MAX_STEP_MS = 3 * REPEAT_MARGIN_MS  # a row that is further away belongs to another change


class _KeyState(NamedTuple):
    time: int
    direction: int  # 1 for oldest first, -1 for newest first, 0 outside the repeated hour
    last_step: int  # in milliseconds
    min_step: int  # of the last two steps


class RepeatedHourResolver:
    """Selects the occurrence that continues the order of each key's rows.

    A row's result depends only on the rows before it and on `sample_times`, the input's first
    times. Only rows within hours of a change of the clock are visited in Python.
    """

    def __init__(self, sample_times: Ints) -> None:
        self._states: dict[Key, _KeyState] = {}
        # Forward steps minus backward steps: the direction for a key with no preceding row.
        self._trend = int(np.sign(np.diff(sample_times)).sum())
        self._last_time = sample_times[:1]

    def resolve_times(self, instants: Instants, rows: Ints, get_key: Callable[[int], Key]) -> None:
        """Overwrite `instants.first` at `rows` with the selected occurrences."""
        if not len(rows):
            return
        times = instants.first[rows]
        steps = np.diff(times, prepend=self._last_time if len(self._last_time) else times[:1])
        trends = self._trend + np.cumsum(np.sign(steps))
        self._trend, self._last_time = int(trends[-1]), times[-1:]
        is_near = instants.is_near_repeat[rows]
        rows = rows[is_near]
        instants.first[rows] = list(
            map(
                self._select_time,
                map(get_key, rows.tolist()),
                times[is_near].tolist(),
                instants.second[rows].tolist(),
                trends[is_near].tolist(),
            )
        )

    def _select_time(self, key: Key, first: int, second: int, trend: int) -> int:
        state = self._states.get(key)
        if state is None or abs(first - state.time) > _MAX_STEP_MS:
            direction = 0 if first == second else 1 if trend >= 0 else -1
            time = second if direction < 0 else first
            self._states[key] = _KeyState(time, direction, _MAX_STEP_MS, 0)
            return time
        time, direction = first, 0
        if first != second:
            direction = state.direction or (1 if state.time < first else -1)
            time, alternative = (first, second) if direction > 0 else (second, first)
            # With one row an hour, the local time repeats instead of stepping back.
            is_hourly = state.direction and state.min_step >= second - first - _TOLERANCE_MS
            min_step = _TOLERANCE_MS if is_hourly else -_TOLERANCE_MS
            # A sparser regular series may have no row in the hour that it reaches first.
            is_regular_step = abs(alternative - state.time) == state.last_step == state.min_step
            if direction * (time - state.time) < min_step or is_regular_step:
                time = alternative
        step = abs(time - state.time)
        self._states[key] = _KeyState(time, direction, step, min(step, state.last_step))
        return time
