import torch
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from rootshift.adaptation.neighbours import MOST_NEIGHBOURS, Graph
from tests.adaptation.blobs import Blobs


def clusters(count):
    features, labels = Blobs(3, distance=9.0).draw(count)
    return F.normalize(features, dim=1), labels


def test_neighbours_are_scikit_learns_across_blocks():
    directions = clusters(400)[0]
    peer = NearestNeighbors(n_neighbors=MOST_NEIGHBOURS).fit(directions.double())
    others = Graph.of(directions, 3).links.others
    distances = (directions[:, None] - directions[others]).norm(dim=2)
    torch.testing.assert_close(distances, torch.from_numpy(peer.kneighbors()[0]).float())


def test_smoothing_reaches_the_solution_of_its_linear_system():
    directions, labels = clusters(30)
    own = (2 * F.one_hot(labels) + Blobs().noise(90, 3)).softmax(dim=1)
    graph = Graph.of(directions, 3)
    memory = graph.smooth(own)
    weights = torch.zeros(90, 90).scatter(1, *graph.links)
    kept = (1 - memory.pull) * (weights.sum(dim=1) + 1)
    system = torch.diag(kept + memory.pull * weights.sum(dim=1)) - memory.pull * weights
    expected = torch.linalg.solve(system, kept[:, None] * own)
    torch.testing.assert_close(memory.probabilities, expected, rtol=0, atol=5e-3)


def test_neighbours_outvote_a_doubtful_item_but_not_a_distant_one():
    directions, labels = clusters(40)
    memory = Graph.of(directions, 3).smooth(F.one_hot(labels).float())
    near = F.normalize(directions[:5].mean(dim=0), dim=0)
    own = torch.tensor([[0.3, 0.7, 0.0]] * 2)
    found = memory.consult(torch.stack([near, -directions.mean(dim=0)]), own, MOST_NEIGHBOURS)
    assert found[0].argmax() == 0
    torch.testing.assert_close(found[1], own[1])
