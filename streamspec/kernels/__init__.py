"""Compiled loops. All numba and LLVM code is in this package."""
