"""The package beside another checkout of it, such as the last release, on simulated ensembles.

python benchmarks/beside_checkout.py CHECKOUT

Each checkout runs in a process of its own, and they take turns.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 2
# The second run has nothing to compile, so the difference is the time that compiling takes.
JOB = """
import json, time
import forecast_recal as fr
from harness import ensemble, race

small, many = ensemble(730, 11, 2), ensemble(730, 11, 200)
long, wide = ensemble(4300, 52), ensemble(730, 51, 200)
stamps = [time.perf_counter()]
for _ in range(2):
    fr.crps(fr.fit(*small).predict(small[0]), small[1])
    stamps.append(time.perf_counter())
model = fr.fit(*wide)
works = {
    "Fit 200 groups of 730 × 11": lambda: fr.fit(*many),
    "Fit one group of 4,300 × 52": lambda: fr.fit(*long),
    "Members, 146,000 × 51": lambda: model.predict(wide[0]),
}
times = dict(zip(works, race(*works.values(), rounds=2)))
print(json.dumps({"Compile for a first run": 2 * stamps[1] - stamps[0] - stamps[2]} | times))
"""


def times_of(checkout):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(checkout.resolve())}
        here = Path(__file__).parent
        return json.loads(subprocess.check_output([sys.executable, "-c", JOB], cwd=here, env=environment))


if __name__ == "__main__":
    checkouts = Path(__file__).resolve().parents[1], Path(sys.argv[1])
    rounds = [[times_of(checkout) for checkout in checkouts] for _ in range(ROUNDS)]
    print("| Work | Ours | The other's | Ours ÷ the other's |\n|---|---|---|---|")
    for work in rounds[0][0]:
        ours, theirs = (min(each[work] for each in turns) for turns in zip(*rounds, strict=True))
        print(f"| {work} | {ours:.3g} s | {theirs:.3g} s | {ours / theirs:.2f} |")
