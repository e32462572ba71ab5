import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from rootshift.adaptation.refine import neighbour_graph
from rootshift.adaptation.refine.neighbour_graph import MOST_NEIGHBOURS, NeighbourGraph, agreement
from tests.adaptation.blobs import Blobs


def clusters(count):
    features, labels = Blobs(3, distance=9.0).draw(count)
    return F.normalize(features, dim=1), labels


def test_neighbours_are_scikit_learns_across_blocks():
    directions = clusters(400)[0]
    peer = NearestNeighbors(n_neighbors=MOST_NEIGHBOURS).fit(directions.double())
    distances = (directions[:, None] - directions[NeighbourGraph.of(directions, 3).others]).norm(
        dim=2
    )
    torch.testing.assert_close(distances, torch.from_numpy(peer.kneighbors()[0]).float())


def test_smoothing_tends_to_the_solution_of_its_linear_system(monkeypatch):
    monkeypatch.setattr(neighbour_graph, "_SPREADING_STEPS", 200)
    directions, labels = clusters(30)
    own = (2 * F.one_hot(labels) + Blobs().noise(90, 3)).softmax(dim=1)
    graph = NeighbourGraph.of(directions, 3)
    walk = F.normalize(torch.eye(90).scatter(1, *graph), p=1, dim=1)
    pull = neighbour_graph._PULL
    expected = torch.linalg.solve(torch.eye(90) - pull * walk, (1 - pull) * own)
    torch.testing.assert_close(graph.smooth(own), expected)


def test_neighbours_outvote_a_doubtful_item():
    directions, labels = clusters(40)
    graph, own = NeighbourGraph.of(directions, 3), F.one_hot(labels).float()
    doubtful = graph.weights[:40].sum(dim=1).argmax()
    own[doubtful] = torch.tensor([0.3, 0.7, 0.0])
    assert graph.smooth(own).argmax(dim=1).equal(labels)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=30))
def test_agreement_is_cohens_kappa(pairs):
    guesses, votes = torch.tensor([(0, 0), (1, 1), *pairs]).T
    expected = max(cohen_kappa_score(guesses, votes), 0)
    assert agreement(guesses, votes[:, None]) == pytest.approx(expected, abs=1e-5)
