"""Benchmarks of alert quality."""
