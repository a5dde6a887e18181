"""Benchmarks of top-n ranking."""
