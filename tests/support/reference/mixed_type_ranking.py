"""Brute-force ranking of rows with numbers and text, in the output format of the commands."""

import json

import numpy as np

from support.reference.count_windows import compute_distances, compute_top_n, scale_min_max


def mixed_distances(rows, numbers, texts, scaled):
    """Return the distance matrix of `rows` on the numeric and text columns with these names."""
    points = np.array([[row[name] for name in numbers] for row in rows], float)
    codes = [np.unique([row[name] for row in rows], return_inverse=True)[1] for name in texts]
    points = np.column_stack([scale_min_max(points) if scaled else points, *codes])
    return compute_distances(points, text_column_count=len(texts))


def expected_ranking(rows, sources, *, key, numbers, texts, n, k):
    """Return each key's top n as result objects. The order of `rows` breaks ties."""
    results = []
    for key_value in sorted({row[key] for row in rows}):
        indices = [index for index, row in enumerate(rows) if row[key] == key_value]
        if len(indices) <= k:
            continue
        group = [rows[index] for index in indices]
        top = compute_top_n(mixed_distances(group, numbers, texts, scaled=True), n, k)
        for rank, (position, score) in enumerate(zip(*top, strict=True), 1):
            results.append(
                {
                    "rank": rank,
                    "position": position,
                    "score": score,
                    "key": key_value,
                    "values": {name: group[position][name] for name in numbers + texts},
                    "source": sources[indices[position]],
                }
            )
    return results


def pump_rows(row_count, seed):
    """Return rows with few distinct values, whose ranges scale exactly, so that many tie."""
    rng = np.random.default_rng(seed)
    return [
        {
            "id": f"r-{seed}-{row}",
            "pump": f"p{rng.integers(5)}",
            "mode": str(rng.choice(["idle", "run", "it's `odd`"], p=[0.6, 0.37, 0.03])),
            "rpm": int(rng.integers(9)),
            "temp": int(rng.integers(5)),
            "volts": 230,
        }
        for row in range(row_count)
    ]


def printed(process):
    """Assert that a command succeeded, and parse its standard output as JSON Lines."""
    assert process.returncode == 0, process.stderr
    return list(map(json.loads, process.stdout.splitlines()))
