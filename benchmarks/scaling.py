"""Growth in time and memory with ten times the input, a pooled million, and the size of models.

python benchmarks/scaling.py
"""

import tempfile
import time
from functools import partial
from pathlib import Path

from harness import ensemble, peak, race

import forecast_recal as fr

GROWTH = {
    "Cases, 5,000 to 50,000": [(5000, 20, 2), (50_000, 20, 2)],
    "Groups, 20 to 200": [(500, 20, 20), (500, 20, 200)],
    "Members, 20 to 200": [(5000, 20, 2), (5000, 200, 2)],
}


LOCAL = fr.Anchored(shared=False)  # The network works on a bounded sample, and would hide the growth.
METHODS = {"anchored": LOCAL, "ckme, σ and λ given": fr.CKME(2.0, 1.0), "ckme, σ and λ chosen": "ckme"}


def calls(shape, method):
    forecast, observation = ensemble(*shape)
    fit = partial(fr.fit, forecast, observation, method=method)
    return fit, partial(fit().predict, forecast), partial(fr.crps, forecast, observation)


print(
    "Time and memory, as multiples\n\n"
    "| Ten times the | Method | fit | predict | crps |\n|---|---|---|---|---|"
)
for name, shapes in GROWTH.items():
    for title, method in METHODS.items():
        cells = []
        for small, large in zip(*(calls(shape, method) for shape in shapes), strict=True):
            times = race(small, large, rounds=2)
            cells.append(f"{times[1] / times[0]:.1f}, {peak(large) / peak(small):.1f}")
        print(f"| {name} | {title} | {' | '.join(cells)} |", flush=True)

pair = ensemble(1000, 11, 1000)
start = time.perf_counter()
memory = peak(lambda: fr.fit(*pair, pool="station", method=LOCAL))
print(
    f"\nA pooled fit of a million cases × 11 members: {time.perf_counter() - start:.0f} s and "
    f"{memory / 1e6:.0f} MB, {memory / pair[0].nbytes:.1f} times the forecast.\n"
)

print("| Model of 20 groups | Method | kB a group | ÷ training arrays |\n|---|---|---|---|")
with tempfile.TemporaryDirectory() as folder:
    for cases, members in ((730, 11), (4180, 51)):
        pair = ensemble(cases, members, 20)
        for method in ("anchored", "emos", "ckme"):
            fr.fit(*pair, method=METHODS.get(method, method)).save(path := Path(folder, "model.nc"))
            size, training = path.stat().st_size, pair[0].nbytes + pair[1].nbytes
            print(
                f"| {cases:,} × {members} | {method} | {size / 20e3:.0f} | {size / training:.2f} |",
                flush=True,
            )
