"""Compilation: decorators, the cache, pointers and SIMD. The only user of numba's internals."""
