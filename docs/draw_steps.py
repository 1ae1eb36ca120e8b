"""Draw method_steps.png: one simulated forecast after each step of the default method.

python docs/draw_steps.py
"""

from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np

import forecast_recal as fr
from forecast_recal.core.methods.forecaster import StepForecaster

STEPS = (
    "1  The raw forecast,\n    with tails",
    "2  Similar cases: the usual\n    bias and size of errors",
    "3  The regression:\n    colder in winter",
    "4  The network: colder still\n    on a clear, calm night",
    "5  CKME: the probabilities\n    are calibrated",
)


def simulated():
    """Nights that are both clear and calm are colder than forecast, which no sum of the two can say."""
    forecast, observation = fr.simulate.temperature(times=760, leads=1, stations=20)
    rng = np.random.default_rng(0)
    clear, calm = (observation.copy(data=rng.uniform(size=observation.shape)) for _ in range(2))
    season = np.cos(observation.time.dt.dayofyear * 2 * np.pi / 365)
    observation = observation - 1 - 0.6 * season - 6 * (clear - 0.5) * (calm - 0.5)
    return forecast, observation, {"clear": clear.drop_attrs(), "calm": calm.drop_attrs()}


def after_each_step(model, case, covariates):
    """The 5%, 25%, 50%, 75% and 95% quantiles."""
    found, steps, shown = [], StepForecaster._steps, [0.05, 0.25, 0.5, 0.75, 0.95]

    def noted(forecaster, cases, latent, levels):
        result = steps(forecaster, cases, latent, levels)
        found.extend(np.interp(shown, levels, each[0, 0]) for each in result.quantiles)
        return result

    with patch.object(StepForecaster, "_steps", noted):
        issued = model.predict(case, covariates=covariates, quantiles=shown)
    return [*found, issued.values]


forecast, observation, covariates = simulated()
model = fr.fit(forecast[:730], observation, covariates=covariates)
nights = (covariates["clear"] * covariates["calm"])[731:761]
night = nights.argmax(...)
case = forecast.isel(time=730 + int(night["time"]), station=int(night["station"]), lead_time=0)

figure, axes = plt.subplots(figsize=(7, 3.7), layout="constrained")
axes.plot(case, np.full(case.size, -1), "|", color="0.3", markersize=12)
for row, quantiles in enumerate(after_each_step(model, case, covariates)):
    axes.plot(quantiles[[0, 4]], [row, row], color="C0", label="Central 90%" if not row else None)
    half = {"linewidth": 9, "solid_capstyle": "butt", "label": "Central 50%" if not row else None}
    axes.plot(quantiles[[1, 3]], [row, row], color="C0", **half)
axes.axvline(observation[731:761][night], color="C3", linestyle="--", label="Observed")
axes.set_yticks(range(-1, len(STEPS)), ["    The members", *STEPS], ha="left")
axes.tick_params(axis="y", length=0, pad=145)
axes.set(ylim=(len(STEPS) - 0.5, -1.5), xlabel="Simulated temperature (°C)")
axes.spines[["top", "right", "left"]].set_visible(False)
axes.legend(loc="lower right", frameon=False)
figure.savefig(Path(__file__).with_name("method_steps.png"), dpi=100)
