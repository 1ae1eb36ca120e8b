import html
import re

import numpy as np
import pytest

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.report.text import season_text


def test_the_page_opens_with_the_answer_and_needs_no_other_file(weather, tmp_path):
    forecast, observation = weather
    forecast = forecast + 1
    shifted = forecast + np.array([-1, -1, 4])[:, None, None]
    answer = fr.write_report({"raw": forecast, "new": shifted}, observation, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    change = fr.crps(shifted, observation).mean() / fr.crps(forecast, observation).mean() - 1
    headline, evidence, *actions = answer.splitlines()
    assert headline == "Worse: do not use “new”."
    assert evidence.startswith(f"“new” is worse than “raw”: its error (CRPS) is {change.item():.1%} higher")
    assert [action[:2] for action in actions] == ["1.", "2.", "3."]
    box = re.search(r'<div class="answer worse">(.*?)</div>', page, re.DOTALL)[1]
    assert html.unescape(re.sub("<.*?>", "", box)).split() == re.sub(r"(?m)^\d\.", "", answer).split()
    assert "A bar is a 95% confidence interval" in page
    assert "better at 2 of 3 leads (24 h and 48 h), and worse at 1 of 3 leads (72 h)" in answer
    assert "fails the calibration test at all 3 leads" in page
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
    assert '<td data-title="forecast">&lt;script&gt;alert(a_b)&lt;/script&gt;</td>' in page
    assert "Through time" not in page


def test_the_page_says_when_it_scores_the_training_period(tmp_path):
    forecast, observation = simulate.rain(times=100)
    calibrated = fr.fit(forecast, observation, bounds=(0, None)).distribution(forecast)
    with pytest.warns(fr.RecalWarning, match="training period"):
        answer = fr.write_report(
            {"raw": forecast + 5, "new": calibrated}, observation, tmp_path / "page.html"
        )
    assert answer.startswith("Not known: keep “raw” for now.")
    assert "1. Test it on dates that it was not trained on." in answer
    assert "lie in its training period" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_one_point_forecast_on_few_days_claims_nothing(weather, tmp_path):
    forecast, observation = weather[0].isel(time=0, member=[0]), weather[1]
    answer, page = report({"a": forecast, "b": forecast + 50}, observation, tmp_path)
    assert answer.startswith("Not known, and may be worse: keep “a” for now.")
    assert "1. Test it on more dates. There are too few issue times" in answer
    assert 'class="answer unknown"' in page
    assert "one member" in page


def report(forecasts, observation, folder, **options):
    answer = fr.write_report(forecasts, observation, folder / "page.html", **options)
    page = (folder / "page.html").read_text(encoding="utf-8")
    return answer, re.sub(r'base64,[^"]*| data-title="[^"]*"', "", page)


def test_the_page_names_the_sites_that_got_worse_and_a_remaining_bias(tmp_path):
    raw, observation = simulate.temperature(times=60, leads=1, stations=12)
    raw = raw.assign_coords(latitude=("station", np.arange(12.0)), longitude=("station", np.arange(12.0) % 5))
    new = raw - 2.5 + 8 * (raw.station == "S07")
    new = new.assign_attrs(raw.attrs)
    raw = (raw + 3).assign_attrs(raw.attrs)
    answer, page = report({"raw": raw, "new": new}, observation, tmp_path)
    ratio = (fr.crps(new, observation).mean("time") / fr.crps(raw, observation).mean("time")).max().item()
    assert f"worse at 1 of the 12 sites, by up to {ratio - 1:.0%}" in answer
    bias = (new.mean("member") - fr.pair(new, observation)).mean().item()
    assert f"On average it is {-bias:.2g} °C too low" in answer
    assert answer.startswith("Better: use “new”.")
    assert "<td>S07</td>" in page
    assert 'alt="Map of the CRPS reduction against raw"' in page
    assert "By lead time" not in page
    assert re.search(r"between [\d.]+% lower and [\d.]+% lower", page)
    frost = (fr.pair(new, observation) < 0).mean().item()
    assert f"<td>below 0 °C</td><td>raw</td><td>{frost:.1%}</td>" in page


def test_the_page_on_rain_counts_ties_in_part_and_judges_heavy_rain(tmp_path):
    raw, threshold = simulate.rain(times=2000)
    raw, new = raw[1000:], fr.fit(raw[:999], threshold, bounds=(0, None)).predict(raw[1000:], members=50)
    _, page = report({"raw": raw, "new": new}, threshold, tmp_path, threshold=[0.1, 5], inclusive=True)
    assert 77 <= int(re.search(r"Overall, its 80% intervals held (\d+)%", page)[1]) <= 83
    heavy = [fr.threshold_weighted_crps(each, threshold, lower=5).mean().item() for each in (new, raw)]
    assert f"over 5 mm alone, its error is {1 - heavy[0] / heavy[1]:.1%} lower" in page
    climate = fr.crps(new, threshold).mean() / fr.crps(fr.climatology(threshold, raw), threshold).mean()
    assert f"{1 - climate.item():.1%} lower than that of climatology" in page
    assert (
        f"<td>{fr.brier_score(new, threshold, threshold=0.1, inclusive=True).mean().item():.4f}</td>" in page
    )
    seasons = fr.evaluate({"raw": raw, "new": new}, threshold, by="season").skill.sel(forecast="new")
    assert f"from {seasons.max().item():.1%} lower in {season_text(seasons.idxmax().item())}" in page
