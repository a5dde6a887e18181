"""Merge the partitions of a topic into one order."""
