"""Plots. They hold none of the user's text, which stays in the page where it is escaped."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from sklearn.manifold import TSNE

from rootshift.adaptation.outcome import Embeddings
from rootshift.aliases import Floats
from rootshift.diagnosis.explanation import Score
from rootshift.retrieval.measures import RankingScores
from rootshift.retrieval.sweep import Sweep

SOURCE_COLOUR, TARGET_COLOUR = "#2b6cb0", "#dd6b20"


def score_histogram(scores: Sequence[Score]) -> Image.Image:
    figure = _figure(9, 2.1)
    axes = figure.subplots()
    source = [-score.domainness for score in scores if score.side == "source"]
    target = [score.domainness for score in scores if score.side == "target"]
    reach = max(1.0, *map(abs, source + target))
    bins = np.linspace(-reach, reach, 61).tolist()
    axes.hist(source, bins, color=SOURCE_COLOUR, alpha=0.7, label="source")
    axes.hist(target, bins, color=TARGET_COLOUR, alpha=0.7, label="target")
    axes.set(xlabel="looks like the source  ←  log odds  →  looks like the target", ylabel="images")
    axes.legend(frameon=False)
    return _drawn(figure)


def embedding_plot(embeddings: Embeddings) -> Image.Image:
    figure, split = _figure(9, 4.2), embeddings.source_count
    panels = {"Backbone features": embeddings.before, "The model's embedding": embeddings.after}
    for axes, (title, vectors) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        points = _flattened(vectors)
        axes.scatter(*points[:split].T, s=22, c=SOURCE_COLOUR, alpha=0.5, lw=0, label="source")
        axes.scatter(*points[split:].T, s=9, c=TARGET_COLOUR, alpha=0.8, lw=0, label="target")
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return _drawn(figure)


def precision_recall_plot(ranking: RankingScores) -> Image.Image:
    figure = _figure(5, 3.6)
    axes = figure.subplots()
    axes.plot(ranking.recall, ranking.precision, color=SOURCE_COLOUR, marker=".")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    return _drawn(figure)


def sensitivity_plot(sweep: Sweep) -> Image.Image:
    """A panel for each weight. In a grid, the other weights stand at their best values."""
    figure = _figure(9, 3)
    panels = figure.subplots(1, len(sweep.varied), sharey=True, squeeze=False)[0]
    fixed = (
        {name: getattr(sweep.best, name) for name in sweep.base} if sweep.is_grid else sweep.base
    )
    for axes, weight in zip(panels, sweep.varied, strict=True):
        line = sorted(
            (getattr(trial, weight), trial.map, trial.first_tier)
            for trial in sweep.trials
            if all(getattr(trial, name) == fixed[name] for name in fixed if name != weight)
        )
        values, maps, first_tiers = zip(*line, strict=True)
        axes.plot(values, maps, "o-", color=SOURCE_COLOUR, label="MAP")
        axes.plot(values, first_tiers, "s--", color=TARGET_COLOUR, label="First Tier")
        if sweep.is_grid:
            others = [(getattr(trial, weight), trial.map) for trial in sweep.trials]
            axes.plot(*zip(*others, strict=True), ".", color="grey", label="MAP, other settings")
        axes.set(xlabel=weight, xticks=values)
        axes.grid(alpha=0.3)
    panels[0].legend(frameon=False)
    return _drawn(figure)


def _flattened(vectors: Floats) -> Floats:
    is_degenerate = vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any()
    if is_degenerate:
        return vectors[:, [0, 0]]
    perplexity = min(20, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=0).fit_transform(
        vectors
    )


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def _drawn(figure: Figure) -> Image.Image:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))
