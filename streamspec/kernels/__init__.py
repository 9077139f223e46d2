"""Compiled loops. All numba and LLVM code is in this package.

A kernel takes plain arrays and checks no bounds, so its caller must pass valid indices and the
documented types. Each new combination of argument types is compiled separately.

The loops cast indices to unsigned integers, since numba otherwise tests each one for a negative
value. They are compiled with `fastmath`, so regrouping an expression can change its last bits.
"""
