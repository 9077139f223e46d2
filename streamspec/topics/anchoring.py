"""Share each word among the anchors."""

from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.types import Floats


def split_by_anchors(
    rows: Floats, totals: Floats, extremes: ExtremePoints, steps: int, device: Device
) -> tuple[Floats, dict[str, float]]:
    """Each word's count, shared among as many anchors as `rows` has columns; and the residuals."""
    selection = (rows[extremes.words], totals @ rows / totals.sum(), extremes.solid_angles)
    candidates, centre, solid_angles = (device.put(part.astype(rows.dtype)) for part in selection)
    anchors = select_anchors(candidates, centre, solid_angles, rows.shape[1])
    corners = device.namespace.take(candidates, anchors.value, axis=0)
    splits = simplex_least_squares(corners @ corners.T, device.put(rows) @ corners.T, steps)
    residuals = {"anchors": anchors.residual, "simplex": splits.residual}
    return to_host(splits.value) * totals[:, None], residuals
