"""The algorithms and their settings: arrays in, arrays out, no I/O."""
