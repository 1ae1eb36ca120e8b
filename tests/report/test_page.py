import html
import re

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr
from forecast_recal import simulate


def report(forecasts, observation, folder, **options):
    answer = fr.write_report(forecasts, observation, folder / "page.html", **options)
    page = (folder / "page.html").read_text(encoding="utf-8")
    return answer, re.sub(r'base64,[^"]*| data-title="[^"]*"', "", page)


@pytest.mark.usefixtures("no_pictures")
def test_the_page_opens_with_the_verdict_hides_nothing_and_needs_no_other_file(weather, tmp_path):
    forecast, observation = weather
    forecast = (forecast + 1).assign_attrs(forecast.attrs)
    shifted = forecast + np.array([-1, -1, 4])[:, None, None]
    answer, page = report({"raw": forecast, "new": shifted}, observation, tmp_path)
    change = fr.crps(shifted, observation).mean() / fr.crps(forecast, observation).mean() - 1
    headline, overall, *_ = answer.splitlines()
    assert headline == "Worse: do not use “new”."
    assert f"No. Its error (CRPS) is {change.item():.1%} higher than that of “raw” (95% range" in overall
    box = re.search(r'<div class="answer worse">(.*?)</div>', page, re.DOTALL)[1]
    assert html.unescape(re.sub("<.*?>", "", box)).split() == answer.split()
    assert f"<h1>Forecasts of {forecast.long_name} (°C)</h1>" in page
    assert "for 2 series" in page
    assert "site" not in page
    assert page.index(headline) < page.index("<img")
    assert set(re.findall(r'(?:src|srcset|href)="(.{5})', page)) == {"data:"}
    assert not re.search("<details|overflow(-[xy])?:", page)


def test_users_text_stays_text(weather, tmp_path):
    text = "<script>alert(a_b)</script>"
    forecast, observation = (
        data.assign_coords(station=["a", text]).assign_attrs(units=text) for data in weather
    )
    _, page = report({text: forecast[:40].assign_attrs(long_name=text)}, observation, tmp_path)
    assert "<script" not in page
    assert "station &lt;script&gt;" in page
    assert "<td>&lt;script&gt;alert(a_b)&lt;/script&gt;</td>" in page
    assert "Through time" not in page


@pytest.mark.usefixtures("no_pictures")
def test_the_page_says_when_it_scores_the_training_period(tmp_path):
    forecast, observation = simulate.rain(times=100)
    calibrated = fr.fit(forecast, observation, bounds=(0, None), method="emos").distribution(forecast)
    with pytest.warns(fr.RecalWarning, match="training period"):
        answer, page = report({"raw": forecast + 5, "new": calibrated}, observation, tmp_path)
    assert answer.startswith("Not known whether “new” is better: keep “raw” for now.")
    assert answer.endswith("What to do: Test it on dates that it was not trained on.")
    assert "lie in its training period" in page


@pytest.mark.usefixtures("no_pictures")
def test_one_point_forecast_on_one_day_claims_nothing(weather, tmp_path):
    forecast, observation = weather[0].isel(time=0, member=[0]), weather[1]
    answer, page = report({"a": forecast, "b": forecast + 50}, observation, tmp_path)
    assert answer.startswith("Not known, and “b” may be worse: keep “a” for now.")
    assert "too few dates" in answer
    assert answer.endswith("Test it on more dates.")
    assert 'class="answer unknown"' in page
    assert "one member" in page


def test_the_page_shows_the_sites_that_got_worse_and_frost(tmp_path):
    raw, observation = simulate.temperature(times=60, leads=1, stations=12)
    raw = raw.assign_coords(latitude=("station", np.arange(12.0)), longitude=("station", np.arange(12.0) % 5))
    new = (raw - 2.5 + 8 * (raw.station == "S07")).assign_attrs(raw.attrs)
    raw = (raw + 3).assign_attrs(raw.attrs)
    answer, page = report({"raw": raw, "new": new}, observation, tmp_path)
    ratio = (fr.crps(new, observation).mean("time") / fr.crps(raw, observation).mean("time")).max().item()
    assert "Of 12 sites: 11 better, 1 worse, 0 unchanged and 0 not judged." in answer
    assert f"<td>S07</td><td>{1 - ratio:.1%}</td>" in page
    assert 'alt="Map of the CRPS reduction of new against raw"' in page
    assert "By lead time" not in page
    frost = (fr.pair(new, observation) <= 0).mean().item()
    assert f"<td>at or under 0 °C</td><td>raw</td><td>{frost:.1%}</td>" in page


@pytest.mark.usefixtures("no_pictures")
def test_series_of_unlike_size_are_scaled_throughout_and_share_no_threshold_but_zero(tmp_path):
    forecast, observation = simulate.rain(times=800)
    size = pd.Series([1.0, 1000.0], pd.Index(["small", "large"], name="shop")).to_xarray()
    raw, observation = forecast[-80:] * size, observation * size
    answer, page = report({"raw": raw, "new": raw / 2}, observation, tmp_path)
    both = {"raw": raw, "new": raw / 2, "climatology": fr.climatology(observation, raw)}
    old, new, climate = fr.evaluate(both, observation, scaled=True, pool="shop").crps.values.ravel()
    assert f"scaled error (CRPS) is {abs(new / old - 1):.1%}" in answer
    assert re.search(rf"<td>new</td><td>{new:.4f}</td><td>[^<]*</td><td>{1 - new / climate:.1%}</td>", page)
    assert set(re.findall("<td>over ([\\d,.]+)", page)) == {"0"}


@pytest.mark.usefixtures("no_pictures")
def test_a_day_of_25_hours_spoils_nothing_and_hours_are_local(tmp_path):
    valid = pd.date_range("2023-10-25", "2023-11-05 23:00", freq="h", tz="Europe/Berlin")
    clock = valid.tz_localize(None)
    load = 100 + np.random.default_rng(0).normal(size=(4, len(valid))) + 50 * (valid.hour == 18)
    table = pd.DataFrame({"issue_time": clock.normalize() - pd.Timedelta("12h"), "valid_time": clock})
    table[["m1", "m2", "m3"]] = load[:3].T
    forecast = fr.open_forecast(table, timezone="Europe/Berlin")
    actual = fr.open_observation(pd.DataFrame({"time": valid, "load": load[3] - 40 * (valid.hour == 18)}))
    assert forecast.sizes["lead_time"] == 25
    _, page = report(forecast, actual, tmp_path, by="hour")
    assert "over the 24 leads are scored against the observed ones, in 12 complete runs" in page
    assert "issued 2023-11-04 12:00" in page
    assert "valid time, in Europe/Berlin" in page


@pytest.mark.usefixtures("no_pictures")
def test_a_grid_counts_by_area_and_the_page_tells_what_is_missing(tmp_path):
    forecast, observation = (each[:4, ::3, :2] for each in simulate.seasonal(members=3))
    forecast[0, 0, 0, 0] = np.nan
    scores = fr.crps(forecast, observation)
    by_area = scores.weighted(np.cos(np.radians(scores.lat))).mean()
    for options, expected in (({}, by_area), ({"weights": "equal"}, scores.mean())):
        answer, page = report(forecast, observation, tmp_path, **options)
        assert f"{expected:.4g}" in answer
        assert "some members in 1 of the 40" in page
