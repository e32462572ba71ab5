"""Exact ranking measures: MAP, First Tier, precision at k and the precision-recall curve.

Items at the same distance have no order, so MAP, First Tier and precision at k are each the mean
over every way to order them.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from rootshift.aliases import Floats, Integers
from rootshift.errors import RootshiftError
from rootshift.retrieval.matrices import as_matrix

Labels = Iterable[Hashable] | torch.Tensor

RECALL_STEPS = 20
DISTANCES_AT_ONCE = 2**24
GALLERY_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class RankingScores:
    """Means over the queries that have a relevant gallery item. Every score is in 0..1."""

    map: float
    first_tier: float
    precision_at: dict[int, float]
    recall: tuple[float, ...]
    precision: tuple[float, ...]  # interpolated, at each level of `recall`
    queries: int  # those that the means cover
    queries_without_match: int


def ranking_scores(
    queries: ArrayLike | torch.Tensor,
    query_labels: Labels,
    gallery: ArrayLike | torch.Tensor,
    gallery_labels: Labels,
    *,
    ks: Sequence[int] = (1, 5, 10),
) -> RankingScores:
    """Rank the whole gallery by Euclidean distance from each query, and score the rankings.

    Args:
        queries, gallery: Vectors, `[items, width]`.
        query_labels, gallery_labels: An item is relevant to a query when their labels are equal.
        ks: The ranks for precision at k. One above the gallery's size means the whole gallery.

    Example:
        >>> rootshift.ranking_scores([[0.0]], ["mug"], [[1.0], [2.0]], ["pen", "mug"]).map
        0.5
    """
    if any(k < 1 for k in ks):
        raise RootshiftError(f"precision at k needs k of at least 1, not {min(ks)}")
    gallery = as_matrix(gallery, name="gallery vectors")
    queries = as_matrix(queries, name="query vectors", width=gallery.shape[1])
    members = _rows_by_label(_label_list(gallery_labels, len(gallery), side="gallery"))
    labels = _label_list(query_labels, len(queries), side="query")
    matched = [row for row, label in enumerate(labels) if label in members]
    if not matched:
        raise RootshiftError("no query has a gallery item with the same label: nothing to score")

    harmonic = np.concatenate([[0.0], np.cumsum(1 / np.arange(1, len(gallery) + 1))])
    cutoffs = np.minimum(ks, len(gallery))
    average_precision, first_tier = 0.0, 0.0
    precision_at, curve = np.zeros(len(ks)), np.zeros(RECALL_STEPS + 1)
    for row, distances in zip(matched, _distance_rows(queries[matched], gallery), strict=True):
        relevant = members[labels[row]]
        ranks = _Ranks.of(distances, relevant)
        average_precision += ranks.average_precision(harmonic)
        first_tier += ranks.precision_at(len(relevant))
        precision_at += [ranks.precision_at(k) for k in cutoffs]
        curve += ranks.interpolated_precision()

    count = len(matched)
    return RankingScores(
        map=average_precision / count,
        first_tier=first_tier / count,
        precision_at=dict(zip(map(int, ks), (precision_at / count).tolist(), strict=True)),
        recall=tuple(step / RECALL_STEPS for step in range(RECALL_STEPS + 1)),
        precision=tuple((curve / count).tolist()),
        queries=count,
        queries_without_match=len(queries) - count,
    )


@dataclass(frozen=True)
class _Ranks:
    """Where one query's relevant items stand, nearest first. An item ties with itself."""

    closer: Integers
    tied: Integers
    relevant_closer: Integers
    relevant_tied: Integers

    @classmethod
    def of(cls, distances: Floats, relevant: Integers) -> _Ranks:
        # A full sort would take most of the time. Items that share a bin with a relevant one
        # need sorting; the others only need counting.
        offsets = distances - distances.min()
        offsets /= offsets.max() / len(distances) or 1.0
        bins = offsets.astype(np.int64)
        counts = np.bincount(bins)
        has_hit = np.zeros(len(counts), dtype=bool)
        has_hit[bins[relevant]] = True
        counts[bins[relevant]] = 0
        counted = np.cumsum(counts)[np.sort(bins[relevant])]

        hits = np.sort(distances[relevant])
        closer, tied = _closer_and_tied(np.sort(distances.compress(has_hit[bins])), hits)
        return cls(counted + closer, tied, *_closer_and_tied(hits, hits))

    def average_precision(self, harmonic: Floats) -> float:
        """`harmonic[n]` is 1 + 1/2 + ... + 1/n."""
        # At place j of its tie, from 0, an item has rank `first + j`, and on average
        # `relevant_closer + 1 + j * share` hits up to there. This is their mean ratio over j.
        first = self.closer + 1
        share = (self.relevant_tied - 1) / np.maximum(self.tied - 1, 1)
        mean_inverse_rank = (harmonic[self.closer + self.tied] - harmonic[self.closer]) / self.tied
        precision = share + (self.relevant_closer + 1 - share * first) * mean_inverse_rank
        return min(float(precision.mean()), 1.0)  # rounding can pass 1

    def precision_at(self, k: int) -> float:
        chance_in_top = np.clip((k - self.closer) / self.tied, 0, 1)
        return min(float(chance_in_top.sum() / k), 1.0)

    def interpolated_precision(self) -> Floats:
        """The best precision of any distance threshold that reaches each level of recall."""
        precision = (self.relevant_closer + self.relevant_tied) / (self.closer + self.tied)
        best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
        hits_needed = np.ceil(np.arange(RECALL_STEPS + 1) * len(precision) / RECALL_STEPS)
        return best_from_here[np.maximum(hits_needed.astype(int), 1) - 1]


def _closer_and_tied(ascending: Floats, values: Floats) -> tuple[Integers, Integers]:
    closer = np.searchsorted(ascending, values, side="left")
    return closer, np.searchsorted(ascending, values, side="right") - closer


def _distance_rows(queries: Floats, gallery: Floats) -> Iterator[Floats]:
    """For each query, [m] values that rise with the distance to each gallery item.

    A matrix product rounds a row differently depending on where the row sits. So each distinct
    vector is measured once, in an order that depends on the contents alone.
    """
    distinct, column_of_item = _distinct_rows(gallery)
    # A nearby origin keeps digits. Unlike the mean, an item leaves whole numbers whole.
    origin = gallery[distinct[0]].astype(np.float64)
    step = max(1, DISTANCES_AT_ONCE // len(distinct))
    buffer = np.empty((min(step, len(queries)), len(distinct)))
    for start in range(0, len(queries), step):
        batch = -2 * (queries[start : start + step] - origin)
        # With a column of ones, the product also adds each item's squared length.
        batch = np.column_stack([batch, np.ones(len(batch))])
        distances = buffer[: len(batch)]
        for columns in _blocks(len(distinct)):
            items = gallery[distinct[columns]] - origin
            items = np.column_stack([items, np.einsum("id,id->i", items, items)])
            np.matmul(batch, items.T, out=distances[:, columns])
        for row in distances:
            yield row.take(column_of_item)


def _distinct_rows(matrix: Floats) -> tuple[Integers, Integers]:
    """The index and inverse of `np.unique(axis=0)`, without its three copies of the matrix."""
    rows = matrix.view(np.dtype((np.void, matrix[0].nbytes))).ravel()
    order = np.argsort(rows)
    is_first = np.ones(len(rows), dtype=bool)
    for block in _blocks(len(rows) - 1):
        is_first[1:][block] = rows[order[1:][block]] != rows[order[:-1][block]]
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_first) - 1
    return order[is_first], inverse


def _blocks(rows: int) -> Iterator[slice]:
    for start in range(0, rows, GALLERY_ROWS_AT_ONCE):
        yield slice(start, start + GALLERY_ROWS_AT_ONCE)


def _label_list(labels: Labels, count: int, *, side: str) -> list[Hashable]:
    if isinstance(labels, torch.Tensor):
        labels = labels.tolist()
    # A list may hold tensors too. They hash by identity, so equal ones would never match.
    plain: list[Any] = [
        label.tolist() if isinstance(label, torch.Tensor) else label for label in labels
    ]
    if len(plain) != count:
        raise RootshiftError(f"there are {count} {side} vectors but {len(plain)} {side} labels")
    if not all(isinstance(label, Hashable) for label in plain):
        raise RootshiftError(f"each {side} label must be one value, such as a name or a number")
    return plain


def _rows_by_label(labels: Sequence[Hashable]) -> dict[Hashable, Integers]:
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[label].append(row)
    return {label: np.array(found) for label, found in rows.items()}
