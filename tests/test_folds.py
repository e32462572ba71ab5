import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rootshift.learning.folds import stratified_folds


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1), st.integers(0, 2**40))
def test_groups_stay_whole_and_each_class_is_spread_evenly(classes_and_sizes, seed):
    classes, sizes = np.transpose(classes_and_sizes)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = stratified_folds(classes[groups], groups, count=4, seed=seed)
    of_groups = folds[np.cumsum(sizes) - 1]
    assert np.array_equal(folds, of_groups[groups])
    for label in np.unique(classes):
        assert np.ptp(np.bincount(of_groups[classes == label], minlength=folds.max() + 1)) <= 1
    assert folds.max() + 1 == min(4, np.bincount(classes).max())
