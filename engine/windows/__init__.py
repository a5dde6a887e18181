"""Compiled per-key state, count and time windows, and queries."""
