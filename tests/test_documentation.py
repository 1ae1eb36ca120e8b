"""The code in the README, the manual and the examples runs, and the public functions are documented.

A ``text`` block right under a ``python`` or ``sh`` block is what that block prints. To make those blocks and
the pictures that a page saves again, run ``REFRESH_DOCS=1 pytest tests/test_documentation.py -k on_a_page``.
"""

import importlib.util
import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner
from PIL import Image

import forecast_recal as fr
from forecast_recal.cli import main
from forecast_recal.core.quality import Quality
from forecast_recal.errors import WarningCode

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```(?:\n+```text\n(?P<shown>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)
DECIMAL = re.compile(r"(-?\d+\.\d*)(%?)")
PICTURE = re.compile(r"\]\((\w+\.png)\)")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
PRINTED = {
    "seasonal_terciles": r"tropics +0\.3\d +0\.[45]\d\nelsewhere +-0\.[2-9]\d +0\.0\d",
    "batch_evaluation": r"forecast *\nanchored ",
    "calibration_and_sharpness": r"emos +0\.5.*\nanchored +0\.4",
    "cancelling_errors": r"raw: CRPS 0\.\d+, p = 0\.000",
    "demand_from_csv": r"total held on [78]\d%",
    "other_libraries": r"(mean CRPS [\d.]+)\n.*\1\n.*\1",
    "other_verification": r"ROC curve: 0\.9\d\n.*: 0\.[5-8]\d\nRPS ([\d.]+),.* \1",
    "rain_probabilities": r"Dry: [56]\d% forecast, [56]\d% observed",
    "statsforecast_intervals": r"peak held on [78]\d%",
    "station_temperature": r"Is it better overall\? Yes",
    "wind_direction": r"raw: circular CRPS 2\d\.\d degrees\n.*recalibrated: circular CRPS 1[3-6]\.",
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_manual_lists_each_flag_and_warning_code():
    listed = re.findall(
        r"^\| `(\w+)` \| [^|]+ \| ", (ROOT / "docs" / "warnings.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted([*get_args(WarningCode), *(flag.name.lower() for flag in Quality)])


def skip_without_statsforecast(path):
    if "from statsforecast" in path.read_text("utf-8"):
        pytest.importorskip("statsforecast", reason="it needs pandas 2, which .ci/run also tests")


def run_command(line):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    complaints = [each for each in result.stderr.splitlines() if not each.startswith("Note: ")]
    assert (result.exit_code, complaints) == (0, []), line
    return result.stdout


def words_and_decimals(text):
    """The text without its decimal numbers and its spacing, and those numbers. 5.0% counts as 0.05."""
    decimals = [float(number) / (100 if percent else 1) for number, percent in DECIMAL.findall(text)]
    return DECIMAL.sub(" # ", text).split(), decimals


def assert_shows(shown, printed):
    """Fits differ a little between processors, so decimal numbers need only be close."""
    shown_words, shown_decimals = words_and_decimals(shown)
    words, decimals = words_and_decimals(printed)
    assert words == shown_words, printed
    assert decimals == pytest.approx(shown_decimals, rel=0.03, abs=0.05), printed


def refresh(page, text, outputs):
    """Put what the blocks printed into the page, and the pictures that they saved beside it."""
    for block, printed in reversed(outputs):
        lines = "".join(line.rstrip() + "\n" for line in printed.rstrip().splitlines())
        text = text[: block.start("shown")] + lines + text[block.end("shown") :]
    page.write_text(text, "utf-8")
    for name in PICTURE.findall(text):
        if Path(name).exists():
            with Image.open(name) as picture:
                picture.convert("RGB").quantize(128).save(page.parent / name, optimize=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs_in_order_and_prints_what_is_shown(page, capsys):
    text, names, outputs = page.read_text("utf-8"), {}, []
    for block in BLOCK.finditer(text):
        code = block["code"]
        if "from statsforecast" in code and not importlib.util.find_spec("statsforecast"):
            continue  # It needs pandas 2, on which .ci/run runs the page again.
        if block["language"] == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        else:
            printed = "".join(run_command(line) for line in code.splitlines())
        if block["shown"] is not None:
            outputs.append((block, printed))
    assert "fr" in names
    if os.environ.get("REFRESH_DOCS"):
        refresh(page, text, outputs)
    else:
        for block, printed in outputs:
            assert_shows(block["shown"], printed)


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"grid_on_dask"})
)
def test_an_example_shows_what_it_claims(name, monkeypatch, capsys):
    skip_without_statsforecast(ROOT / "examples" / f"{name}.py")
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(PRINTED[name], capsys.readouterr().out)


def test_the_grid_example_runs_on_its_cluster():
    command = [sys.executable, os.fspath(ROOT / "examples" / "grid_on_dask.py")]
    assert re.search(
        r"32 groups: \d+% to", subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )


def public_functions():
    """By their names in the manual, with the public methods."""
    owners = {"": (fr, fr.__all__), "plot.": (fr.plot, fr.plot.__all__)}
    owners["simulate."] = (fr.simulate, dir(fr.simulate))
    for kind in (fr.Model, fr.Distribution, fr.DistributionSet):
        owners[f"{kind.__name__}."] = (kind, dir(kind))
    return {
        prefix + name: getattr(owner, name)
        for prefix, (owner, names) in owners.items()
        for name in names
        if not name.startswith("_") and inspect.isroutine(getattr(owner, name))
    }


def section(function, title):
    """The indented lines under a heading of the docstring."""
    found = re.search(rf"^{title}:\n((?: .*\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    return found[1] if found else ""


FUNCTIONS = public_functions()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_documents_its_arguments_and_its_result(name):
    function = FUNCTIONS[name]
    signature = inspect.signature(function)
    documented = re.findall(r"^    \*{0,2}(\w+): \S", section(function, "Args"), re.MULTILINE)
    assert sorted(documented) == sorted(signature.parameters.keys() - {"self"})
    if signature.return_annotation not in (None, "None"):
        assert section(function, "Returns"), "Returns is missing"
