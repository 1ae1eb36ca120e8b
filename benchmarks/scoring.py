"""The scores that the trials share."""

import numpy as np

import forecast_recal as fr

MEMBERS = 50
LEVELS = (np.arange(MEMBERS) + 0.5) / MEMBERS


def geometric_mean(values):
    return float(np.exp(np.log(np.asarray(values)).mean()))


def truth_of(test):
    """The observations of the cases that are scored, which are those with every member."""
    return test.observation.where(test.forecast.notnull().all("member"))


def mean_score(score, truth, dims=None):
    """Over the observed cases. If one of them got no forecast, it is NaN."""
    return score.where(truth.notnull(), 0).sum(dims, skipna=False) / truth.count(dims)


def mean_crps(forecast, truth):
    return mean_score(fr.crps(forecast, truth), truth).item()


def covered(members, truth, probability):
    """The share of each case that is in the central interval, for members at evenly spaced levels.

    An observation stands for the levels between the members next to it. One that ties with members, as on
    a dry day, stands for all their levels, and so counts in part.
    """
    count, tail = members.sizes["member"], (1 - probability) / 2
    below, up_to = (members < truth).mean("member"), (members <= truth).mean("member")
    half_gap = (below == up_to) * 0.5 / count
    lowest, highest = below - half_gap, up_to + half_gap
    inside = highest.clip(tail, 1 - tail) - lowest.clip(tail, 1 - tail)
    return (inside / (highest - lowest)).where(truth.notnull())
