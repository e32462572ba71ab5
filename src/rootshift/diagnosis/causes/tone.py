"""Which changes of tone, colour or background account for the symptoms, and which only echo.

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
from rootshift.diagnosis.causes.curves import CURVES, Retouch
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
MISFIT = 0.15  # a real change follows none of the curves exactly
LEAK = 0.15  # of a change to the background, into the object's symptoms
FACTOR_RANGE = (0.01, 6.0)
SHARES = (0.7, 0.5, 0.3, 0.15)
PART_ADVANTAGE = 0.8  # how much closer a change to only some images must come
REVERSE_HANDICAP = 0.1  # only a change to the source can be costed, so it wins near ties

Chain = tuple[Retouch, ...]


@dataclass(frozen=True)
class Tones:
    retouches: tuple[tuple[Retouch, Measure], ...]
    background: Measure | None  # None unless the backgrounds differ in their own right


def explain_tones(source: Swatches, target: Swatches, *, slack: float) -> Tones:
    """`slack` widens the tolerances, where other causes are known to disturb the symptoms."""
    whole = _Search(source, target, [OBJECT, BACKGROUND], slack)
    chain = whole.best_chain()
    background_price = _price(len(SYMPTOMS))
    if whole.score(chain) > background_price:
        objects = _Search(source, target, [OBJECT], slack)
        object_chain = objects.best_chain()
        if objects.score(object_chain) + background_price < whole.score(chain):
            backgrounds = _Search(source, target, [BACKGROUND], slack)
            measure = backgrounds.measure((), backgrounds.gap)
            return Tones(objects.measured(object_chain), measure)
    return Tones(whole.measured(chain), None)


def _price(freedom: int) -> float:
    """The drop in chi-square that so many free numbers could buy by luck."""
    return float(stats.chi2.isf(FALSE_ALARM_RATE, max(1, freedom)))


def _retouched(swatches: Swatches, chain: Chain, side: Side) -> Swatches:
    colors = swatches.colors
    for retouch in chain:
        if retouch.side == side:
            mean = (luma_of(colors).mean(-1) * swatches.areas).sum(-1)[:, None, None]
            changed = retouch.curve(colors, mean, retouch.factors)
            count = round(retouch.share * len(swatches))  # The rows are in random order.
            colors = np.concatenate([changed[:, :count], colors[:, count:]], axis=1)
    return replace(swatches, colors=colors)


class _Search:
    """Fits chains of curves to the gap between the sides' mean symptoms in some regions."""

    def __init__(self, source: Swatches, target: Swatches, regions: list[int], slack: float):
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
        # With few images the correlations are mostly luck.
        trust = 1 / (1 + len(self.gap) / min(len(source), len(target)) / 2)
        covariance = trust * chance + np.diag((1 - trust) * np.diag(chance) + allowance)
        self.whiten = linalg.inv(linalg.cholesky(covariance, lower=True))

    def best_chain(self) -> Chain:
        chain: Chain = ()
        while len(chain) < MOST_CURVES and (left := self._misfit(chain)) > _price(1):
            named = {retouch.curve.cause for retouch in chain}
            options = [
                self._fit((*chain, Retouch(side, curve, (1.0,) * curve.factors)), len(chain))
                for curve in CURVES
                for side in SIDES
                if curve.cause not in named
            ]

            def rank(option: Chain, left: float = left) -> float:
                handicap = REVERSE_HANDICAP * (option[-1].side == "target")
                return self.score(option) + handicap * (left - self._misfit(option))

            longer = self._with_share(self._fit(min(options, key=rank), 0))
            if self.score(longer) >= self.score(chain):
                break
            chain = longer
        return chain

    def score(self, chain: Chain) -> float:
        """Lower is better: what is left unexplained, and a price for each curve."""
        return self._misfit(chain) + sum(_price(retouch.curve.factors) for retouch in chain)

    def measured(self, chain: Chain) -> tuple[tuple[Retouch, Measure], ...]:
        """Each retouch with the measure that shows it best, once the others are applied."""
        measures = []
        for retouch in chain:
            others = tuple(other for other in chain if other is not retouch)
            measures.append(self.measure(others, self._left(others) - self._left(chain)))
        return tuple(zip(chain, measures, strict=True))

    def measure(self, chain: Chain, change: Floats) -> Measure:
        direction = self.whiten.T @ self.whiten @ change
        return Measure(*(values @ direction for values in self._all_symptoms(chain)))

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
        if chain[-1].curve.factors == 0:
            return min([chain, *parts], key=self._misfit)
        best = min(parts, key=self._distance)
        return best if self._distance(best) < PART_ADVANTAGE * self._distance(chain) else chain

    def _distance(self, chain: Chain) -> float:
        """Between the two sides' whole distributions of each symptom, not only their means."""
        levels = np.linspace(0.05, 0.95, 19)
        source, target = (np.quantile(v, levels, axis=0) for v in self._all_symptoms(chain))
        spread = np.hypot(self.tolerance, np.concatenate(self._all_symptoms(())).std(axis=0))
        return float(np.square((source - target) / spread).mean()) ** 0.5
