import ast
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import forecast_recal as fr

PACKAGE = Path(fr.__file__).parent
BASE = ["errors", "limits", "atomic"]
LAYERS = [BASE, ["core"], ["execution"], ["labelled"], ["recalibration"], ["verification"], ["io"]]
LAYERS += [["report"], ["simulate"], ["cli", "accessor", "__init__", "__main__"]]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def test_imports_point_down_and_core_needs_no_labels():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, second, *_ = [*name.split("."), "__init__"]
            upward = top == "forecast_recal" and HEIGHT[second] > HEIGHT[layer]
            if upward or (layer == "core" and top in ("xarray", "pandas", "dask")):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert wrong == []


def test_no_import_runs_in_a_circle_between_files_or_between_folders():
    files = [path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")]
    order = TopologicalSorter()
    for file in files:
        for name in imports(PACKAGE.joinpath(*file).with_suffix(".py")):
            target = tuple(name.split(".")[1:]) if name.startswith("forecast_recal.") else ()
            apart = [k for k, (a, b) in enumerate(zip(file, target, strict=False)) if a != b]
            if apart:  # The two files or folders that lie side by side
                order.add(file[: apart[0] + 1], target[: apart[0] + 1])
    assert len(list(order.static_order())) > len(files) / 2  # A circle raises an error that names it.


def test_only_execution_asks_whether_data_is_lazy():
    asking = [
        path for path in PACKAGE.rglob("*.py") if re.search(r"\.chunk(s|sizes)\b", path.read_text("utf-8"))
    ]
    assert {path.parent.name for path in asking} == {"execution"}


def test_the_public_names_are_the_documented_ones():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    documented = {line.rsplit(".", 1)[1] for line in page.splitlines() if line.startswith(":::")}
    assert documented == {name for name in fr.__all__ if getattr(fr, name)}


def test_help_imports_neither_numba_nor_matplotlib():
    code = """
import sys
from forecast_recal.cli import main
for command in [[], *([name] for name in main.list_commands(None))]:
    main([*command, "--help"], standalone_mode=False)
print("loaded:", *{"numba", "matplotlib"} & set(sys.modules))
"""
    assert python(code).splitlines()[-1] == "loaded:"


def test_a_second_run_compiles_nothing():
    code = """
import forecast_recal as fr
from forecast_recal import simulate
pair = simulate.temperature(times=60, leads=1, stations=1)
for options in ({"adaptive": True}, {"method": "ckme"}):
    fr.energy_score(fr.fit(*pair, **options).predict(pair[0], history=pair), pair[1], over="lead")
"""
    python(code)
    log = python(code, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log


def test_a_kernel_uses_nothing_from_another_file_whose_change_numba_would_miss():
    kernels, wrong = 0, []
    for path in PACKAGE.rglob("*.py"):
        foreign = set()
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("forecast_recal"):
                foreign |= {alias.asname or alias.name for alias in node.names}
            elif isinstance(node, ast.Assign) and names_in(node.value) & foreign:
                foreign |= names_in(*node.targets)
            elif isinstance(node, ast.FunctionDef) and "compiled" in names_in(*node.decorator_list):
                kernels += 1
                wrong += [f"{path.name}: {node.name} uses {name}" for name in names_in(*node.body) & foreign]
    assert kernels > 20
    assert wrong == []


def test_no_kernel_calls_argsort_whose_cached_code_numba_can_take_for_that_of_sort():
    nodes = [node for path in PACKAGE.rglob("*.py") for node in ast.parse(path.read_text("utf-8")).body]
    kernels = [node for node in nodes if "compiled" in names_in(*getattr(node, "decorator_list", []))]
    assert len(kernels) > 20
    assert [node.name for node in kernels if "argsort(" in ast.unparse(node)] == []


def names_in(*nodes):
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def test_only_public_names_of_numba_and_scipy_are_imported():
    names = {name for path in PACKAGE.rglob("*.py") for name in imports(path)}
    assert {name for name in names if re.match(r"scipy\b.*\._|numba\.(?!extending\.)", name)} == set()


def test_without_the_compiler_the_results_are_the_same():
    code = """
import warnings
import forecast_recal as fr
from forecast_recal import simulate
warnings.simplefilter("error", RuntimeWarning)
pair = simulate.temperature(times=40, leads=1, stations=1, members=5)
for options in ({"adaptive": True}, {"method": "ckme"}):
    members = fr.fit(*pair, **options).predict(pair[0][-5:], members=5, history=pair)
    print(fr.crps(members, pair[1]).mean().item())
    print(fr.energy_score(members, pair[1], over="lead").mean().item())
"""
    plain, compiled = (list(map(float, python(code, NUMBA_DISABLE_JIT=off).split())) for off in "10")
    assert plain == pytest.approx(compiled, rel=1e-5)


LAZY_WORK = """
import threading, time, dask, numpy as np, xarray as xr
from forecast_recal.execution.mapping import map_cases

running, most = set(), []

def work(rows):
    running.add(threading.get_ident())
    time.sleep(0.05)
    most.append(len(running))
    running.discard(threading.get_ident())
    return rows[..., 0]

data = xr.DataArray(np.ones((8, 2)), dims=["time", "member"]).chunk(time=1)
map_cases(work, data, core=[["member"]]).compute(num_workers=4)
print(max(most))
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_numba_num_threads_caps_lazy_work_on_a_larger_scheduler(monkeypatch, threads):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    assert python(LAZY_WORK).strip() == threads


def test_an_empty_number_of_threads_means_all_cores(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    code = "from forecast_recal.core.numerics.threads import thread_count; print(thread_count())"
    assert python(code, NUMBA_NUM_THREADS="") == python(code)
