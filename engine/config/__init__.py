"""Detection and ranking settings. No module here imports numba."""
