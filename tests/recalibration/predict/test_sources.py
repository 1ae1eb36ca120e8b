"""Forecasts of several centres, combined. They are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main

TRAIN, TEST = slice(400), slice(403, None)


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


@pytest.fixture(scope="module")
def centres():
    """Two of similar skill, with independent errors and their own biases and sizes."""
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2020-01-01", periods=900), "lead_time": pd.to_timedelta(["1D"])}
    truth = xr.DataArray(rng.normal(10, 6, (900, 1)), coords, attrs={"units": "degC"}, name="t2m")

    def centre(bias, members):
        values = rng.normal(truth + bias)[..., None] + rng.normal(0, 0.5, (900, 1, members))
        return xr.DataArray(values, coords | {"member": np.arange(members)}, attrs=truth.attrs, name="t2m")

    return {"ecmwf": centre(2, 40), "icon": centre(-3, 10)}, truth


@pytest.mark.parametrize("options", [{}, {"method": "emos"}, {"adaptive": True}], ids=str)
def test_two_sources_beat_either_and_a_late_one_costs_only_its_own_worth(centres, options, tmp_path):
    sources, truth = centres
    both = fr.combine(sources)
    fr.fit(both[TRAIN], truth, **options).save(tmp_path / "model.nc")
    model, context = fr.load(tmp_path / "model.nc"), {"members": 30, "history": (both, truth)}
    together = mean_crps(model.predict(both[TEST], **context), truth)
    for name, own in sources.items():
        alone = fr.fit(own[TRAIN], truth, **options).predict(own[TEST], members=30, history=(own, truth))
        assert together < 0.8 * mean_crps(alone, truth)
        for late in (fr.combine({name: own}), both.where(both.source == name)):
            found = mean_crps(model.predict(late[TEST], **context), truth)
            assert found == pytest.approx(mean_crps(alone, truth), rel=0.01)


def test_of_three_sources_any_subset_gets_a_fit_of_its_own(centres):
    sources, truth = centres
    centre = truth + np.random.default_rng(1).normal(size=truth.shape)
    third = sources["icon"] - sources["icon"].mean("member") + centre
    sources = sources | {"gfs": third}
    model = fr.fit(fr.combine(sources)[TRAIN], truth, method="emos")
    for names in (["ecmwf", "gfs", "icon"], ["gfs", "icon"], ["gfs"]):
        arrived = fr.combine({name: sources[name] for name in names})
        best = 1 / np.sqrt(np.pi * len(names))  # the CRPS of a normal error with the variance 1 / n
        assert mean_crps(model.predict(arrived[TEST], members=30), truth) == pytest.approx(best, rel=0.1)


def test_each_case_gets_the_fit_for_the_sources_that_it_has(centres, assert_flags):
    sources, truth = centres
    gappy = fr.combine({"icon": sources["icon"][:-5], "ecmwf": sources["ecmwf"][2:]})
    model = fr.fit(fr.combine(sources)[TRAIN], truth)
    found = model.distribution(gappy).mean()
    assert_flags(found, missing_input=gappy.isnull().any("member"))
    for rows, names in (
        (slice(2), ["icon"]),
        (slice(2, -5), ["ecmwf", "icon"]),
        (slice(-5, None), ["ecmwf"]),
    ):
        expected = model.distribution(fr.combine({name: sources[name][rows] for name in names})).mean()
        xr.testing.assert_allclose(found[rows], expected, atol=0.02)
    xr.testing.assert_allclose(model.predict(gappy.chunk(time=500)), model.predict(gappy))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_backtest_copes_with_a_late_source(centres, lazy):
    sources, truth = centres
    both = fr.combine({"ecmwf": sources["ecmwf"][:260], "icon": sources["icon"][:230]})
    found = fr.backtest(both.chunk() if lazy else both, truth, start=both.time[200].values, refit_every="90D")
    expected = fr.fit(both[:200], truth).predict(both[200:])
    xr.testing.assert_allclose(found.drop_vars("recalibrated"), expected)
    assert found.recalibrated.all()


def test_sources_are_joined_by_label_however_they_spell_it():
    days, hours = (
        pd.date_range("2020-01-01", periods=3),
        xr.Variable("lead_time", [24, 48], {"units": "hours"}),
    )
    first = xr.DataArray(
        np.arange(16.0).reshape(2, 2, 2, 2),
        {"time": days[:2], "lead_time": hours, "lat": [47.1, 47.2], "member": [7, 8]},
    ).assign_coords(elevation=("lat", [500, 600]))
    coords = {"lat": np.float32([47.2, 47.1]), "init": days[1:], "step": pd.to_timedelta(["2D"])}
    second = xr.DataArray(np.array([[[-1.0], [-2]], [[-3], [-4]]]), coords)
    both = fr.combine({"a": first, "b": second})
    assert dict(both.sizes) == {"time": 3, "lead_time": 2, "lat": 2, "member": 3}
    np.testing.assert_array_equal(
        both.sel(lat=47.1, lead_time="2D"), [[4, 5, np.nan], [12, 13, -3], [np.nan, np.nan, -4]]
    )
    assert (both.source.values.tolist(), both.source_member.values.tolist()) == (
        ["a", "a", "b"],
        ["7", "8", "0"],
    )
    assert both.elevation.values.tolist() == [500, 600]
    xr.testing.assert_equal(
        fr.combine({"a": first.to_dataset(name="x"), "b": second.to_dataset(name="x")}).x, both
    )


MISTAKES = {
    "'ecmwf' is in 'degC' and the source 'icon' in 'K'": lambda a, b: (a, b.assign_attrs(units="K")),
    "Give the same run": lambda a, b: (a[0], b[1]),
    "No 'time' in common": lambda a, b: (a[:5], b[5:]),
    "calendar 'noleap'": lambda a, b: (a, b.convert_calendar("noleap")),
    "lacks 'station'": lambda a, b: (a, b.expand_dims(station=["x", "y"])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_sources_that_do_not_belong_together_are_refused(centres, message):
    with pytest.raises(fr.InputError, match=message):
        fr.combine(dict(zip(centres[0], MISTAKES[message](*centres[0].values()), strict=True)))


def test_a_forecast_must_say_which_known_source_it_is_from(centres):
    sources, truth = centres
    model = fr.fit(fr.combine(sources)[:100], truth)
    with pytest.raises(fr.InputError, match="does not say which"):
        model.predict(sources["icon"])
    with pytest.raises(fr.InputError, match=r"not seen the sources \['gfs'\]"):
        model.predict(fr.combine({"gfs": sources["icon"]}))


def test_the_commands_take_named_sources_and_keep_their_files(centres, tmp_path, monkeypatch):
    sources, truth = centres
    monkeypatch.chdir(tmp_path)
    for name, data in {"a.nc": sources["ecmwf"][:100], "b.csv": sources["icon"][:100], "o.nc": truth}.items():
        fr.write(data, name)
    for line in ("fit ecmwf=a.nc,icon=b.csv o.nc -o m.nc", "apply m.nc icon=b.csv -o out.nc"):
        assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    expected = fr.fit(fr.combine(sources)[:100], truth).predict(fr.combine({"icon": sources["icon"][:100]}))
    np.testing.assert_allclose(fr.open_forecast("out.nc"), expected, atol=1e-4)
    assert "overwrite the input" in CliRunner().invoke(main, "apply m.nc ecmwf=a.nc -o a.nc").stderr
    assert "as in ecmwf=FILE" in CliRunner().invoke(main, "apply m.nc a.nc -o other.nc").stderr


def test_a_combined_covariate_goes_with_its_source(centres):
    sources, truth = centres
    cloud = {
        "ecmwf": truth + 0 * sources["ecmwf"] + 0.3 * sources["icon"].mean("member"),
        "icon": 2 * sources["ecmwf"] + 50,
    }
    cloud = {name: each.drop_attrs().rename("cloud") for name, each in cloud.items()}
    model = fr.fit(fr.combine(sources)[TRAIN], truth, covariates=fr.combine(cloud), method="emos")
    alone = fr.fit(sources["ecmwf"][TRAIN], truth, covariates=cloud["ecmwf"], method="emos")
    found = model.predict(
        fr.combine({"ecmwf": sources["ecmwf"]}), covariates=fr.combine({"ecmwf": cloud["ecmwf"]})
    )
    expected = alone.predict(sources["ecmwf"], covariates=cloud["ecmwf"])
    assert mean_crps(found, truth) == pytest.approx(mean_crps(expected, truth), rel=0.02)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda days: days + pd.to_timedelta([0, 3, -3], "us"),
        lambda days: days.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda days: xr.date_range(str(days[0]), periods=3, use_cftime=True),
    ],
    ids=["rounding", "zone", "cftime"],
)
def test_sources_are_joined_by_instant_however_they_write_their_issue_times(centres, rewrite):
    a, b = centres[0]["ecmwf"][:3], centres[0]["icon"][1:4]
    found = fr.combine({"a": a, "b": b.assign_coords(time=rewrite(b.indexes["time"]))})
    xr.testing.assert_equal(found, fr.combine({"a": a, "b": b}))


def test_later_sources_are_joined_by_instant_at_runs_that_the_first_lacks(centres):
    early, late = centres[0]["ecmwf"][:2], centres[0]["icon"][1:4]
    rounded = late.assign_coords(time=late.indexes["time"] + pd.to_timedelta([0, 3, -3], "us"))
    found = fr.combine({"a": early, "b": late, "c": rounded})
    xr.testing.assert_equal(found, fr.combine({"a": early, "b": late, "c": late}))
