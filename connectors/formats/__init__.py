"""The message formats: how each is recognized, and its records, keys, times and values."""
