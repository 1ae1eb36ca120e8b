import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import forecast_recal as fr
from forecast_recal.cli import main

NAME = {"standard_name": "wind_from_direction"}
REFUSAL = r"variable 'wdir' is a direction.*examples/wind_direction\.py"
angles = st.one_of(st.floats(-720, 720), st.sampled_from([0.0, 90.0, 180.0, 270.0, 360.0]))


def by_loops(members, observation, weights=None, fair=False):
    def angle(a, b):
        return abs(np.angle(np.exp(1j * np.radians(a - b)), deg=True))

    is_there = ~np.isnan(members)
    x, w = members[is_there], (np.ones(len(members)) if weights is None else weights)[is_there]
    w = w / w.sum()
    error = sum(w[i] * angle(x[i], observation) for i in range(len(x)))
    pairs = sum(w[i] * w[j] * angle(x[i], x[j]) for i in range(len(x)) for j in range(len(x)))
    return error - pairs / 2 / (1 - fair * w @ w)


def one_case(members, observation, **attrs):
    return fr.crps(xr.DataArray(members, dims="member", attrs=attrs), xr.DataArray(observation)).item()


def unnamed(data):
    return data.drop_attrs(deep=False)


@pytest.fixture
def wind(weather):
    return [
        unnamed(data[:40] * 40 % 360).assign_attrs(NAME, units="degree").rename("wdir") for data in weather
    ]


@given(st.lists(st.tuples(angles, st.floats(0.1, 5)), min_size=2, max_size=9), angles, st.booleans())
def test_the_circular_crps_equals_a_double_loop(members, observation, fair):
    x, w = np.array([(np.nan, 1.0), *members]).T
    forecast = xr.DataArray(x, dims="member", attrs=NAME)
    for weights in (None, w):
        found = fr.crps(forecast, xr.DataArray(observation), member_weights=weights, fair=fair)
        assert found.item() == pytest.approx(by_loops(x, observation, weights, fair), abs=1e-8)


def test_without_an_observation_or_a_member_the_score_is_missing():
    assert np.isnan([one_case([1.0], np.nan, **NAME), one_case([np.nan], 1.0, **NAME)]).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wind_to_direction", 10),
        ("sea_surface_wave_from_direction_at_variance_spectral_density_maximum", 10),
        ("sea_water_velocity_to_direction_due_to_tides", 10),
        ("direction_of_sea_ice_velocity", 10),
        ("to_direction_of_surface_downward_stress", 10),
        ("sea_surface_mean_square_upwave_slope_direction", 10),
        ("sea_surface_wave_directional_spread", 350),
        ("upward_derivative_of_wind_from_direction", 350),
        ("probability_distribution_of_wind_from_direction_over_time", 350),
        ("wind_from_direction standard_error", 350),
    ],
)
def test_the_standard_name_says_what_is_a_direction(name, expected):
    assert one_case(np.array([355], np.uint16), np.uint16(5), standard_name=name) == expected


def test_units_are_degrees_or_radians():
    for units in ("degrees", "Degree true", "degrees_true", "°"):
        assert one_case([355.0], 5.0, units=units, **NAME) == 10
    assert one_case([6.0], 0.0, units="rad", **NAME) == pytest.approx(2 * np.pi - 6)
    for units in ("m s-1", "1"):
        with pytest.raises(fr.InputError, match="degrees or radians"):
            one_case([6.0], 0.0, units=units, **NAME)


def test_from_is_not_scored_against_to(wind):
    with pytest.raises(fr.InputError, match="opposite ways"):
        fr.crps(wind[0], wind[1].assign_attrs(standard_name="wind_to_direction"))


def test_either_side_may_name_it_in_lazy_data_and_in_a_dataset(wind, weather):
    forecast, observation = wind
    expected = xr.apply_ufunc(
        by_loops, forecast[:5], fr.pair(*wind)[:5], input_core_dims=[["member"], []], vectorize=True
    )
    lazy = unnamed(forecast).chunk(time=7).recal.crps(observation)
    assert lazy.chunks
    both = fr.crps(*(xr.merge([a, b[:40]]) for a, b in zip(wind, weather, strict=True)))
    for found in (lazy, fr.crps(forecast, unnamed(observation)), both.wdir):
        np.testing.assert_allclose(found[:5], expected)
    np.testing.assert_allclose(both.t2m, fr.crps(weather[0][:40], weather[1][:40]))


def test_evaluate_and_compare_score_all_on_the_circle_if_one_names_it(wind):
    forecast, observation = wind[0], unnamed(wind[1])
    turned, expected = unnamed(forecast + 360), fr.crps(*wind).mean("time")
    result = fr.evaluate({"turned": turned, "raw": forecast}, observation)
    assert set(result) == {"count", "crps", "crps_lower", "crps_upper", "skill"}
    np.testing.assert_allclose(result.crps, [expected, expected])
    np.testing.assert_allclose(fr.compare(turned, forecast, observation).score_a, expected)


def test_in_a_dataset_only_the_direction_has_no_bias(wind, weather):
    result = fr.evaluate(*(xr.merge([a, b[:40]]) for a, b in zip(wind, weather, strict=True)))
    assert result.bias.isnull().all(["forecast", "lead_time", "station"]).values.tolist() == [True, False]


REFUSING = {
    "fit": fr.fit,
    "backtest": lambda f, o: fr.backtest(f, o, start="2020-02-01", refit_every="30D"),
    "cross_validate": fr.cross_validate,
    "log_score": fr.log_score,
    "energy_score": lambda f, o: fr.energy_score(f, o, over="lead"),
    "variogram_score": lambda f, o: fr.variogram_score(f, o, over="lead"),
    "brier_score": lambda f, o: fr.brier_score(f, o, threshold=90),
    "threshold_weighted_crps": lambda f, o: fr.threshold_weighted_crps(f, o, lower=90),
    "rank_histogram": fr.rank_histogram,
    "pit_histogram": fr.pit_histogram,
    "calibration_test": fr.calibration_test,
    "decompose": fr.decompose,
    "climatology": lambda f, o: fr.climatology(o, f),
    "evaluate over": lambda f, o: fr.evaluate(f, o, over="lead"),
    "evaluate threshold": lambda f, o: fr.evaluate(f, o, threshold=90),
    "compare": lambda f, o: fr.compare(f, f, o, score="log"),
    "quantile_score": fr.quantile_score,
    "crps of quantiles": lambda f, o: fr.crps(f.quantile([0.1, 0.9], "member", keep_attrs=True), o),
    "fan_chart": fr.plot.fan_chart,
    "write_report": lambda f, o: fr.write_report(f, o, "page.html"),
}


@pytest.mark.parametrize("call", REFUSING)
def test_other_calls_refuse_it_on_either_side(call, wind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast, observation = wind
    for arguments in ((forecast, unnamed(observation)), (unnamed(forecast), observation)):
        with pytest.raises(fr.InputError, match=REFUSAL):
            REFUSING[call](*arguments)


def test_calls_without_observations_refuse_it(wind):
    forecast, observation = wind
    model = fr.fit(unnamed(forecast), unnamed(observation), method="emos")
    for call in (model.predict, model.distribution, fr.pairwise_energy_distance, fr.deaccumulate):
        with pytest.raises(fr.InputError, match=REFUSAL):
            call(forecast)
    with pytest.raises(fr.InputError, match=REFUSAL):
        fr.energy_distance(unnamed(forecast), forecast)


def test_quantiles_are_not_compared_with_a_direction(wind):
    quantiles = unnamed(wind[0]).quantile([0.1, 0.9], "member")
    with pytest.raises(fr.InputError, match=REFUSAL):
        fr.compare(quantiles, wind[0], unnamed(wind[1]))


def test_it_is_combined_and_serves_as_a_covariate(wind, weather):
    combined = fr.combine({"a": wind[0], "b": wind[0]})
    np.testing.assert_allclose(fr.crps(combined, wind[1]), fr.crps(*wind))
    forecast, covariates = weather[0][:40], wind[0].to_dataset()
    model = fr.fit(forecast, weather[1], covariates=covariates, method="emos")
    assert model.predict(xr.merge([forecast, wind[0]]), covariates=covariates).t2m.notnull().all()


def test_the_score_command_gives_the_circular_crps_and_the_report_refuses(wind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fr.write(unnamed(wind[0]), "raw.nc")
    fr.write(wind[1], "observed.nc")
    lines = CliRunner().invoke(main, "score raw.nc observed.nc").stdout.splitlines()
    assert lines[0].split() == ["lead", "forecast", "cases", "CRPS"]
    assert float(lines[1].split()[-1]) == pytest.approx(fr.crps(*wind)[:, 0].mean().item(), abs=0.01)
    assert "is a direction" in CliRunner().invoke(main, "report raw.nc observed.nc").stderr
