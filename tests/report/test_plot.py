import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import forecast_recal as fr
from forecast_recal import simulate


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_fan_chart_draws_the_median_and_the_observation(weather, ax):
    forecast, observation = weather[0][5, :, 0], weather[1]
    median, observed = fr.plot.fan_chart(forecast, observation, ax=ax).lines
    np.testing.assert_allclose(median.get_xydata().T, [[24, 48, 72], forecast.median("member")])
    np.testing.assert_allclose(observed.get_ydata(), observation[6:9, 0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Lead time (h)", "simulated 2 m temperature (°C)")


def test_too_many_dimensions_are_named(weather, ax):
    with pytest.raises(fr.InputError, match=r"varies along \('time', 'lead_time', 'station'\)"):
        fr.plot.fan_chart(*weather, ax=ax)
    with pytest.raises(fr.InputError, match="pool or select"):
        fr.plot.score_by_lead(fr.evaluate(*weather), ax=ax)


def test_scores_and_their_terms_are_drawn_by_lead(weather):
    left, right = Figure().subplots(2)
    evaluation, terms = fr.evaluate(*weather, pool="station"), fr.decompose(*weather, pool="station")
    np.testing.assert_allclose(
        fr.plot.score_by_lead(evaluation, ax=left).lines[0].get_ydata(), evaluation.crps[0]
    )
    heights = [bar.get_height() for bar in fr.plot.decomposition(terms, ax=right).patches]
    np.testing.assert_allclose(np.reshape(heights, (2, 3)).sum(0), evaluation.crps[0])
    assert left.get_ylabel() == right.get_ylabel() == "CRPS (°C)"


@pytest.mark.parametrize("draw", [fr.plot.rank_histogram, fr.plot.pit_histogram])
def test_a_calibrated_forecast_has_histograms_near_one(draw, ax):
    _, observation, truth = simulate.bimodal(4000)
    np.testing.assert_allclose(
        draw(truth[:, :9], observation, ax=ax).patches[0].get_data().values, 1, atol=0.15
    )


def test_a_calibrated_forecast_is_reliable(ax):
    _, observation, truth = simulate.bimodal(4000)
    x, y = fr.plot.reliability(truth, observation, threshold=0, bins=4, ax=ax).lines[1].get_xydata().T
    np.testing.assert_allclose(y, x, atol=0.1)


def test_the_density_of_rain_sets_the_dry_probability_apart(ax):
    forecast, observation = simulate.rain(times=400)
    case = forecast.isel(time=int(abs(forecast.mean("member") - 0.5).argmin("time")))
    distribution = fr.fit(forecast, observation, bounds=(0, None)).distribution(case)
    x, density = fr.plot.density(distribution, observation, ax=ax).lines[0].get_xydata().T
    dry = distribution.cdf(0).item()
    assert legend(ax)[0] == f"forecast, {dry:.0%} at exactly 0"
    assert (x.min(), np.trapezoid(density, x)) == pytest.approx((0, 1 - dry), abs=0.02)


def test_names_are_never_read_as_mathematics(weather, ax):
    name = r"_$\broken{$"
    forecast, observation = (data.assign_coords(station=[name, "b"]) for data in weather)
    forecast.attrs["long_name"] = name
    fr.plot.fan_chart({name: forecast[0, 0]}, observation, ax=ax).figure.savefig(io.BytesIO())
    assert legend(ax)[0].startswith(name)
    assert ax.get_xticklabels()[0].get_text() == name


@pytest.mark.filterwarnings("error")
def test_long_names_leave_room_for_the_axes(weather):
    forecast, observation = weather
    ax = Figure(figsize=(4.7, 3.5), layout="constrained").subplots()
    fr.plot.score_by_time({"a" * 90: forecast, "b" * 90: forecast}, observation, ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.7


def test_a_forecast_that_has_not_verified_is_drawn_alone(weather, ax):
    run = weather[0].isel(time=-1, station=0)
    (median,) = fr.plot.fan_chart({"new": run}, ax=ax).lines
    np.testing.assert_allclose(median.get_ydata(), run.median("member"))
