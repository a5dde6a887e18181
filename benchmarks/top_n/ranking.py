"""`top_outliers`, compared with libraries that find every record's k-th neighbor."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree

from benchmarks.streaming.datasets import load_stream
from benchmarks.support.sections import BenchmarkOptions, BenchmarkTable, TableRow
from benchmarks.support.timing import get_cpu_seconds, measure_cpu_seconds, run_interleaved
from benchmarks.top_n.datasets import (
    generate_embeddings,
    generate_noise,
    load_batch_dataset,
    scale_min_max,
)
from farpoint import top_outliers
from farpoint.engine.arrays import Floats

K, QUERIES_PER_CALL, PEER_SECONDS = 5, 512, 1.0
PYKDTREE_MAX_COLUMNS = 127  # its limit
LOW_DIMENSIONAL_CASES = {
    name: lambda name=name: load_batch_dataset(name)[0]
    for name in ("mammography", "shuttle", "http", "smtp", "cover")
}
HIGH_DIMENSIONAL_CASES = {
    "kdd_tcp": lambda: load_batch_dataset("kdd_tcp")[0],
    "fc": partial(load_stream, "fc"),
    "embeddings": partial(generate_embeddings, 50_000, 384),
    "noise": partial(generate_noise, 20_000, 384),
}

type NeighborIndex = tuple[Floats, Callable[[Floats], object]]  # (queries, search function)


def _build_ckdtree(points: Floats) -> NeighborIndex:
    tree = cKDTree(points, leafsize=32, balanced_tree=False)
    return points[tree.indices], partial(tree.query, k=[K + 1])


def _build_pykdtree(points: Floats) -> NeighborIndex:
    return points, partial(KDTree(points).query, k=K + 1)


def _build_faiss_index(points: Floats) -> NeighborIndex:
    index, float32_points = faiss.IndexFlatL2(points.shape[1]), points.astype(np.float32)
    index.add(float32_points)
    return float32_points, partial(index.search, k=K + 1)


def build_tables(options: BenchmarkOptions) -> Iterator[BenchmarkTable]:
    trees = {"cKDTree": _build_ckdtree, "pykdtree": _build_pykdtree}
    method = (
        f"Milliseconds for the top 30 at k = {K}, min-max scaled. A peer is timed on its build and "
        f"on up to {PEER_SECONDS:g} s of its queries, in batches of {QUERIES_PER_CALL} from random "
        "offsets, scaled up to all records. Text columns are dictionary-encoded for all."
    )
    for title, cases, peers in (
        ("few", LOW_DIMENSIONAL_CASES, trees),
        ("many", HIGH_DIMENSIONAL_CASES, trees | {"faiss": _build_faiss_index}),
    ):
        rows = [
            _compare_with_peers(name, load_points(), peers, options)
            for name, load_points in options.select_cases(cases)
        ]
        if rows:
            rows.append(
                {
                    "data": "geometric mean",
                    "speedup": geometric_mean(row["speedup"] for row in rows),
                }
            )
        yield BenchmarkTable(f"Top-n with {title} columns", method, rows)
    record_count = 100_000 if options.is_quick else 10_000_000
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        yield BenchmarkTable(
            "Top-n at scale",
            "Normal noise, in a new process. Seconds are wall time. Memory is the growth of the "
            "process's peak, the data included, over the data's size.",
            [
                pool.apply(_measure_large_input, (record_count, thread_count))
                for _, thread_count in options.select_cases({"1 core": 1, "2 cores": 2})
            ],
        )


def _compare_with_peers(
    name: str, points: Floats, peers: dict, options: BenchmarkOptions
) -> TableRow:
    points = points[:3_000] if options.is_quick else points
    if points.shape[1] > PYKDTREE_MAX_COLUMNS:
        peers = {
            peer: build_index
            for peer, build_index in peers.items()
            if build_index is not _build_pykdtree
        }
    scaled, budget_seconds = scale_min_max(points), options.scale_budget(PEER_SECONDS)
    top = top_outliers(points, k=K, threads=1)
    for index, score in zip(top.indices[[0, -1]], top.scores[[0, -1]], strict=True):
        if not np.isclose(np.sort(np.linalg.norm(scaled - scaled[index], axis=1))[K], score):
            raise AssertionError(f"{name}: record {index} has the wrong score")
    trials = {
        peer: partial(_time_peer, build_index, scaled, budget_seconds)
        for peer, build_index in peers.items()
    }
    trials["Farpoint"] = partial(measure_cpu_seconds, partial(top_outliers, points, k=K, threads=1))
    seconds = run_interleaved(trials, 3 * budget_seconds)
    return {
        "data": name,
        "shape": "{:,} x {}".format(*points.shape),
        **{method: 1e3 * elapsed for method, elapsed in seconds.items()},
        "speedup": min(map(seconds.get, peers)) / seconds["Farpoint"],
    }


def _time_peer(
    build_index: Callable[[Floats], NeighborIndex], points: Floats, budget_seconds: float
) -> float:
    start_seconds = get_cpu_seconds()
    queries, search = build_index(points)
    query_start_seconds, query_count = get_cpu_seconds(), 0
    for start in np.random.default_rng(0).permutation(range(0, len(points), QUERIES_PER_CALL)):
        batch = queries[start : start + QUERIES_PER_CALL]
        search(batch)
        query_count += len(batch)
        if get_cpu_seconds() - query_start_seconds > budget_seconds:
            break
    return (
        query_start_seconds
        - start_seconds
        + (get_cpu_seconds() - query_start_seconds) * len(points) / query_count
    )


def _measure_large_input(record_count: int, threads: int) -> TableRow:
    top_outliers(generate_noise(100, 10))
    initial_peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    points, start_seconds = generate_noise(record_count, 10), time.perf_counter()
    top_outliers(points, threads=threads)
    seconds = time.perf_counter() - start_seconds
    growth_bytes = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak_kib)
    shape = f"{record_count:,} x 10"
    return {
        "shape": shape,
        "threads": threads,
        "seconds": seconds,
        "memory": growth_bytes / points.nbytes,
    }
