"""Timing and output that the benchmarks share."""
