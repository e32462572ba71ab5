import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from rootshift.diagnosis.shift_test import folds_by_side, measure_shift


def measure(scores, is_target, groups=None):
    groups = np.arange(len(scores)) if groups is None else groups
    return measure_shift(
        scores, is_target, groups, folds_by_side(groups, is_target, seed=0), seed=0
    )


def sides(count):
    return np.arange(2 * count) >= count


def test_the_auc_is_scikit_learns_and_its_interval_covers_the_truth():
    is_target, random, covered = sides(60), np.random.default_rng(0), 0
    folds = folds_by_side(np.arange(120), is_target, seed=0)
    for _ in range(20):
        scores = (random.normal(size=120) + is_target).round(1)
        shift = measure(scores, is_target)
        by_fold = [roc_auc_score(is_target[folds == f], scores[folds == f]) for f in (0, 1)]
        assert shift.auc == pytest.approx(np.mean(by_fold))
        covered += shift.low < stats.norm.cdf(2**-0.5) < shift.high
    assert covered >= 19


def test_bursts_raise_no_false_alarms():
    random, groups = np.random.default_rng(0), np.arange(50).repeat(6)
    p_values = [
        measure(random.normal(size=50)[groups], sides(25)[groups], groups).p_value
        for _ in range(120)
    ]
    assert 1 <= np.sum(np.array(p_values) < 0.05) <= 11


def test_verdicts():
    random = np.random.default_rng(1)
    perfect = measure(sides(30).astype(float), sides(30))
    assert (perfect.verdict, perfect.auc) == ("shift", 1)
    assert perfect.p_value > 0
    assert perfect.low < 1
    assert measure(sides(10).astype(float), sides(10)).verdict == "inconclusive"
    assert measure(random.normal(size=100), sides(50)).verdict == "inconclusive"
    assert measure(random.normal(size=1200), sides(600)).verdict == "none"


def test_a_change_to_a_tenth_is_found_though_the_auc_stays_low():
    scores = np.random.default_rng(0).normal(size=560)
    scores[-28:] += 10
    shift = measure(scores, sides(280))
    assert shift.verdict == "shift"
    assert shift.auc < 0.6


def test_the_same_photos_on_both_sides_are_compared_in_pairs():
    groups, is_target = np.tile(np.arange(40), 2), sides(40)
    scores = np.random.default_rng(0).normal(size=40)[groups]
    same = measure(scores, is_target, groups)
    assert (same.auc, same.p_value) == (0.5, 1)
    assert measure(scores + 0.5 * is_target, is_target, groups).verdict == "shift"


@given(st.lists(st.tuples(st.integers(0, 15), st.booleans()), min_size=2), st.integers(0, 99))
def test_a_group_never_straddles_folds(items, seed):
    groups, is_target = map(np.array, zip(*items, strict=True))
    folds = folds_by_side(groups, is_target, seed=seed)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
