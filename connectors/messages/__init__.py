"""Decode messages, and encode results and dead letters."""
