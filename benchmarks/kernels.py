"""Each vector kernel beside the same work as an ordinary Numba loop, or in NumPy, on one thread.

A kernel keeps its lanes only while this shows a gain. Each pair must agree before it is timed.
"""

from functools import partial

import numba
import numpy as np
from harness import race
from threadpoolctl import threadpool_limits

from forecast_recal.core.anchor import logistic
from forecast_recal.core.compiled.kernels import in_place
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.numerics import distance, linear, masked, samples, scores, sorting

plain = numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
rng = np.random.default_rng(0)
GROUPS, CASES, MEMBERS, TERMS, LANDMARKS = 40, 730, 11, 24, 32


def crps():
    members, observation = rng.normal(size=(40_000, 51)), rng.normal(size=40_000)
    out, gaps = np.empty(len(members)), sorting.room(51)
    network = sorting.network(len(gaps) // sorting.BLOCK)

    def ours():
        scores._crps_equal(members, observation, 0.0, network, gaps, out)
        return out

    def peer():
        ordered = np.sort(members - observation[:, None])
        return np.abs(ordered).mean(axis=1) - ordered @ (2 * np.arange(51) - 50) / 51**2

    return ours, peer


def distances_to_landmarks():
    members, chosen = rng.normal(size=(GROUPS, CASES, MEMBERS)), rng.normal(size=(GROUPS, MEMBERS, LANDMARKS))
    inputs = members, chosen, np.zeros((GROUPS, CASES)), np.zeros((GROUPS, LANDMARKS))

    @plain
    def loop(members, chosen, within, within_landmark, out):
        for g, case in np.ndindex(members.shape[:2]):
            row = out[g, case]
            row[:] = 0
            for k, i in np.ndindex(chosen.shape[1], members.shape[2]):
                for j in range(len(row)):
                    row[j] += max(chosen[g, k, j], members[g, case, i])
            for j in range(len(row)):
                row[j] = max(2 / MEMBERS**2 * row[j] - within[g, case] - within_landmark[g, j], 0)

    return writing((distance._to_landmarks, loop), inputs, (GROUPS, CASES, LANDMARKS))


def kernel_values():
    distances, rate = rng.random((GROUPS, CASES, LANDMARKS)), np.ones(GROUPS)
    context, of_landmarks = rng.random((GROUPS, CASES, 3)), rng.random((GROUPS, 3, LANDMARKS))

    @plain
    def loop(values, rate, context, of_landmarks):
        for g, case, j in np.ndindex(values.shape):
            exponent = -rate[g] * values[g, case, j]
            for column in range(context.shape[2]):
                exponent -= (context[g, case, column] - of_landmarks[g, column, j]) ** 2
            values[g, case, j] = np.exp(exponent)

    def run(kernel):
        values = distances.copy()
        kernel(values, rate, context, of_landmarks)
        return values

    return lambda: run(landmarks._to_kernel), lambda: run(loop)


def training_levels():
    mass, widths = rng.dirichlet(np.ones(16), 30_000), np.full(16, 1 / 16)
    levels = samples.midpoint_levels(51)

    @plain
    def loop(mass, widths, levels, out):
        for case in range(len(mass)):
            b, below, start = 0, 0.0, 0.0
            for k in range(len(levels)):
                while b < len(widths) - 1 and below + mass[case, b] < levels[k]:
                    b, below, start = b + 1, below + mass[case, b], start + widths[b]
                out[case, k] = start + widths[b] * (levels[k] - below) / mass[case, b]

    def ours(*arrays):
        binned._training_levels(*arrays, np.empty(16))

    return writing((ours, loop), (mass, widths, levels), (len(mass), 51))


def weighted_products():
    terms, weight = rng.normal(size=(GROUPS, TERMS, CASES)), rng.random((GROUPS, CASES))
    out = np.zeros((GROUPS, TERMS, TERMS))

    def ours():
        _products(terms, np.arange(TERMS), weight, out)
        return np.tril(out)

    return ours, lambda: np.tril((terms * weight[:, None]) @ terms.mT)


@in_place
def _products(terms, rows, weight, out):
    for g in range(len(terms)):
        linear.products(terms[g], rows, rows, weight[g], out[g], 0, 0)


def inverses():
    roots = rng.normal(size=(400, TERMS, 100))
    matrices, room = roots @ roots.mT, linear.room_for_inverse(TERMS)

    def ours():
        _inverses(matrices, np.ones(TERMS), room)
        return room[:TERMS, :TERMS]

    return ours, lambda: np.linalg.inv(matrices + np.eye(TERMS))[-1]


@in_place
def _inverses(matrices, ridge, room):
    for g in range(len(matrices)):
        linear.ridge_inverse(matrices[g], ridge, room)


def logistic_loss():
    terms, theta = rng.normal(size=(GROUPS, TERMS, CASES)), rng.normal(0, 0.05, TERMS)
    data = np.zeros((GROUPS, 4, CASES))
    data[:, 0], data[:, 3] = rng.normal(size=(GROUPS, CASES)), 1
    used = np.arange(TERMS // 2), np.arange(TERMS // 2, TERMS)
    guards, parts = np.array([1e9, 0.0]), np.empty((5, CASES))

    @plain
    def loop(terms, data, theta, parts):
        """Without censoring or safeguards, so it does less."""
        loss, half = 0.0, len(theta) // 2
        for g in range(len(terms)):
            location, log_scale = theta[:half] @ terms[g, :half], theta[half:] @ terms[g, half:]
            for i in range(terms.shape[2]):
                precision = np.exp(-log_scale[i])
                u = (data[g, 0, i] - location[i]) * precision
                tail = np.exp(-abs(u))
                slope, curvature = np.sign(u) * (1 - tail) / (1 + tail), 2 * tail / (1 + tail) ** 2
                loss += abs(u) + 2 * np.log(1 + tail) + log_scale[i]
                parts[0, i], parts[1, i] = -slope * precision, 1 - slope * u
                parts[2, i], parts[3, i] = curvature * precision**2, curvature * precision * u
                parts[4, i] = curvature * u * u + slope * u
        return loss

    return lambda: _losses(terms, data, guards, used, theta, parts), lambda: loop(terms, data, theta, parts)


@in_place
def _losses(terms, data, guards, used, theta, parts):
    loss = 0.0
    for g in range(len(terms)):
        loss += logistic._evaluate(terms[g], data[g], guards, used, theta, parts)
    return loss


def extremes():
    values, counts = (
        rng.normal(size=(GROUPS * TERMS, CASES)),
        1.0 * (rng.random((GROUPS * TERMS, CASES)) < 0.8),
    )
    rows = np.arange(len(values))

    @plain
    def loop(values, value_row, counts, count_row, out):
        for row in range(len(out)):
            low, high = np.inf, -np.inf
            for i in range(values.shape[1]):
                value = values[value_row[row], i] if counts[count_row[row], i] > 0 else np.nan
                low, high = value if value < low else low, value if value > high else high
            out[row] = low, high

    return writing((masked._extremes, loop), (values, rows, counts, rows), (len(rows), 2))


def writing(kernels, inputs, shape):
    """For kernels that write their result into their last argument."""

    def call(kernel, out):
        kernel(*inputs, out)
        return out

    return [partial(call, kernel, np.empty(shape)) for kernel in kernels]


WORK = {
    "CRPS, by a sorting network": (crps, "NumPy's sort"),
    "Energy distances to landmarks": (distances_to_landmarks, "A loop"),
    "Kernel values": (kernel_values, "A loop"),
    "Levels of an embedding": (training_levels, "A loop"),
    "Weighted products of terms": (weighted_products, "BLAS"),
    "Inverses of small matrices": (inverses, "LAPACK"),
    "Logistic loss and its derivatives": (logistic_loss, "A loop"),
    "Extremes under a mask": (extremes, "A loop"),
}

if __name__ == "__main__":
    print("| Kernel | Peer | Times faster |\n|---|---|---|")
    with threadpool_limits(1):
        for name, (make, peer_name) in WORK.items():
            ours, peer = make()
            np.testing.assert_allclose(ours(), peer(), rtol=1e-7, atol=1e-9)
            own_time, peer_time = race(ours, peer, rounds=15)
            print(f"| {name} | {peer_name} | {peer_time / own_time:.1f} |")
