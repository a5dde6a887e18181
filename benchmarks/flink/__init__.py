"""Benchmarks of the Flink job."""
