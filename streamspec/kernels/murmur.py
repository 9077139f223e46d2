"""The hash by which Kafka's clients choose a key's partition: Appleby's MurmurHash2."""

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.types import Array

SEED, MULTIPLIER, MASK = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


@kernel
def hash_keys(data: Array, ends: Array) -> Array:
    """Return the 32-bit hash of each of the byte strings that end at these positions."""
    hashes, start = np.empty(len(ends), np.int64), 0
    for i, end in enumerate(ends):
        state = SEED ^ (end - start)
        for first in range(start, end, 4):
            word = 0
            for j in range(first, min(first + 4, end)):
                word |= int(data[j]) << 8 * (j - first)
            if first + 4 <= end:
                word = word * MULTIPLIER & MASK
                word = (word ^ word >> 24) * MULTIPLIER & MASK
                state = state * MULTIPLIER & MASK ^ word
            else:
                state = (state ^ word) * MULTIPLIER & MASK
        state = (state ^ state >> 13) * MULTIPLIER & MASK
        hashes[i], start = state ^ state >> 15, end
    return hashes
