"""Find the number of topics, and their centres, from the moments of the embeddings.

A vector is its topic's centre plus spherical noise. The covariance less that noise is then the
centres' own, and so is the third central moment. Whitening and the tensor power method find the
centres, as in Hsu and Kakade, "Learning Mixtures of Spherical Gaussians".
"""

import numpy as np

from streamspec.sketches.vector_moments import VectorMoments
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.power import find_simplex
from streamspec.solvers.whitening import transform_cube, whiten
from streamspec.types import Floats

NOISE_MARGIN = 1.1
"""An eigenvalue is a topic's if it exceeds by this factor the largest that noise would give."""
N_PROBES = 4


def count_signals(moments: VectorMoments) -> tuple[int, float]:
    """Count the eigenvalues above the Marchenko-Pastur edge. Also return the noise's variance."""
    values = moments.spectrum
    n_left = len(moments.mean) - np.arange(len(values))
    noise = (moments.variance - np.cumsum(values) + values) / n_left + 1e-9
    edges = NOISE_MARGIN * noise * (1 + np.sqrt(n_left / moments.effective_size)) ** 2
    n_signals = int(np.flatnonzero(values > edges).max(initial=-1)) + 1
    return n_signals, float(noise[min(n_signals, len(noise) - 1)])


def find_centres(
    moments: VectorMoments, k: int, device: Device, rng: np.random.Generator
) -> tuple[Floats, dict[str, float]]:
    """Find up to k centres from the moments alone. Also return the solvers' residuals."""
    size, noise = len(moments.cubes), count_signals(moments)[1]
    covariance = np.diag(moments.spectrum[:size] - noise)
    if k == 1 or covariance.max() <= 0:
        return moments.mean[None], {}
    whitening = whiten(device.put(covariance), k - 1)
    skewness = transform_cube(device.put(moments.cubes / moments.weight), whitening.value.forward)
    probes = device.put(rng.normal(size=(N_PROBES, skewness.shape[0] + 1)))
    simplex = find_simplex(skewness, probes)
    offsets = moments.basis[:, :size] @ to_host(whitening.value.back @ simplex.value.vertices)
    return moments.mean + offsets.T, {"whitening": whitening.residual, "power": simplex.residual}


def has_gap(spectrum: Floats, n_signals: int) -> bool:
    """Say whether the last eigenvalue above the noise is twice the next, or there is none."""
    return not n_signals or bool(spectrum[n_signals - 1] > 2 * spectrum[n_signals:].max(initial=0))
