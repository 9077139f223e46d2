"""What stands for a GPU where there is none: the second device of array-api-strict.

Like a GPU, it refuses every conversion to NumPy and every mix of devices.
"""

from contextlib import contextmanager
from copy import copy
from unittest.mock import patch

import array_api_strict as xp
import numpy as np
from scipy.sparse import csr_array

from streamspec.solvers.device import Device

PLACE = xp.Device("device1")


class StrictCsr:
    """SciPy's products on the strict device. It takes no more than CuPy's `csr_matrix`."""

    def __init__(self, arrays, shape):
        data, indices, indptr = arrays
        assert {array.device for array in arrays} == {PLACE}
        assert data.dtype in (xp.float32, xp.float64)
        assert indices.dtype == indptr.dtype == xp.int32
        self._matrix = csr_array(tuple(array._array for array in arrays), shape=shape)

    @property
    def T(self):
        transposed = copy(self)
        transposed._matrix = self._matrix.T
        return transposed

    def __matmul__(self, dense):
        assert dense.device == PLACE
        return type(dense)._new(self._matrix @ dense._array, PLACE)


STRICT = Device(xp, PLACE, StrictCsr)


@contextmanager
def count_transfers():
    """Yield two lists, which get the bytes of each array that is sent, and that is fetched."""
    kind, sent, fetched = type(STRICT.put(0)), [], []
    asarray, to_device = xp.asarray, kind.to_device

    def send(given, **options):
        array = asarray(given, **options)
        if isinstance(given, np.ndarray):
            sent.append(array._array.nbytes)
        return array

    def fetch(array, place):
        fetched.append(array._array.nbytes)
        return to_device(array, place)

    with patch.object(xp, "asarray", send), patch.object(kind, "to_device", fetch):
        yield sent, fetched
