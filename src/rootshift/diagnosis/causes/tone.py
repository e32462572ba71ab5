"""Finding the changes of tone, colour or background that account for the symptoms.

One change moves many symptoms: dimming a photo also lowers its contrast and greys its white
background. So each curve is tried on the images themselves, the one that best reproduces all
symptoms at once is kept, and the search goes on with what is left. It runs twice: with curves
alone, and with the backgrounds free to differ so that only the objects speak for a curve.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, stats

from rootshift.aliases import Floats, Side
from rootshift.diagnosis.causes.comparison import FALSE_ALARM_RATE, Measure
from rootshift.diagnosis.causes.curves import CURVES, Curve, Retouch
from rootshift.diagnosis.causes.records import other_side
from rootshift.diagnosis.causes.swatches import (
    BACKGROUND,
    OBJECT,
    SYMPTOMS,
    TOLERANCES,
    Swatches,
    luma_of,
)

SIDES: tuple[Side, Side] = ("source", "target")
PROBES = 96  # images on which curves are tried
MOST_CURVES = 3
FINALISTS = 4  # for each place in the chain; only these are refitted with the curves before them
MISFIT = 0.15  # a real change follows none of the curves exactly
LEAK = 0.15  # of a change to the background, into the object's symptoms
FACTOR_RANGE = (0.01, 6.0)
SHARES = (0.7, 0.5, 0.3, 0.15)
PART_ADVANTAGE = 0.8  # how much closer a change to only some images must come
FORWARD_FIT = 0.7  # of the best fit, for a change to the source to stand in for one to the target

Chain = tuple[Retouch, ...]


@dataclass(frozen=True)
class Tones:
    retouches: tuple[tuple[Retouch, Measure], ...]
    background: Measure | None  # None unless the backgrounds differ in their own right


def explain_tones(source: Swatches, target: Swatches, *, slack: float, has_objects: bool) -> Tones:
    """`slack` widens the tolerances, where something else is known to disturb the colours."""
    whole = _Search(source, target, [OBJECT, BACKGROUND], slack)
    chain = whole.best_chain()
    background_price = whole.price(len(SYMPTOMS))
    if has_objects and whole.score(chain) > background_price:
        objects = _Search(source, target, [OBJECT], slack)
        object_chain = objects.best_chain()
        if objects.score(object_chain) + background_price < whole.score(chain):
            backgrounds = _Search(source, target, [BACKGROUND], slack)
            measure = backgrounds.measure((), backgrounds.gap)
            return Tones(objects.measured(object_chain), measure)
    return Tones(whole.measured(chain), None)


def _retouched(swatches: Swatches, chain: Chain, side: Side) -> Swatches:
    colors = swatches.colors
    for retouch in sorted(chain, key=lambda retouch: CURVES.index(retouch.curve)):
        if retouch.side == side:
            mean = (luma_of(colors).mean(-1) * swatches.areas).sum(-1)[:, None, None]
            changed = retouch.curve(colors, mean, retouch.factors)
            count = round(retouch.share * len(swatches))  # The rows are in random order.
            colors = np.concatenate([changed[:, :count], colors[:, count:]], axis=1)
    return replace(swatches, colors=colors)


class _Search:
    """Fits chains of curves to the gap between the sides' mean symptoms in some regions."""

    def __init__(
        self, source: Swatches, target: Swatches, regions: list[int], slack: float
    ) -> None:
        self.regions = regions
        self.swatches = dict(zip(SIDES, (source, target), strict=True))
        self.probes = {side: self.swatches[side].take(slice(PROBES)) for side in SIDES}
        self.before = {side: self._symptoms(self.probes[side]).mean(axis=0) for side in SIDES}
        symptoms = [self._symptoms(swatches) for swatches in (source, target)]
        self.gap = symptoms[1].mean(axis=0) - symptoms[0].mean(axis=0)

        self.tolerance = slack * np.tile(list(TOLERANCES.values()), len(regions))
        allowance = self.tolerance**2 + (MISFIT * self.gap) ** 2
        if regions == [OBJECT]:
            outside = [swatches.symptoms()[:, BACKGROUND].mean(0) for swatches in (source, target)]
            allowance += (LEAK * (outside[1] - outside[0])) ** 2
        chance = sum(np.cov(values.T) / len(values) for values in symptoms)
        # With few images, the estimated correlations are mostly noise.
        trust = 1 / (1 + len(self.gap) / min(len(source), len(target)) / 2)
        covariance = trust * chance + np.diag((1 - trust) * np.diag(chance) + allowance)
        self.whiten = linalg.inv(linalg.cholesky(covariance, lower=True))

    def best_chain(self) -> Chain:
        chain: Chain = ()
        while len(chain) < MOST_CURVES and self._misfit(chain) > self.price(1):
            named = {retouch.curve.cause for retouch in chain}
            options = [
                self._fit((*chain, self._start(side, curve)), len(chain))
                for curve in CURVES
                for side in SIDES
                if curve.cause not in named
            ]

            finalists = (
                self._fit(option, 0) for option in sorted(options, key=self.score)[:FINALISTS]
            )
            longer = self._with_share(min(finalists, key=self.score))
            if self.score(longer) >= self.score(chain):
                break
            chain = longer
        return chain

    def price(self, factors: int) -> float:
        """The penalty for this many parameters: how far they would lower the misfit by chance."""
        freedom, images = max(1, factors), min(map(len, self.swatches.values()))
        return freedom * float(stats.f.isf(FALSE_ALARM_RATE, freedom, images - 1))

    def score(self, chain: Chain) -> float:
        """Lower is better: what is left unexplained, and a price for each curve."""
        return self._misfit(chain) + sum(self.price(retouch.curve.factors) for retouch in chain)

    def measured(self, chain: Chain) -> tuple[tuple[Retouch, Measure], ...]:
        """Each retouch with the measure that shows it best, once the others are applied."""
        measured = []
        for retouch in chain:
            others = tuple(other for other in chain if other is not retouch)
            measure = self.measure(others, self._left(others) - self._left(chain))
            measured.append((self._forward(retouch, others), measure))
        return tuple(measured)

    def _forward(self, retouch: Retouch, others: Chain) -> Retouch:
        """Restate the cause as a change to the source, if that fits. Only those get a cost."""
        if retouch.side == "source":
            return retouch
        starts = (
            self._start("source", curve) for curve in CURVES if curve.cause == retouch.curve.cause
        )
        fits = (self._fit((*others, start), len(others)) for start in starts)
        forward = self._with_share(min(fits, key=self._misfit))
        before = self._misfit(others)
        gain, best_gain = (before - self._misfit(chain) for chain in (forward, (*others, retouch)))
        return forward[-1] if gain > FORWARD_FIT * best_gain else retouch

    def measure(self, chain: Chain, change: Floats) -> Measure:
        direction = self.whiten.T @ self.whiten @ change
        return Measure(*(values @ direction for values in self._all_symptoms(chain)))

    def _start(self, side: Side, curve: Curve) -> Retouch:
        if curve.cause != "color_cast":
            return Retouch(side, curve, (1.0,) * curve.factors)
        # Clipping puts a kink at "no cast", which would stall the fit: start from the mean colours.
        own, other = (
            self.swatches[one].colors[:, :, self.regions].mean(axis=(1, 2, 3)) + 1
            for one in (side, other_side(side))
        )
        gains = other / own
        return Retouch(side, curve, tuple((gains[::2] / gains[1]).clip(*FACTOR_RANGE).tolist()))

    def _symptoms(self, swatches: Swatches) -> Floats:
        part = replace(swatches, colors=swatches.colors[:, :, self.regions])
        return part.symptoms().reshape(len(swatches), -1).astype(float)

    def _all_symptoms(self, chain: Chain) -> list[Floats]:
        return [self._symptoms(_retouched(self.swatches[side], chain, side)) for side in SIDES]

    def _left(self, chain: Chain) -> Floats:
        """The gap in symptoms that remains once the chain is applied."""
        gap = self.gap
        for side in {retouch.side for retouch in chain}:
            after = self._symptoms(_retouched(self.probes[side], chain, side)).mean(axis=0)
            gap = gap + (after - self.before[side]) * (1 if side == "target" else -1)
        return gap

    def _misfit(self, chain: Chain) -> float:
        return float(np.square(self.whiten @ self._left(chain)).sum())

    def _fit(self, chain: Chain, first: int) -> Chain:
        """Adjust the factors of `chain[first:]`."""

        def with_factors(values: Floats) -> Chain:
            rest = iter(values.tolist())
            fitted = (
                replace(retouch, factors=tuple(next(rest) for _ in retouch.factors))
                for retouch in chain[first:]
            )
            return (*chain[:first], *fitted)

        start = [factor for retouch in chain[first:] for factor in retouch.factors]
        if not start:
            return chain
        fit = optimize.least_squares(
            lambda values: self.whiten @ self._left(with_factors(values)),
            start,
            bounds=FACTOR_RANGE,
            diff_step=0.02,
            ftol=0.02,
            max_nfev=8,
        )
        return with_factors(fit.x)

    def _with_share(self, chain: Chain) -> Chain:
        """Apply the last curve to only some images, if that fits their spread clearly better."""
        parts = [
            self._fit((*chain[:-1], replace(chain[-1], share=share)), len(chain) - 1)
            for share in SHARES
        ]
        # With no factor to trade against the share, the means alone settle it.
        error = self._distance if chain[-1].curve.factors else self._misfit
        best = min(parts, key=error)
        return best if error(best) < PART_ADVANTAGE * error(chain) else chain

    def _distance(self, chain: Chain) -> float:
        """Between the two sides' whole distributions of each symptom, not only their means."""
        levels = np.linspace(0.05, 0.95, 19)
        source, target = (np.quantile(v, levels, axis=0) for v in self._all_symptoms(chain))
        spread = np.hypot(self.tolerance, np.concatenate(self._all_symptoms(())).std(axis=0))
        return float(np.square((source - target) / spread).mean()) ** 0.5
