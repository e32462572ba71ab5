"""Whether a rate has risen past its limit, from one batch or from several in a row.

This is a generalised likelihood ratio test on a window of recent batches (Willsky and Jones,
1976). As the window is bounded, the chance of a false alarm is the same at every batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import rel_entr

WINDOW = 50
_LOG_ODDS = 4.5  # What three standard errors give.
_RUN_PENALTY = 0.5
_HARMLESS = 0.3  # Of the limit: the rise that the test must rule out.
_SUSPICIOUS = 0.5  # A run ends where the mean rise falls to this.
_DISASTER = 1.5


class Rise(NamedTuple):
    """Of a rate in one batch, over the reference's."""

    size: float
    weight: float  # As many plain yes-or-no trials would be just as precise.


Rises = dict[str, Rise]  # By the sign whose rate it is.


class UsualRate(NamedTuple):
    rate: float
    weight: float


class Excess(NamedTuple):
    size: float  # The mean rise.
    batches: int  # How many of the latest it took to be sure.


def find_excess(
    sign: str, batches: Sequence[Rises], usual: UsualRate, limit: float
) -> Excess | None:
    """`batches` has the newest first."""
    rises = [batch[sign] for batch in batches if sign in batch]
    total = weight = 0.0
    for earlier, rise in enumerate(rises[:WINDOW]):
        # A disaster, far past the limit, had its own alarm. It must not condemn the next batch.
        if earlier and rise.size > _DISASTER * limit + rise.weight**-0.5:
            return None
        total, weight = total + rise.size * rise.weight, weight + rise.weight
        if total <= _SUSPICIOUS * limit * weight:
            return None
        mean = total / weight
        surprise = _divergence(usual.rate + mean, usual.rate + _HARMLESS * limit)
        # Longer runs are more chances to be wrong, so they must be surer.
        needed = _LOG_ODDS + _RUN_PENALTY * math.log1p(earlier)
        if mean > limit and surprise / (1 / weight + 1 / usual.weight) > needed:
            return Excess(mean, earlier + 1)
    return None


def _divergence(seen: float, expected: float) -> float:
    seen = min(seen, 1)
    if seen <= expected:
        return -math.inf
    return float(rel_entr(seen, expected) + rel_entr(1 - seen, 1 - expected))
