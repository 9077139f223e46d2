"""Non-negative least squares for many targets at once, a coordinate at a time.

After Cichocki and Phan, "Fast Local Algorithms for Large Scale Nonnegative Matrix and Tensor
Factorizations".
"""

from collections.abc import Iterable

from array_api_compat import array_namespace

from streamspec.types import Array


def hals(gram: Array, products: Array, start: Array, coordinates: Iterable[int]) -> Array:
    """Lower ½ xᵀGx - bᵀx over x ≥ 0, for each row b of `products` and x of `start`, both (n, k).

    `gram` is (k, k), or (n, k, k) if each row has its own. The coordinates are visited in turn.
    """
    xp = array_namespace(gram, products, start)
    # By coordinate, so that each step reads and writes whole rows.
    x, b = (xp.stack(xp.unstack(part, axis=1)) for part in (start, products))
    diagonal = xp.reshape(xp.linalg.diagonal(gram), (-1, x.shape[0]))
    scales = 1 / (xp.abs(diagonal) + 1e-9 * xp.max(diagonal, axis=0) + 1e-200)  # some may be 0
    for j in coordinates:
        fitted = gram[j, :] @ x if gram.ndim == 2 else xp.vecdot(gram[:, j, :], x.T)
        x[j, :] = xp.maximum(x[j, :] + (b[j, :] - fitted) * scales[:, j], 0.0)
    return x.T
