"""Splitting items for cross-validation."""

import warnings

import numpy as np

from rootshift.aliases import Integers


def stratified_folds(labels: Integers, groups: Integers, *, count: int, seed: int) -> Integers:
    """A fold for each item. Each class is spread over the folds, and each group stays in one.

    There are fewer than `count` folds if no class has that many groups.
    """
    from sklearn.model_selection import StratifiedKFold  # Slow to import, and predict needs none.

    # StratifiedGroupKFold loops over the groups in Python, which takes minutes on a large source.
    _, first_rows, group_of = np.unique(groups, return_index=True, return_inverse=True)
    strata = labels[first_rows]
    folds, count = np.zeros(len(strata), int), min(count, int(np.bincount(strata).max()))
    if count > 1:
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed % 2**32)
        with warnings.catch_warnings(action="ignore"):  # Of classes with too few groups.
            for fold, (_, held_out) in enumerate(splitter.split(strata, strata)):
                folds[held_out] = fold
    return folds[group_of]
