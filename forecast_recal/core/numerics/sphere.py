"""Places as points, between which distances are straight lines."""

import numpy as np

from forecast_recal.core.arrays import Array

EARTH_RADIUS = 6_371_000.0  # metres


def on_sphere(latitude: Array, longitude: Array) -> Array:
    """``(..., 3)``: unit vectors."""
    north, east = np.radians(latitude), np.radians(longitude)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def nearest(known: Array, wanted: Array, count: int) -> tuple[Array, Array]:
    """``(wanted, neighbour)``: the distances and the numbers of up to `count` known points, nearest first."""
    from scipy.spatial import KDTree

    distance, number = KDTree(known).query(wanted, range(1, min(count, len(known)) + 1))
    return distance, number
