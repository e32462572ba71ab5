import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge
from torch.nn import functional as F

import rootshift
from rootshift.adaptation.labelling import residual
from rootshift.adaptation.labelling.label_tables import NO_CLASS, read_target_labels
from rootshift.adaptation.labelling.measurement import MeasuredAccuracy
from rootshift.adaptation.labelling.plan import order_items
from rootshift.data.collection import Collection
from rootshift.data.items import LostItem
from tests.support import read_csv, run

APPLES = ("Golden-Delicious", "Granny-Smith", "Pink-Lady")


def blobs(count, seed, classes=3):
    labels = np.arange(count) % classes
    return 6 * np.eye(12)[labels] + np.random.default_rng(seed).normal(size=(count, 12)), labels


def with_labels(folder, source, target, truth, count):
    """Adapt, fill in the first rows of the table, and adapt again."""
    first = rootshift.adapt(source, target, folder)
    rows = (f"{r.path},{truth[int(r.path)]},{r.purpose}\n" for r in first.to_label[:count])
    (folder / "to_label.csv").write_text("path,label,purpose\n" + "".join(rows))
    return first, rootshift.adapt(source, target, folder, target_labels=folder / "to_label.csv")


def test_one_combination_is_ridge_regression_on_the_residual(monkeypatch):
    monkeypatch.setattr(residual, "_RIDGES", (0.2,))
    monkeypatch.setattr(residual, "_TRUSTS", (0.6,))
    torch.manual_seed(0)
    beliefs, directions, labels = torch.rand(1, 9, 3), torch.randn(9, 5), torch.arange(9) % 3
    inputs = F.pad(directions, (0, 1), value=residual._CONSTANT)
    peer = Ridge(0.2, fit_intercept=False).fit(inputs, F.one_hot(labels) - 0.6 * beliefs[0])
    scores = residual.fit_correction(beliefs, directions, [5], labels, 3).scores(
        beliefs, directions
    )
    np.testing.assert_allclose(scores, 0.6 * beliefs[0].numpy() + peer.predict(inputs), atol=1e-4)


def test_the_model_that_the_labels_bear_out_replaces_the_first():
    labels = torch.arange(15) % 3
    beliefs = torch.stack([F.one_hot(labels.roll(1)), F.one_hot(labels)]).float()
    noise = F.normalize(torch.randn(15, 40, generator=torch.manual_seed(0)))
    trusts = residual.fit_correction(beliefs, noise, [40], labels, 3).trusts
    assert trusts[0] == 0 < trusts[1]


def test_a_few_labels_put_swapped_classes_right(tmp_path):
    target, truth = blobs(300, seed=1)
    truth = np.array([1, 0, 2])[truth]
    first, taught = with_labels(tmp_path, blobs(90, seed=0), target, truth, 30)
    assert np.mean(np.array(first.predictions.labels, int) == truth) < 0.4
    scored = rootshift.evaluate(tmp_path, (target, truth))
    assert scored.count == 270
    assert scored.accuracy > 0.95
    assert taught.measured.without_labels.high < scored.accuracy <= taught.measured.after.high
    assert taught.to_label == first.to_label


def test_no_label_is_seen_by_the_model_that_it_tests(tmp_path):
    """Labels that are noise can be learned by heart, but not foretold."""
    random = np.random.default_rng(0)
    source, target = (
        np.c_[blobs(300, seed)[0], 3 * random.normal(size=(300, 200))] for seed in (0, 1)
    )
    truth = random.integers(3, size=300)
    _, taught = with_labels(tmp_path, (source, np.arange(300) % 3), target, truth, 100)
    assert taught.measured.after.low < 1 / 3 < taught.measured.after.high


@pytest.mark.parametrize("label", ["amber", NO_CLASS])
def test_a_new_class_is_learned_and_no_class_is_flagged(tmp_path, label):
    target, truth = blobs(400, seed=1, classes=4)
    names = np.array(["0", "1", "2", label])[truth]
    with_labels(tmp_path, blobs(90, seed=0), target, names, 40)
    found = rootshift.predict(tmp_path, target).predictions
    marked = [p.unfamiliar if label == NO_CLASS else p.label == label for p in found]
    assert np.mean(marked == (truth == 3)) > 0.9
    assert NO_CLASS not in rootshift.load_model(tmp_path).classes


@given(st.integers(1, 40), st.integers(1, 60), st.integers(0, 99))
def test_a_longer_plan_starts_with_the_shorter_and_repeats_no_item(items, count, seed):
    torch.manual_seed(seed)
    inputs = F.normalize(torch.randn(items, 4)), torch.rand(items), torch.randperm(items).tolist()
    short, long = ([*order_items(*inputs, length).items()] for length in (count, 100))
    assert short == long[:count]
    assert sorted(dict(long)) == [*range(items)]


def test_the_first_chosen_items_cover_the_clusters_that_are_in_doubt():
    clusters = torch.arange(80) % 8
    plan = order_items(F.one_hot(clusters).float(), 0.01 + (clusters < 4), [4, 5, *range(6, 80)], 6)
    assert {row % 8 for row, purpose in plan.items() if purpose == "teach"} == {0, 1, 2, 3}


@given(st.integers(0, 50), st.integers(0, 50))
def test_the_interval_is_wilsons(right, wrong):
    found = MeasuredAccuracy.of([1] * (right + 1) + [0] * wrong, [1] * (right + 1 + wrong))
    expected = stats.binomtest(right + 1, found.count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    hits = np.arange(found.count) <= right
    corrected = MeasuredAccuracy.given_confidence(hits, np.ones(found.count), None)
    expected = stats.binomtest(right + 1, found.count).proportion_ci(method="wilsoncc")
    assert (corrected.low, corrected.high) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("chance", [lambda c: c, lambda c: 1.2 - c / 2, lambda c: c**4])
def test_confidence_never_widens_the_interval_and_may_be_miscalibrated(chance):
    random = np.random.default_rng(0)
    population = np.minimum(random.uniform(0.4, 1.4, 100_000), 1)
    covered, narrowing = [], []
    for confidences in random.choice(population, (1000, 33)):
        right = random.random(33) < chance(confidences)
        found = MeasuredAccuracy.given_confidence(right, confidences, population.mean())
        plain = MeasuredAccuracy.given_confidence(right, confidences, None)
        covered.append(found.low <= chance(population).mean() <= found.high)
        narrowing.append((found.high - found.low) / (plain.high - plain.low))
    assert np.mean(covered) >= 0.93
    assert np.mean(narrowing) <= 1.001


def read(tmp_path, *labels):
    target = Collection.of("target", (LostItem(f"{row}.jpg", "") for row in range(len(labels))))
    rows = (f"{row}.jpg,{label},Pink-Lady\n" for row, label in enumerate(labels))
    (tmp_path / "labels.csv").write_text("path,label,suggestion\n" + "".join(rows))
    answers = read_target_labels(tmp_path / "labels.csv", target, APPLES).answers
    return [answer.label for answer in answers.values()]


def test_labels_as_people_type_them(tmp_path):
    typed = "Golden Delicious", "granny_smith", "", "None", "Kiwi", "kiwi", "New: Pink Lady Rose"
    assert read(tmp_path, *typed) == [*APPLES[:2], None, NO_CLASS, "Kiwi", "Kiwi", "Pink Lady Rose"]


@pytest.mark.parametrize("typed", ["Golden Delicous", "GoldenDelicious", "golden"])
def test_a_near_miss_is_asked_about(tmp_path, typed):
    with pytest.raises(rootshift.RootshiftError, match=r"3: .* Did you mean Golden-Delicious"):
        read(tmp_path, "Pink-Lady", typed)


def test_evaluate_measures_from_the_same_file_without_learning(
    model, source, target, tiny, tmp_path
):
    rows = read_csv(model / "to_label.csv")
    lines = (f"{r['path']},{r['path'].split('/')[0]},{r['purpose']}\n" for r in rows)
    (file := tmp_path / "filled.csv").write_text("path,label,purpose\n" + "".join(lines))
    scored = run("evaluate", model, target, "--target-labels", file, "--json").json
    out = "--out", tmp_path / "taught", "--target-labels", file
    measured = run("adapt", source, target, *out, *tiny, "--json").json["measured"][
        "without_labels"
    ]
    assert measured == {name: scored[name] for name in ("accuracy", "low", "high", "count")}
    assert scored["count"] == 12
    run("evaluate", out[1], target, *out[2:]).assert_refused("learned from the labels")
