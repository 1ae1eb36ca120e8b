"""A daily job from a state, beside the same forecasts from the whole history. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def record():
    """The forecasting system changes after the training, so that tracking has work to do."""
    forecast, observation = simulate.temperature(times=480, leads=3, stations=2, members=10)
    return forecast.copy(data=forecast + 2.0 * (forecast.time > forecast.time[430])), observation


@pytest.fixture(scope="module")
def model(record):
    return fr.fit(record[0][:200], record[1], adaptive=True)


@pytest.fixture(scope="module")
def state(model, record):
    return model.update(record[0][:440], record[1][:440])


def daily(model, state, forecast, observation, days, **options):
    """Each day brings one run, and the observation of its issue time."""
    for day in days:
        state = model.update(forecast.isel(time=day), observation.isel(time=[day]), state=state, **options)
    return state


def assert_close(found, expected, share=0.01):
    assert (abs(found - expected) < share * expected.std("member")).all()


def assert_as_from_history(model, state, forecast, observation, day, **options):
    run = forecast.isel(time=day)
    expected = model.predict(run, history=(forecast, observation), **options)
    assert_close(model.predict(run, history=state, **options), expected)


def test_a_daily_job_matches_the_whole_history_and_its_state_stops_growing(model, state, record, tmp_path):
    sizes = []
    for days in (range(440, 445), range(445, 455)):
        daily(model, state, *record, days).save(tmp_path / "state.nc")
        state = fr.load_state(tmp_path / "state.nc")
        sizes.append((tmp_path / "state.nc").stat().st_size)
        assert_as_from_history(model, state, *record, days[-1])
    assert sizes[0] == sizes[1]
    assert model.distribution(record[0][454], history=state).mean().notnull().all()


def test_an_observation_does_not_count_before_it_is_known(model, record):
    forecast, observation = record
    states = [model.update(forecast[:460], each) for each in (observation, observation[:451])]
    assert_close(*(model.predict(forecast[450], history=each) for each in states), share=0.001)


def test_the_same_input_twice_changes_nothing_and_the_old_state_stays(model, state, record):
    before = model.predict(record[0][440], history=state)
    once, twice = (daily(model, state, *record, days) for days in ([440], [440, 440]))
    xr.testing.assert_identical(*(model.predict(record[0][441], history=each) for each in (once, twice)))
    xr.testing.assert_identical(model.predict(record[0][440], history=state), before)


def test_late_and_revised_observations_give_what_prompt_ones_would(model, state, record):
    forecast, observation = record
    days, late = range(440, 450), observation.copy()
    late[440:446], late[446] = np.nan, observation[446] + 5
    prompt, mended = daily(model, state, *record, days), daily(model, state, forecast, late, days)
    mended = model.update(forecast[449], observation[440:447], state=mended)
    assert_close(*(model.predict(forecast[449], history=each) for each in (mended, prompt)), share=1e-4)


def test_missed_days_and_a_run_that_lacks_a_lead_or_site_are_gaps(model, state, record):
    forecast, observation = record
    state = model.update(forecast[442, 1:, 1], observation[440:443], state=state)
    state = model.update(forecast[443, ::-1, ::-1, :7], observation[443:444], state=state)
    gappy = forecast[:444].copy()
    gappy[440:442] = gappy[442, 0] = gappy[442, :, 0] = gappy[443, ..., 7:] = np.nan
    assert_as_from_history(model, state, gappy, observation, 443)


def test_a_state_can_start_from_one_run_that_has_not_verified(model, record, assert_flags):
    forecast, observation = record
    state = model.update(forecast[440], observation[430:441])
    assert_flags(model.predict(forecast[440], history=state), stale_history=True)
    state = daily(model, state, *record, range(441, 446))
    assert_as_from_history(model, state, forecast[440:], observation, 5)


def test_a_fault_is_named_when_it_comes_and_not_again(model, state, record, notes):
    forecast, observation = record
    state = model.update(forecast[440], 0 * observation[440:441] - 999, state=state)
    assert "-999" in notes()
    model.predict(forecast[441], history=daily(model, state, *record, [441]))
    assert not notes()


@pytest.mark.parametrize("pool", [(), "lead"])
def test_no_old_covariate_or_capacity_is_needed(pool):
    forecast, observation, covariates = simulate.demand(times=130)
    forecast = forecast.isel(lead_time=[0, 12, 23])
    capacity = 2 * observation.max() * xr.ones_like(observation).cumsum("time") ** 0.02
    options = {"covariates": covariates, "capacity": capacity.assign_attrs(observation.attrs)}
    model = fr.fit(forecast[:100], observation, adaptive=True, pool=pool, observation_delay="3h", **options)
    state = model.update(forecast[:120], observation.sel(time=slice(forecast.time[119])), **options)
    for day in range(120, 124):
        now = forecast.time.values[day]
        ahead = {name: each.sel(time=slice(now, now + 3 * DAY)) for name, each in options.items()}
        state = model.update(forecast[day], observation.sel(time=slice(now - DAY, now)), state=state, **ahead)
    expected = model.predict(forecast[123], history=(forecast, observation), **options)
    assert_close(model.predict(forecast[123], history=state, **ahead), expected)


def test_amounts_over_periods_from_a_lazy_grid():
    grid, gauges = simulate.rain_grid(times=90, stations=3)
    amounts = fr.deaccumulate(fr.convert_units(fr.at_sites(grid, gauges), "mm"))
    model = fr.fit(amounts.isel(time=slice(60)), gauges, bounds=(0, None), adaptive=True)
    state = model.update(grid.isel(time=slice(85)).chunk(time=30), gauges.sel(time=slice(grid.time[84])))
    state = model.update(grid.isel(time=85), gauges.sel(time=slice(*grid.time.values[84:86])), state=state)
    found, expected = (model.predict(grid.isel(time=85), history=each) for each in (state, (grid, gauges)))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_several_variables_and_a_source_that_is_late(tmp_path):
    forecast, observation = simulate.temperature(times=90, leads=1, stations=1, members=4)
    sources = {"a": forecast, "b": forecast[..., :2] + 1}
    both = fr.combine(sources)
    forecasts, observations = (xr.Dataset({"t": each, "u": 2 * each}) for each in (both, observation))
    model = fr.fit(forecasts.isel(time=slice(60)), observations, adaptive=True, method="emos")
    model.update(forecasts.isel(time=slice(89)), observations).save(tmp_path / "state.nc")
    alone = fr.combine({"b": sources["b"].isel(time=89)})
    run = xr.Dataset({"t": alone, "u": 2 * alone})
    state = model.update(run, observations, state=fr.load_state(tmp_path / "state.nc"))
    found, expected = (model.predict(run, history=each) for each in (state, (forecasts, observations)))
    assert_close(found.to_dataarray(), expected.to_dataarray())


def test_a_state_suits_its_model_after_saving_and_no_other(model, state, record, tmp_path):
    forecast, observation = record
    model.save(tmp_path / "model.nc")
    fr.load(tmp_path / "model.nc").predict(forecast[439], history=state)
    other = fr.fit(forecast[:60], observation, adaptive=True, method="emos")
    with pytest.raises(fr.InputError, match=r"another model.*To rebuild it"):
        other.predict(forecast[439], history=state)
    with pytest.raises(fr.InputError, match="another model"):
        other.update(forecast[440], observation, state=state)
    with pytest.raises(fr.InputError, match="not a forecast_recal state"):
        fr.load_state(tmp_path / "model.nc")
    with pytest.raises(fr.InputError, match="not adaptive"):
        fr.fit(forecast[:60], observation, method="emos").update(forecast, observation)


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_state_is_refused(state, tmp_path, damage):
    path = tmp_path / "state.nc"
    state.save(path)
    content, middle = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(content[:middle] + (b"" if damage == "cut" else bytes(64) + content[middle + 64 :]))
    with pytest.raises(fr.InputError, match="To rebuild it"):
        fr.load_state(path)


@pytest.mark.parametrize("side", [0, 1])
def test_a_run_or_observations_in_other_units_are_refused(model, state, record, side):
    new = [record[0][440], record[1][440:441]]
    new[side] = (new[side] + 273.15).drop_attrs(deep=False)
    with pytest.raises(fr.InputError, match="units"):
        model.update(*new, state=state)


def test_an_observation_that_comes_again_as_missing_is_withdrawn(model, state, record, notes):
    forecast, observation = record
    wrong, blank = observation.copy(), observation.copy()
    wrong[440, 0], blank[440, 0] = observation[440, 0] + 6, np.nan
    misled, unaware = (daily(model, state, forecast, each, [440, 441]) for each in (wrong, blank))
    assert not notes()
    mended = model.update(forecast[441], blank[440:441], state=misled)
    assert "withdrawn" in notes()
    before, found, expected = (
        model.predict(forecast[441], history=each) for each in (misled, mended, unaware)
    )
    assert abs(before - expected).max() > 0.05
    assert_close(found, expected, share=1e-4)


def test_heavy_rain_after_a_dry_season_is_kept():
    forecast, observation = (each.copy() for each in simulate.rain(times=130))
    forecast, observation = forecast / 8, observation / 8
    model = fr.fit(forecast[:100], observation[:100], adaptive=True, method="emos")
    state = model.update(forecast[:120], observation[:119])

    def after(rain):
        later = model.update(forecast[120], xr.full_like(observation[119:120], rain), state=state)
        return model.predict(forecast[120].copy(data=forecast[120] + 1), history=later).mean()

    assert observation.max() < 5
    assert after(26) > after(np.nan)
