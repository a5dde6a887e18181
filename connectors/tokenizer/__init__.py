"""Compiled parsers that turn batches of messages into arrays of JSON tokens."""
