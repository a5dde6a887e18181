"""Benchmarks of streaming detection."""
