import json
import tracemalloc
from dataclasses import asdict
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.evaluation import AccuracyCalculator, CustomKNN
from sklearn.metrics import precision_recall_curve

from rootshift.errors import RootshiftError
from rootshift.retrieval import measures
from rootshift.retrieval.measures import ranking_scores


def clusters(count, *, seed, width=12, classes=5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    return rng.normal(size=(count, width)) + 2 * np.eye(classes, width)[labels], labels


def test_equals_pytorch_metric_learning_across_blocks(monkeypatch):
    monkeypatch.setattr(measures, "DISTANCES_AT_ONCE", 2000)
    monkeypatch.setattr(measures, "GALLERY_ROWS_AT_ONCE", 64)
    tensors = [torch.as_tensor(part) for part in (*clusters(40, seed=0), *clusters(300, seed=1))]
    peer = AccuracyCalculator(
        include=("mean_average_precision", "r_precision", "precision_at_1"),
        knn_func=CustomKNN(LpDistance(normalize_embeddings=False)),
        device=torch.device("cpu"),
    ).get_accuracy(*tensors)

    scores = ranking_scores(*tensors)

    assert scores.map == pytest.approx(peer["mean_average_precision"], abs=1e-6)
    assert scores.first_tier == pytest.approx(peer["r_precision"], abs=1e-6)
    assert scores.precision_at[1] == pytest.approx(peer["precision_at_1"], abs=1e-6)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-2, 2), st.booleans()), max_size=5), st.integers(-2, 2))
def test_ties_score_the_mean_over_every_order(others, relevant_position):
    items = [*others, (relevant_position, True)]
    outcomes = []
    for order in permutations(items):
        hits = np.array([hit for _, hit in sorted(order, key=lambda item: abs(item[0]))])
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        outcomes.append([precision[hits].mean(), hits[: hits.sum()].mean(), hits[:2].mean()])

    positions, labels = zip(*items, strict=True)
    scores = ranking_scores([[0]], [True], np.array(positions)[:, None], labels, ks=[2])

    measured = [scores.map, scores.first_tier, scores.precision_at[2]]
    assert measured == pytest.approx(np.mean(outcomes, axis=0))


def test_gallery_order_changes_nothing_even_with_duplicates():
    rng = np.random.default_rng(0)
    queries, query_labels = clusters(9, seed=0, width=301)
    gallery = clusters(23, seed=1, width=301)[0][rng.integers(23, size=101)].astype(np.float32)
    labels = rng.integers(5, size=101)
    expected = ranking_scores(queries, query_labels, gallery, labels)
    for _ in range(5):
        order = rng.permutation(101)
        assert ranking_scores(queries, query_labels, gallery[order], labels[order]) == expected


def test_curve_is_scikit_learns_interpolated():
    gallery, labels = clusters(200, seed=2)
    gallery = gallery.round()  # with ties
    precision, recall, _ = precision_recall_curve(labels == 0, -np.square(gallery).sum(axis=1))

    scores = ranking_scores(np.zeros((1, 12)), [0], gallery, labels)

    expected = [precision[:-1][recall[:-1] >= level].max() for level in scores.recall]
    assert scores.precision == pytest.approx(expected)


def test_query_without_a_relevant_item_is_counted_and_left_out():
    scores = ranking_scores([[0], [0]], ["mug", "pen"], [[1], [2]], [("a", 1), "mug"], ks=[1, 9])
    assert (scores.map, scores.queries, scores.queries_without_match) == (0.5, 1, 1)
    assert scores.precision_at == {1: 0.0, 9: 0.5}
    assert json.loads(json.dumps(asdict(scores)))["map"] == 0.5


def test_a_far_origin_changes_nothing():
    (queries, query_labels), (gallery, labels) = clusters(10, seed=0), clusters(80, seed=1)
    moved = ranking_scores(queries + 1e9, query_labels, gallery + 1e9, labels)
    assert moved == ranking_scores(queries, query_labels, gallery, labels)


def test_takes_half_precision_tensors_with_gradients():
    vectors = torch.eye(3, dtype=torch.bfloat16, requires_grad=True)
    assert ranking_scores(vectors, torch.arange(3), vectors, np.arange(3)).map == pytest.approx(1)


def test_never_holds_all_distances(monkeypatch):
    monkeypatch.setattr(measures, "DISTANCES_AT_ONCE", 50_000)
    arguments = (*clusters(500, seed=0), *clusters(5000, seed=1))
    tracemalloc.start()
    ranking_scores(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 5000 * 8 / 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": [[np.nan]]}, "query vectors hold NaN"),
        ({"gallery": [[-np.inf]]}, "gallery vectors hold NaN or infinite"),
        ({"queries": [[1, 2]]}, "2 wide; 1 was expected"),
        ({"queries": [1]}, "shape"),
        ({"gallery": [["a"]]}, "real numbers"),
        ({"gallery": [[1], [1, 2]]}, "differ in length"),
        ({"gallery_labels": [0, 0]}, "1 gallery vectors but 2"),
        ({"query_labels": np.zeros((1, 2))}, "one value"),
        ({"query_labels": [1]}, "nothing to score"),
        ({"gallery": np.zeros((0, 1)), "gallery_labels": []}, "nothing to score"),
        ({"ks": [0]}, "at least 1"),
    ],
)
def test_bad_input(change, message):
    good = {"queries": [[0]], "query_labels": [0], "gallery": [[0]], "gallery_labels": [0]}
    with pytest.raises(RootshiftError, match=message):
        ranking_scores(**good | change)
