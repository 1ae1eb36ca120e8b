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
    assert "better at 2 of 3 leads (24 h and 48 h), and worse at 1 of 3 leads (72 h)" in answer
    assert "Miscalibration remains in “new” at all 3 leads" in answer
    assert page.index(answer.splitlines()[0]) < page.index("<img")
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 5


def test_users_text_stays_text(weather, tmp_path):
    text = "<script>alert(1)</script>"
    forecast, observation = (
        data.assign_coords(station=["a", text]).assign_attrs(units=text) for data in weather
    )
    fr.write_report({text: forecast[:40].assign_attrs(long_name=text)}, observation, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "station &lt;script&gt;" in page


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
