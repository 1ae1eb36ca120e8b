"""The command that takes a simulated ensemble through the whole job."""

from pathlib import Path

import click

import forecast_recal as fr
from forecast_recal.atomic import atomic_path
from forecast_recal.cli.job import say
from forecast_recal.cli.options import JOB, option
from forecast_recal.cli.verify import show

_TRAINING_DAYS = 730
_OUTPUT = option(
    "-o --output",
    "FOLDER",
    "Where the files go. Their names start with demo_.",
    type=click.Path(file_okay=False, path_type=Path),
    default="forecast-recal-demo",
    show_default=True,
)


@click.command(params=[_OUTPUT, *JOB])
def demo(output: Path) -> None:
    """Recalibrate, score and report on a simulated ensemble."""
    from matplotlib.figure import Figure

    from forecast_recal import simulate

    output.mkdir(parents=True, exist_ok=True)
    forecast, observation = simulate.temperature(times=_TRAINING_DAYS + 370)
    click.echo("Fitting a simulated ensemble of 5 leads × 4 stations. A first run also compiles.", err=True)
    model = fr.fit(forecast.isel(time=slice(_TRAINING_DAYS)), observation)
    raw = forecast.isel(time=slice(_TRAINING_DAYS + 5, None))
    both = {"raw": raw, "recalibrated": model.predict(raw)}
    evaluation = fr.evaluate(both, observation, over="station", pool="station")
    say("Scores on a further simulated year; the energy score is over the stations:\n")
    show(evaluation, "lead_time")

    model.save(output / "demo_model.nc")
    written = {"forecast": forecast, "observation": observation, "calibrated": both["recalibrated"]}
    for name, data in written.items():
        fr.write(data, output / f"demo_{name}.nc", history="demo, on simulated data")
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 1])
    month = {name: data.isel(time=slice(-30, None), lead_time=1, station=0) for name, data in both.items()}
    fr.plot.fan_chart(month, observation, ax=left).set_title("One station, two days ahead", fontsize=10)
    fr.plot.score_by_lead(evaluation, ax=right).set_title("All stations, one year", fontsize=10)
    with atomic_path(output / "demo_before_after.png") as scratch:
        figure.savefig(scratch, dpi=130)
    answer = fr.write_report(both, observation, output / "demo_report.html", over="station")
    say(f"\n{answer}\n\nThe NetCDF files and a picture are in {output}. Open {output / 'demo_report.html'}")
