"""The Python interface of the streaming engine."""
