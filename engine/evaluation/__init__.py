"""Runs trials of settings on an in-memory stream, and measures the reports against labels."""
