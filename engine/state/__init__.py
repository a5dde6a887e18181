"""The native state of a detector and of each of its keys."""
