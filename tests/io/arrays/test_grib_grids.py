"""The places of GRIB values, against WMO's definition of the scanning modes."""

import eccodes
import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr

WESTWARD, NORTHWARD, BY_COLUMNS, ALTERNATING = 128, 64, 32, 16
COLUMNS, ROWS = 4, 3
RADIUS = 6_371_229  # of the earth of shape 6


def encoded(sample, values, mode, **keys):
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, each in keys.items():
        eccodes.codes_set(handle, key, each)
    if values is not None:
        eccodes.codes_set_values(handle, np.array(values, float))
    eccodes.codes_set(handle, "scanningMode", mode)
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message


def opened(tmp_path, *messages):
    (tmp_path / "a.grib").write_bytes(b"".join(messages))
    return fr.open_observation(tmp_path / "a.grib")


def walk(mode):
    """For each value in turn, its steps east and north of the first."""
    lines, length = (COLUMNS, ROWS) if mode & BY_COLUMNS else (ROWS, COLUMNS)
    steps = []
    for line in range(lines):
        is_back = mode & ALTERNATING and line % 2
        for point in reversed(range(length)) if is_back else range(length):
            steps.append((line, point) if mode & BY_COLUMNS else (point, line))
    east, north = np.array(steps).T
    return -east if mode & WESTWARD else east, north if mode & NORTHWARD else -north


def corners(north, east):
    ends = {"latitude": north, "longitude": east}
    first = {f"{kind}OfFirstGridPointInDegrees": float(each[0]) for kind, each in ends.items()}
    last = {f"{kind}OfLastGridPointInDegrees": float(each[-1]) for kind, each in ends.items()}
    return first | last


def assert_placed(grid, north, east):
    """The value k lies at the place k."""
    values, latitude, longitude = (
        each.values.ravel() for each in xr.broadcast(grid, grid.latitude, grid.longitude)
    )
    order = values.argsort()
    np.testing.assert_allclose(values[order], np.arange(len(north)), atol=0.01)
    np.testing.assert_allclose(latitude[order], north, atol=2e-3)
    np.testing.assert_allclose((longitude[order] - east + 180) % 360, 180, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "edition"), [("regular_ll", 1), ("regular_ll", 2), ("regular_gg", 1), ("rotated_ll", 2)]
)
def test_values_lie_where_each_scanning_mode_puts_them(tmp_path, kind, edition):
    gaussian = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0]))
    for mode in range(0, 256, 32 if edition == 1 else 16):
        columns, rows = walk(mode)
        north, east = gaussian[50 + rows] if kind == "regular_gg" else 50.0 + rows, 10.0 + columns
        along = np.lexsort((abs(columns), abs(rows)))
        keys = {"Ni": COLUMNS, "Nj": ROWS, "iDirectionIncrementInDegrees": 1}
        keys |= corners(north[along], east[along])
        keys |= {"N": 32} if kind == "regular_gg" else {"jDirectionIncrementInDegrees": 1}
        if kind == "rotated_ll":  # This pole turns the grid 20° east.
            keys |= {"latitudeOfSouthernPoleInDegrees": -90, "longitudeOfSouthernPoleInDegrees": 20}
            east = east + 20
        grid = opened(tmp_path, encoded(f"{kind}_sfc_grib{edition}", range(east.size), mode, **keys))
        assert_placed(grid, north, east)


def box(first, last, count, step=1, edition=2, **keys):
    keys |= {"Ni": count, "Nj": 1, "iDirectionIncrementInDegrees": abs(step)} | corners([50], [first, last])
    return encoded(f"regular_ll_sfc_grib{edition}", range(count), WESTWARD * (step < 0), **keys)


@pytest.mark.parametrize(
    ("edition", "first", "last", "count", "step"),
    [
        (2, 357, 0, 4, 1),
        (2, 358, 1, 4, 1),
        (2, 355, 5, 11, 1),
        (2, 180, 179.5, 720, 0.5),
        (2, 0, 360, 5, 90),
        (2, 1, 358, 4, -1),
        (2, 0, 357, 4, -1),
        (2, 359, 0, 360, -1),
        (2, 7, 7, 1, 1),
        (1, 178, -179, 4, 1),
        (1, -179, 178, 4, -1),
        (1, 0, -2.5, 144, 2.5),
        (1, -180, 180, 7, 60),
    ],
)
def test_longitudes_run_on_across_greenwich_and_the_date_line(tmp_path, edition, first, last, count, step):
    grid = opened(tmp_path, box(first, last, count, step, edition))
    assert_placed(grid, np.full(count, 50), first + step * np.arange(count))
    np.testing.assert_allclose(np.diff(grid.longitude), step)


def test_neither_cfgrib_nor_we_get_the_axes_that_the_other_has_read(tmp_path):
    (path := tmp_path / "b.grib").write_bytes(box(13, 11, 3, -1))
    theirs = xr.load_dataarray(path, engine="cfgrib", indexpath="", decode_timedelta=False)
    assert fr.open_observation(path).longitude.values.tolist() == [13, 12, 11]
    again = xr.load_dataarray(path, engine="cfgrib", indexpath="", decode_timedelta=False)
    xr.testing.assert_equal(theirs, again)


def test_runs_that_scan_in_opposite_directions_are_joined_by_place(tmp_path):
    grid = opened(tmp_path, box(358, 0, 3, dataDate=20240101), box(0, 358, 3, -1, dataDate=20240102))
    sites = xr.Dataset({"latitude": ("site", [50.0] * 3), "longitude": ("site", [-2.0, -1, 0])})
    assert fr.at_sites(grid, sites).transpose("time", "site").values.tolist() == [[0, 1, 2], [2, 1, 0]]


def projected(kind, mode):
    """Its first point is at 60° N on the central meridian, and its step is 100 km there."""
    keys = {"gridType": kind, "shapeOfTheEarth": 6, "Nx": COLUMNS, "Ny": ROWS, "LaDInDegrees": 60}
    keys |= {"latitudeOfFirstGridPointInDegrees": 60, "longitudeOfFirstGridPointInDegrees": 10}
    keys |= {
        "mercator": {"DiInMetres": 1e5, "DjInMetres": 1e5, "orientationOfTheGridInDegrees": 0},
        "polar_stereographic": {"DxInMetres": 1e5, "DyInMetres": 1e5, "orientationOfTheGridInDegrees": 10},
        "lambert": {"DxInMetres": 1e5, "DyInMetres": 1e5, "LoVInDegrees": 10},
    }[kind]
    keys |= {"Latin1InDegrees": 60, "Latin2InDegrees": 60} if kind == "lambert" else {}
    return encoded("regular_ll_sfc_grib2", range(COLUMNS * ROWS), mode, **keys)


def unprojected(kind, x, y):
    """Snyder's formulas for the sphere, with x and y in radii from the first point."""
    parallel = np.radians(60)
    if kind == "mercator":
        stretched = np.arcsinh(np.tan(parallel)) + y / np.cos(parallel)
        return np.degrees(np.arctan(np.sinh(stretched))), 10 + np.degrees(x / np.cos(parallel))
    cone = np.sin(parallel) if kind == "lambert" else 1
    first = np.cos(parallel) / cone
    half_angle = np.tan(np.radians(15)) * (np.hypot(x, first - y) / first) ** (1 / cone)
    return 90 - 2 * np.degrees(np.arctan(half_angle)), 10 + np.degrees(np.arctan2(x, first - y)) / cone


@pytest.mark.parametrize("kind", ["lambert", "polar_stereographic", "mercator"])
def test_a_projected_grid_is_placed_if_it_starts_in_the_south_west_and_otherwise_refused(tmp_path, kind):
    for mode in range(NORTHWARD, WESTWARD, ALTERNATING):
        x, y = (steps * 1e5 / RADIUS for steps in walk(mode))
        assert_placed(opened(tmp_path, projected(kind, mode)), *unprojected(kind, x, y))
    for mode in (0, WESTWARD + NORTHWARD, NORTHWARD + 8):
        with pytest.raises(fr.InputError, match=f"scanning mode {mode}"):
            opened(tmp_path, projected(kind, mode))


def test_a_reduced_grid_is_read_in_its_usual_order_only(tmp_path):
    grid = opened(tmp_path, encoded("reduced_gg_pl_32_grib2", None, 0))
    north = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0]))
    np.testing.assert_allclose(grid.latitude[[0, -1]], north[[-1, 0]])
    for mode in (WESTWARD, NORTHWARD, ALTERNATING):
        with pytest.raises(fr.InputError, match="scanning mode"):
            opened(tmp_path, encoded("reduced_gg_pl_32_grib2", None, mode))
