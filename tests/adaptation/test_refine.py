import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rootshift.adaptation.refine import refinement as refine_module
from rootshift.adaptation.refine.feature_head import FeatureHead
from rootshift.adaptation.refine.refinement import refine
from tests.adaptation.blobs import Blobs, accuracy, fit_baseline, predicted

MIXES = {
    "even": 80,
    "long-tailed": [8, 200, 100, 50, 25, 12],
    "partial": [0, 150, 0, 0, 150, 0],
    "small": 12,
}


@pytest.fixture(scope="module")
def blobs():
    return Blobs()


@pytest.fixture(scope="module")
def sides(blobs):
    return *blobs.draw(60), blobs.draw(80, shifted=True)[0]


@pytest.fixture(scope="module")
def refinement(sides):
    return refine(*sides)


@pytest.mark.parametrize("width", [8, 48])
@pytest.mark.parametrize("mix", MIXES)
def test_it_gains_on_new_items(mix, width):
    blobs = Blobs(width=width)
    target = blobs.draw(MIXES[mix], shifted=True)[0]
    result = refine(*blobs.draw(60), target)
    fresh = blobs.draw((5 * torch.tensor(MIXES[mix])).tolist(), shifted=True)
    assert result.adapted
    assert accuracy(result.head, *fresh) > accuracy(result.baseline, *fresh) + 0.05


@pytest.mark.parametrize("mix", MIXES)
def test_it_finds_the_class_mix(mix):
    blobs = Blobs()
    target, truth = blobs.draw(MIXES[mix], shifted=True)
    found = refine(*blobs.draw(60), target).class_mix
    assert (found - truth.bincount(minlength=6) / len(truth)).abs().max() < 0.06


def test_a_change_of_mix_alone_is_used():
    blobs = Blobs(distance=2.5)
    target, truth = blobs.draw([300, 300, 0, 0, 0, 0])
    result = refine(*blobs.draw(100), target)
    assert accuracy(result.head, target, truth) > accuracy(result.baseline, target, truth) + 0.03


@pytest.mark.parametrize(
    ("make_target", "why"),
    [
        (lambda blobs: blobs.draw(80)[0], "like the source's"),
        (lambda blobs: blobs.draw(80, shifted=True)[0][:1], "not 1"),
        (lambda blobs: blobs.draw(1, shifted=True)[0].repeat(50, 1), "not 6"),
        (lambda blobs: 2 * blobs.noise(60, 400) + 1, "do not gather"),
    ],
)
def test_weak_evidence_keeps_the_source_only_model(make_target, why):
    blobs = Blobs(width=400, distance=6.0)
    result = refine(*blobs.draw(30), make_target(blobs))
    assert not result.adapted
    assert result.head is result.baseline
    assert why in result.reason


def test_two_overlapping_classes_are_not_merged():
    blobs = Blobs(2, 64, distance=2.0)
    target, truth = blobs.draw(200, shifted=True)
    result = refine(*blobs.draw(150), target)
    assert accuracy(result.head, target, truth) >= accuracy(result.baseline, target, truth)


@pytest.mark.parametrize("seed", range(4))
def test_a_target_of_one_class_is_not_moved_onto_another(seed):
    """Its class lies amid the others, so its items would look closer to any of those."""
    blobs = Blobs(8, distance=8.0, seed=seed)
    blobs.means[0] = blobs.means[1:].mean(dim=0).lerp(blobs.means[0], 0.3)
    blobs.means += 3
    source, (target, truth) = blobs.draw(40), blobs.draw([40] + [0] * 7)
    result = refine(*source, target)
    assert accuracy(result.head, target, truth) > accuracy(result.baseline, target, truth) - 0.05


def test_unknown_classes_are_flagged_and_do_no_harm():
    blobs = Blobs(12, distance=6.0)
    source, labels = blobs.draw([50] * 9 + [0] * 3)
    target, truth = blobs.draw(50, shifted=True)
    result, known = refine(source, labels, target), truth < 9
    flags = result.head(target, "target").unfamiliar.float()
    assert accuracy(result.head, target[known], truth[known]) > 0.97
    assert flags[known].mean() < 0.05
    assert flags[~known].mean() > 0.6


def test_the_baseline_predicts_as_the_source_only_method_does(sides, refinement):
    source, labels, target = sides
    alone = fit_baseline(source, labels)
    assert predicted(refinement.baseline, target).equal(predicted(alone, target))


def test_the_source_side_is_not_shifted(blobs, refinement):
    assert accuracy(refinement.head, *blobs.draw(100), side="source") > 0.95


@pytest.mark.parametrize("limit", [10_000, 200])
def test_the_targets_order_changes_nothing_and_the_sample_is_capped(sides, limit, monkeypatch):
    monkeypatch.setattr(refine_module, "MOST_TARGET_ITEMS", limit)
    source, labels, target = sides
    results = [refine(source, labels, rows) for rows in (target, target.flip(0))]
    torch.testing.assert_close(*(result.head.state_dict() for result in results), rtol=0, atol=0)
    assert len(results[0].reference.rows) == min(limit, len(target))


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("which", ["baseline", "head"])
def test_a_restored_head_answers_the_same_one_row_at_a_time(sides, refinement, which, side):
    head, rows = getattr(refinement, which), sides[2][::12]
    restored = FeatureHead(**json.loads(json.dumps(head.settings())))
    restored.load_state_dict(head.state_dict())
    alone = [restored(row[None], side) for row in rows]
    for together, parts in zip(head(rows, side), zip(*alone, strict=True), strict=True):
        torch.testing.assert_close(torch.cat(parts), together, rtol=0, atol=1e-4)


def test_the_embedding_ranks_by_class_and_then_by_looks(blobs, refinement):
    (gallery, labels), (queries, truth) = blobs.draw(30), blobs.draw(10, shifted=True)
    items = refinement.head(gallery, "source").embedding

    def ranking(features):
        return torch.cdist(refinement.head(features, "target").embedding, items).argsort(dim=1)

    assert (labels[ranking(queries)[:, :30]] == truth[:, None]).float().mean() > 0.93
    copies = gallery + blobs.shift + 0.3 * blobs.noise(*gallery.shape)
    assert (ranking(copies)[:, 0] == torch.arange(len(gallery))).float().mean() > 0.98


@given(
    classes=st.integers(2, 30),
    width=st.sampled_from([1, 2, 5, 40]),
    a_class=st.integers(1, 5),
    items=st.integers(1, 80),
    scale=st.sampled_from([0.0, 1e-9, 1.0, 1e9]),
    rounded=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_any_finite_input_gives_finite_answers(
    classes, width, a_class, items, scale, rounded, dtype
):
    blobs = Blobs(classes, width)
    (source, labels), target = blobs.draw(a_class), 3 * blobs.noise(items, width)
    source, target = (((x.round() if rounded else x) * scale).to(dtype) for x in (source, target))
    result = refine(source, labels, target)
    answers = result.head(target, "target")
    torch.testing.assert_close(answers.probabilities.sum(dim=1), torch.ones(items))
    assert answers.embedding.isfinite().all()
    assert result.class_mix.sum() == pytest.approx(1, abs=1e-4)
