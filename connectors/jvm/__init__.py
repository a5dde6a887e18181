"""Jars, child processes and the local broker."""
