import re

import numpy as np
import pytest

import forecast_recal as fr
from forecast_recal import simulate


def test_the_page_opens_with_the_answer_and_needs_no_other_file(weather, tmp_path):
    forecast, observation = weather
    forecast = forecast + 1
    shifted = forecast + np.array([-1, -1, 4])[:, None, None]
    answer = fr.write_report({"raw": forecast, "new": shifted}, observation, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    change = fr.crps(shifted, observation).mean() / fr.crps(forecast, observation).mean() - 1
    assert answer.splitlines()[0] == f"“new” is worse than “raw”: its CRPS is {change.item():.1%} higher."
    assert "A bar is a 95% confidence interval" in page
    assert "better at 2 of 3 leads (24 h and 48 h), and worse at 1 of 3 leads (72 h)" in answer
    assert "Miscalibration remains in “new” at all 3 leads" in answer
    assert page.index(answer.splitlines()[0]) < page.index("<img")
    assert set(re.findall(r'(?:src|srcset|href)="(.{5})', page)) == {"data:"}


def test_users_text_stays_text(weather, tmp_path):
    text = "<script>alert(a_b)</script>"
    forecast, observation = (
        data.assign_coords(station=["a", text]).assign_attrs(units=text) for data in weather
    )
    fr.write_report({text: forecast[:40].assign_attrs(long_name=text)}, observation, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "station &lt;script&gt;" in page
    assert "&lt;script&gt;alert(a_<wbr>b)&lt;/script&gt;</td>" in page


def test_the_page_says_when_it_scores_the_training_period(tmp_path):
    forecast, observation = simulate.rain(times=100)
    calibrated = fr.fit(forecast, observation, bounds=(0, None)).distribution(forecast)
    with pytest.warns(fr.RecalWarning, match="training period"):
        fr.write_report({"raw": forecast, "new": calibrated}, observation, tmp_path / "page.html")
    assert "lie in its training period" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_one_point_forecast_on_few_days_claims_nothing(weather, tmp_path):
    forecast, observation = weather[0].isel(time=0, member=[0]), weather[1]
    answer = fr.write_report({"a": forecast, "b": forecast - 1}, observation, tmp_path / "page.html")
    assert "not clearly different" in answer
    assert "too few issue times" in answer
    assert "one member" in answer


def report(forecasts, observation, folder, **options):
    answer = fr.write_report(forecasts, observation, folder / "page.html", **options)
    page = (folder / "page.html").read_text(encoding="utf-8")
    return answer, re.sub(r"base64,[^\"]*", "", page)


def test_the_page_names_the_sites_that_got_worse_and_a_remaining_bias(tmp_path):
    raw, observation = simulate.temperature(times=60, leads=1, stations=12)
    raw = raw.assign_coords(latitude=("station", np.arange(12.0)), longitude=("station", np.arange(12.0) % 5))
    new = raw - 2.5 + 8 * (raw.station == "S07")
    new = new.assign_attrs(raw.attrs)
    raw = (raw + 3).assign_attrs(raw.attrs)
    answer, page = report({"raw": raw, "new": new}, observation, tmp_path)
    ratio = (fr.crps(new, observation).mean("time") / fr.crps(raw, observation).mean("time")).max().item()
    assert f"worse at 1 of the 12 sites, by {ratio - 1:.0%}" in answer
    assert (
        f"A bias of −{-(new.mean('member') - fr.pair(new, observation)).mean().item():.2g} °C remains"
        in answer
    )
    assert "<td>S07</td>" in page
    assert 'alt="Map of the CRPS reduction against raw"' in page
    assert "By lead time" not in page
    assert re.search(r"between −[\d.]+% and −[\d.]+%", answer)


def test_the_page_on_rain_counts_ties_in_part_and_judges_heavy_rain(tmp_path):
    raw, threshold = simulate.rain(times=2000)
    raw, new = raw[1000:], fr.fit(raw[:999], threshold, bounds=(0, None)).predict(raw[1000:], members=50)
    answer, page = report({"raw": raw, "new": new}, threshold, tmp_path, threshold=[0.1, 5], inclusive=True)
    assert 77 <= int(re.search(r"intervals held (\d+)%", answer)[1]) <= 83
    heavy = [fr.threshold_weighted_crps(each, threshold, lower=5).mean().item() for each in (new, raw)]
    assert f"over 5 mm alone, its CRPS is {1 - heavy[0] / heavy[1]:.1%} lower" in answer
    climate = fr.crps(new, threshold).mean() / fr.crps(fr.climatology(threshold, raw), threshold).mean()
    assert f"{1 - climate.item():.1%} below that of climatology" in answer
    assert (
        f"<td>{fr.brier_score(new, threshold, threshold=0.1, inclusive=True).mean().item():.4f}</td>" in page
    )
    seasons = fr.evaluate({"raw": raw, "new": new}, threshold, by="season").skill.sel(forecast="new")
    assert f"to {seasons.max().item():.1%} in {seasons.idxmax().item()}" in answer
