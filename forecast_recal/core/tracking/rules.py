"""The numbers by which a model tracks. It keeps those that it was fitted with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """Windows and priors count verified cases. A prior counts for more where errors persist."""

    # Each mixture gives the shares of the raw ensemble and of the recent errors' forecast.
    mixtures: tuple[tuple[float, float], ...] = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.0, 0.5), (0.0, 1.0))
    mixture_prior: tuple[float, ...] = (1.0, 0.1, 0.05, 0.3, 0.15)
    mixture_rate: float = 0.75  # the log weight that a mixture loses with one average case's worth of loss
    first_cases: float = 2.0  # With so many, the mixtures count half.
    chance_bias: float = 0.5  # of the errors' size: the recent errors' forecast trusts such a bias by half
    window: int = 150
    taper: float = 3.0  # A case's weight is the share of its window that is left, to this power.
    width_prior: float = 3.0  # the excess misses that hold a log stretch of one in balance
    stretch_range: tuple[float, float] = (-0.75, 1.5)  # of its logarithm
    reach: float = 1.1  # usual widths: a wider forecast is moved by no more than one of this width
    tail_widths: float = 2.0  # Quantiles further from the median move with the one that is so far.
    shift_prior: float = 50.0  # cases without a bias
