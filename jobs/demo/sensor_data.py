"""Generate sensor data for several water pumps, with injected faults."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from farpoint.engine.arrays import Floats

PUMPS = ("pump-1", "pump-2", "pump-3", "pump-4")
_COLUMNS = ("flow", "pressure", "temperature")
_LOAD_PERIOD = 120  # records between two load peaks
_FAULT_POSITIONS = (300, *range(530, 1_000, 60))
_NOISE_STANDARD_DEVIATION = 0.25
# The change in each column from the mean load to the peak load.
_AMPLITUDES = np.array([6.0, -4.0, 3.0])


class SensorFault(NamedTuple):
    key: str
    position: int
    kind: str


@dataclass(frozen=True)
class SensorData:
    values: Floats  # (position, pump, column)
    faults: list[SensorFault]

    @property
    def record_count(self) -> int:
        return len(self.values) * len(PUMPS)

    def encode_messages(self, start: int, stop: int) -> tuple[list[bytes], list[str]]:
        """Return the JSON values and the keys of every pump's records in a range of positions."""
        selected_values = self.values[start:stop]
        rows = selected_values.reshape(-1, len(_COLUMNS)).tolist()
        messages = [msgspec.json.encode(dict(zip(_COLUMNS, row, strict=True))) for row in rows]
        return messages, list(PUMPS) * len(selected_values)


def generate_sensor_data(seed: int = 7) -> SensorData:
    """Generate data that ends at the last fault. Faults cycle through the pumps and the kinds."""
    rng = np.random.default_rng(seed)
    positions = np.arange(max(_FAULT_POSITIONS) + 1)[:, None]
    load = np.sin(2 * np.pi * (positions / _LOAD_PERIOD + rng.random(len(PUMPS))))
    # Values that are normal for one pump would be outliers for the next.
    means = np.array([40.0, 55.0, 60.0]) + np.outer(np.arange(len(PUMPS)), [15.0, 5.0, -4.0])
    values = means + load[..., None] * _AMPLITUDES
    faults = []
    for fault_index, position in enumerate(_FAULT_POSITIONS):
        pump_index = fault_index % len(PUMPS)
        kind = _inject_fault(values[position, pump_index], means[pump_index], fault_index)
        faults.append(SensorFault(PUMPS[pump_index], position, kind))
    noise = rng.normal(scale=_NOISE_STANDARD_DEVIATION, size=values.shape)
    return SensorData((values + noise).round(2), faults)


def _inject_fault(record: Floats, means: Floats, fault_index: int) -> str:
    """Modify `record` in place, and return the kind of fault."""
    match fault_index % 3:
        case 0:
            record[2] += 9
            return "overheating"
        case 1:
            record[1] -= 12
            return "pressure drop"
        case _:
            # Each value is within its normal range, so no per-column threshold would detect this.
            record[:] = means + 0.8 * np.abs(_AMPLITUDES)
            return "high flow at high pressure"
